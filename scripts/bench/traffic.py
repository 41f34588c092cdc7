"""Measures traffic trust on Zeek logs of benign devices: python -m scripts.bench.traffic LOG...

It counts the alerts on each log as it is, and then lays simulated attacks over it, on each device
that has 100 flows or more. An attack starts at a random time while the device is in the log; one
that needs a baseline starts after the first three hours, on devices that have that many.
"""

import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from datetime import UTC
from math import inf
from pathlib import Path
from random import Random
from statistics import median

import click
from scripts.bench.traffic_attacks import FAST, HOUR, SLOW, Attack

from sensegate_edge.core.alerts import Alert
from sensegate_edge.core.clock import RecordedClock
from sensegate_edge.core.readings import Message
from sensegate_edge.pipeline.context import AgentContext
from sensegate_edge.store.journal import Journal
from sensegate_edge.tasks.flow_files import log_messages
from sensegate_edge.tasks.traffic_trust import TrafficTrustSettings, TrafficTrustTask
from sensegate_models.attributes.vocabulary import STANDARD
from sensegate_models.runtimes import open_runtime

TOPIC = "flows/bench"


def read_log(path: Path) -> list[Message]:
    """A log's flows, each as a line in the standard columns if the log is TSV."""
    return [one for one in log_messages([path], TOPIC, UTC, 0) if isinstance(one, Message)]


def feed(task: TrafficTrustTask, messages: Iterable[Message]) -> Iterator[Alert]:
    """Give a task some flows as a replay does. Each alert has the time at which it was known."""
    for message in sorted(messages, key=lambda one: one.arrival):
        if (due := task.due) <= message.arrival:
            task.collect(message.arrival)
            yield from (one._replace(time=max(one.time, due)) for one in task.new_alerts())
        task.take(message)
    task.collect(inf)
    yield from task.new_alerts()


def open_task(folder: Path) -> tuple[TrafficTrustTask, Journal]:
    """A new gateway's task, and its journal, which the caller closes."""
    journal = Journal(folder)
    context = AgentContext(folder, UTC, STANDARD, RecordedClock(), journal, open_runtime("numpy"))
    return TrafficTrustTask(TrafficTrustSettings(), context, ()), journal


def raised(messages: Iterable[Message]) -> list[Alert]:
    """The alerts that a new gateway raises."""
    with tempfile.TemporaryDirectory() as name:
        task, journal = open_task(Path(name))
        with closing(journal):
            alerts, states = [], dict[str, str]()
            for alert in feed(task, messages):  # an open alert comes again if its reason changes
                if alert.state == "raised" != states.get(alert.device):
                    alerts.append(alert)
                states[alert.device] = alert.state
            return alerts


def attack_messages(attack: Attack, device: str, start: float, seed: int) -> list[Message]:
    """An attack's rows, each arriving when its flow ends."""
    rows = attack(Random(seed), start)
    return [Message(TOPIC, row.line(device), row.time + row.duration) for row in rows]


def _busy_devices(log: Sequence[Message]) -> dict[str, tuple[float, float]]:
    """The first and last time of each device that has 100 flows, apart from multicast."""
    times = defaultdict(list)
    for message in log:
        _, _, device, _, peer, *_ = message.payload.decode().split("\t")
        if not peer.startswith(("ff", "224.", "239.", "255.")):
            times[device].append(message.arrival)
    return {device: (min(its), max(its)) for device, its in times.items() if len(its) >= 100}


@click.command()
@click.argument("logs", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--trials", default=5, show_default=True, help="For each attack and device.")
@click.option("--seed", default=0, show_default=True)
def main(logs: Sequence[Path], trials: int, seed: int) -> None:
    """Print each log's false alerts, and how soon each attack is caught."""
    rng = Random(seed)
    for path in logs:
        log = read_log(path)
        click.echo(f"{path.name}: {len(log):,} flows, {len(false := raised(log))} alerts")
        for alert in false:
            click.echo(f"  {alert.device}: {alert.reason}")
        for attacks, lead, limit in ((FAST, 0, 120), (SLOW, 3 * HOUR, 24 * HOUR)):
            for name, attack in attacks.items():
                delays, extra = [], 0
                for device, (first, last) in [*_busy_devices(log).items()] * trials:
                    if first + lead < last:
                        start = rng.uniform(first + lead, last)
                        rows = attack_messages(attack, device, start, rng.getrandbits(32))
                        alerts = raised([*log, *rows])
                        own = [a.time - start for a in alerts if a.device == device]
                        delays.append(min((one for one in own if one >= 0), default=inf))
                        extra += len(alerts) - (delays[-1] < inf)
                if delays:
                    click.echo(
                        f"  {name:36} {sum(one <= limit for one in delays)} of {len(delays)} in "
                        f"time, median {median(delays):,.0f} s, worst {max(delays):,.0f} s, "
                        f"{extra} other alerts"
                    )


if __name__ == "__main__":
    main()
