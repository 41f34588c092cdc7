"""The cloud's Prometheus metrics, read from the store when they are asked for."""

import asyncio
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from prometheus_client import PROCESS_COLLECTOR, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from sensegate_cloud.server.connections import Connections
from sensegate_cloud.store import runs
from sensegate_cloud.store.database import Database
from sensegate_cloud.web.node_health import read_fleet
from sensegate_proto.v1.runs_pb2 import Run

_STATES = ("problem", "offline", "healthy", "revoked")
# Each metric's type, its name, the key of its value in a node's row, and its help text.
_NODE_METRICS = (
    (GaugeMetricFamily, "connected", "connected", "1 if it holds a stream to any replica."),
    (GaugeMetricFamily, "last_seen_timestamp_seconds", "last_seen", "When it last sent or left."),
    (GaugeMetricFamily, "open_alerts", "alerts", "Alerts that it has raised and not cleared."),
    (CounterMetricFamily, "readings", "readings_stored", "Readings stored from it."),
)


async def render_metrics(database: Database, connections: Connections) -> bytes:
    """The current metrics, in Prometheus's text format."""
    fleet = await database.read(read_fleet, connections.everywhere())
    state = _FleetCollector(fleet, await database.read(runs.list_all))
    return await asyncio.to_thread(generate_latest, state)


@dataclass
class _FleetCollector(Collector):
    """Turns the nodes' rows and the training runs into metrics."""

    fleet: list[dict[str, Any]]
    runs: list[Run]

    def collect(self) -> Iterator[Metric]:
        yield from PROCESS_COLLECTOR.collect()
        nodes = Counter(node["state"] for node in self.fleet)
        nodes["healthy"] += nodes["alerting"]  # alerts have a metric of their own
        yield _gauge("nodes", "Enrolled nodes.", "state", {each: nodes[each] for each in _STATES})
        for kind, name, key, help_text in _NODE_METRICS:
            family = kind(f"sensegate_node_{name}", help_text, labels=["node"])
            for node in self.fleet:
                if not node["revoked"] and node[key] is not None:
                    family.add_metric([node["name"]], node[key])
            yield family
        yield _gauge("training_runs", "Runs.", "state", dict(Counter(r.state for r in self.runs)))
        newest = {run.plan.task: run.rounds[-1] for run in self.runs if run.rounds}
        yield _gauge(
            "training_round",
            "The last round of the task's newest run.",
            "task",
            {task: last.number for task, last in newest.items()},
        )
        yield _gauge(
            "training_accuracy_ratio",
            "Held-out accuracy in that round.",
            "task",
            {task: last.accuracy for task, last in newest.items() if last.HasField("accuracy")},
        )


def _gauge(name: str, help_text: str, label: str, values: dict[str, float]) -> Metric:
    family = GaugeMetricFamily(f"sensegate_{name}", help_text, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
