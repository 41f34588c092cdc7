"""Compares a fleet's traffic network with the bundled one: python -m scripts.bench.traffic_fleet

Three gateways with simulated benign devices train together, with no labels. Each network then meets
other simulated devices, and the benchmark's attacks at their full rate and thinned to a tenth.
"""

import asyncio
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from random import Random

import click
from scripts.bench.traffic import TOPIC, attack_messages, feed, open_task
from scripts.bench.traffic_attacks import FAST
from scripts.traffic_training import benign_devices

from sensegate_cloud.rounds.federated_run import FederatedRun, RunConfig
from sensegate_cloud.rounds.model_delivery import deliver_models
from sensegate_cloud.rounds.transport import LiveTransport
from sensegate_cloud.selection.registry import create_selector
from sensegate_edge.core.readings import Message
from sensegate_edge.tasks.flow_connections import DeviceFlow
from sensegate_edge.tasks.traffic_monitor import TrafficMonitor
from sensegate_edge.tasks.traffic_trust import TrafficTrustTask
from sensegate_models.traffic.device import Predict
from sensegate_proto.v1.training_pb2 import TrainingReply, TrainingRequest

_TASK = "traffic-trust"
_KINDS = [kind for kind in benign_devices.KINDS if kind is not benign_devices.searcher]


class _Gateways(dict[str, TrafficTrustTask]):
    def members(self, task: str) -> list[str]:
        return list(self)

    async def ask(self, node: str, request: TrainingRequest) -> TrainingReply:
        return await self[node].answer(request)


def _watch(monitor: TrafficMonitor, seeds: range, hours: float) -> int:
    """Show it one benign device for each seed, and return how many alerts it raises."""
    for seed in seeds:
        for one in benign_devices.simulate(_KINDS[seed % len(_KINDS)], hours * 3600, seed):
            monitor.observe(DeviceFlow(str(seed), one.end, one), Message(TOPIC, b"", one.end))
        monitor.sweep()
    return sum(alert.state == "raised" for alert in monitor.alerts)


def _report(name: str, predict: Predict, new_task: Callable[[], TrafficTrustTask]) -> None:
    caught, rng = {1.0: 0, 0.1: 0}, Random(0)
    for share in caught:
        task = new_task()
        task.monitor.predict = predict
        for index, attack in enumerate([*FAST.values()] * 2):
            rows = attack_messages(attack, f"10.0.0.{index + 1}", start := 1.8e9, index)
            flows = [row for row in rows if rng.random() < share]
            alerts = [one for one in feed(task, flows) if one.state == "raised"]
            caught[share] += min((one.time for one in alerts), default=start + 121) <= start + 120
    false = _watch(TrafficMonitor(predict), range(9000, 9060), 24)
    click.echo(
        f"{name}: {false} alerts in 60 benign device-days. Of {2 * len(FAST)} attacks, {caught[1]} "
        f"caught in two minutes, and {caught[0.1]} when thinned."
    )


async def _compare(stack: ExitStack, rounds: int, seed: int) -> None:
    def new_task() -> TrafficTrustTask:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        task, journal = open_task(folder)
        stack.enter_context(closing(journal))
        return task

    gateways = _Gateways({name: new_task() for name in "abc"})
    for index, task in enumerate(gateways.values()):
        first = 5000 + 100 * seed + 12 * index
        _watch(task.monitor, range(first, first + 12), 12)
    _report("bundled", gateways["a"].monitor.predict, new_task)
    transport = LiveTransport(gateways)
    run = FederatedRun(RunConfig(_TASK, rounds, 3, seed), transport, create_selector("dqn"))
    await run.start()
    for _ in range(rounds):
        await run.run_round()
    await deliver_models(transport, _TASK, dict.fromkeys(gateways, run.best_model(1)))
    _report("fleet", gateways["a"].monitor.predict, new_task)


@click.command()
@click.option("--rounds", default=20, show_default=True)
@click.option("--seed", default=0, show_default=True)
def main(rounds: int, seed: int) -> None:
    """Print the false alerts and the catches of both networks."""
    with ExitStack() as stack:
        asyncio.run(_compare(stack, rounds, seed))


if __name__ == "__main__":
    main()
