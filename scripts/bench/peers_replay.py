"""`replay` of a known shape to a JSON file, against a round trip through the json module."""

import resource
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from peers_work import Row, Setup, recorded_readings, write_recording

_TRIES = 3
_CONFIG = '[[output]]\ntype = "file"\npath = "state/out"\nformat = "json"\nprivacy = "4444"\n'
_ROUND_TRIP = """
import json, sys, time
payloads = [json.loads(line)["payload"] for line in open(sys.argv[1])]
began = time.process_time()
for payload in payloads:
    json.dumps(json.loads(payload))
print(time.process_time() - began)
"""


def compare(setup: Setup) -> Iterator[Row]:
    count = 2 * setup.messages
    (setup.folder / "sensegate.toml").write_text(_CONFIG)
    one = write_recording(setup.folder / "one.jsonl", recorded_readings(1))
    many = write_recording(setup.folder / "many.jsonl", recorded_readings(count))
    round_trip = [setup.agent, "-c", _ROUND_TRIP, str(many)]
    tries = [
        (_replay(setup, one), _replay(setup, many), float(subprocess.check_output(round_trip)))
        for _ in range(_TRIES)
    ]
    start, ours, plain = map(min, zip(*tries, strict=True))
    yield Row("replay, a message", "µs", (ours - start) / count * 1e6, plain / count * 1e6, 5, 2.5)
    yield Row("replay, start-up", "s", start)


def _replay(setup: Setup, recording: Path) -> float:
    shutil.rmtree(setup.folder / "state", ignore_errors=True)
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    command = [setup.agent, "-m", "sensegate_edge", "replay", str(recording)]
    subprocess.run(command, cwd=setup.folder, check=True, capture_output=True)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
