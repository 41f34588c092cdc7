"""Benchmarks of the relay without its MQTT client: its own CPU time, and its disk writes."""

import os
import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from scripts.bench.peers_relay import RATE
from scripts.bench.peers_traffic import TRAFFIC
from scripts.bench.peers_work import DEVICES, ONE_BY_ONE, Row, Setup, recorded_history, replay
from scripts.bench.processes import Service

_PROJECT = Path(__file__).resolve().parents[2]
_RELAY = '[[input]]\ntype = "mqtt"\nurl = "BROKER"\ntopics = ["sensors/#"]\n' + ONE_BY_ONE
_ROUND = 4000  # messages
_WARM_UP_ROUNDS, _ROUNDS = 3, 10
_WEEK = 7 * 86400
# A journal that is at its cap also overwrites what it drops. This one gets there in the warm-up.
_SMALL_JOURNAL = "[journal]\nmax_megabytes = 12\n"
_DISK_WARM_UP_MINUTES, _DISK_MINUTES = 15, 120  # the trust scorer saves its history once in 120


class _Agent(Service):
    """An agent under peers_no_client.py."""

    rounds = 0

    def relay_round(self) -> float:
        """Returns the CPU seconds that it took."""
        self.rounds += 1
        self.wait_for_log("ready", self.rounds)
        before = self.cpu_seconds
        os.kill(self.pid, signal.SIGUSR1)
        self.wait_for_log("relayed", self.rounds)
        spent = self.cpu_seconds - before
        os.kill(self.pid, signal.SIGUSR1)
        return spent


def own_share(setup: Setup) -> Iterator[Row]:
    """The agent and release 0.1.0 take rounds of each kind of traffic in turn."""
    sources = [None, setup.released] if setup.released else [None]
    for kind in TRAFFIC:
        with ExitStack() as stack:
            agents = [
                stack.enter_context(
                    _running(setup, setup.subfolder(f"{kind} {at}"), _RELAY, kind, source=source)
                )
                for at, source in enumerate(sources)
            ]
            rounds = [
                [one.relay_round() for one in agents] for _ in range(_WARM_UP_ROUNDS + _ROUNDS)
            ]
        ours, *earlier = (
            sum(seconds) / (_ROUNDS * _ROUND) * 1e6
            for seconds in zip(*rounds[_WARM_UP_ROUNDS:], strict=True)
        )
        limits = (0.75, 0.5) if earlier and kind == "air sensors" else ()
        yield Row(f"own share, {kind}, beside 0.1.0", "µs", ours, *earlier, *limits)


def disk_writes(setup: Setup) -> Iterator[Row]:
    """After a week's history, the agent relays at 200 a second in simulated time."""
    folder, now = setup.subfolder("disk"), time.time()
    (folder / "sensegate.toml").write_text(_SMALL_JOURNAL)
    replay(setup, folder, recorded_history(DEVICES, now - _WEEK, now))
    with _running(setup, folder, _SMALL_JOURNAL + _RELAY, "air sensors", 60 * RATE, RATE) as agent:
        written = []
        for minutes in (_DISK_WARM_UP_MINUTES, _DISK_MINUTES):
            for _ in range(minutes):
                agent.relay_round()
            written.append(agent.kernel_figure("io", "write_bytes"))
    if not written[0]:
        raise RuntimeError(f"{folder} is in memory. Set TMPDIR to a folder on the disk.")
    size = (written[1] - written[0]) / (_DISK_MINUTES * 60 * RATE)
    yield Row("disk writes for each message", "B", size, must=100, goal=50)


@contextmanager
def _running(
    setup: Setup,
    folder: Path,
    config: str,
    kind: str,
    round_size: int = _ROUND,
    simulated_rate: int = 0,
    source: Path | None = None,
) -> Iterator[_Agent]:
    """`source` is a checkout to run in place of the installed agent."""
    (path := folder / "sensegate.toml").write_text(config.replace("BROKER", "mqtt://127.0.0.1"))
    script = "-m", "scripts.bench.peers_no_client", kind, round_size
    command = [setup.agent, *script, simulated_rate and 1 / simulated_rate, "run", "--config", path]
    agent = _Agent(command, folder / "agent.log")
    packages = [source / name for name in ("proto", "models", "edge")] if source else []
    agent.environment = {"PYTHONPATH": os.pathsep.join(map(str, [*packages, _PROJECT]))}
    agent.start()
    try:
        yield agent
    finally:
        agent.stop()
