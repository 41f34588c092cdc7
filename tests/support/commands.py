import json
import subprocess
import sys
from contextlib import contextmanager

from support.waiting import wait_for


def _run(package, arguments, stdin, ok):
    command = [sys.executable, "-m", package, *map(str, arguments)]
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=600)
    assert "Traceback" not in done.stderr, done.stderr
    assert (done.returncode == 0) == ok, done.stderr
    return done


def edge(*arguments, stdin="", ok=True):
    """Run sensegate-edge as a user would."""
    return _run("sensegate_edge", arguments, stdin, ok)


def cloud(*arguments, stdin="", ok=True):
    return _run("sensegate_cloud", arguments, stdin, ok)


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def read_lines(path):
    """The complete lines of a JSON Lines file that may be growing."""
    return json_lines(path.read_text().rpartition("\n")[0]) if path.exists() else []


@contextmanager
def running_agent(config, ready="listening"):
    """Gives the process once its log says `ready`, and expects it to stop cleanly."""
    log = config.with_suffix(".log")
    with log.open("w") as stderr:
        process = subprocess.Popen(
            [sys.executable, "-m", "sensegate_edge", "run", "--config", config], stderr=stderr
        )
    try:
        wait_for(lambda: ready in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        yield process
    finally:
        process.terminate()
        process.wait(30)
    assert process.returncode in (0, -9) and "Traceback" not in log.read_text(), log.read_text()
