"""The agent's Prometheus metrics. They may leave the site, so none names a device or a place."""

from collections.abc import Iterator
from dataclasses import dataclass

from prometheus_client import CONTENT_TYPE_LATEST, PROCESS_COLLECTOR, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from sensegate_edge.runtime.agent import Agent
from sensegate_edge.store.database import FILE_NAME

CONTENT_TYPE = CONTENT_TYPE_LATEST

_PREFIX = "sensegate_edge_"
_TOTALS_HELP = {
    "messages": "Messages taken in.",
    "readings": "Readings made of them.",
    "rejected": "Messages set aside as unreadable.",
    "skipped": "Messages with no readings, such as commands, logs and descriptions.",
    "salvages": "Times that a damaged journal was repaired.",
}
_OUTPUT_COUNTERS_HELP = {
    "released": "Values released to the output. An aggregate is one.",
    "delivered": "Readings delivered, singly or within an aggregate.",
    "set_aside": "Readings that the recipient refused, or that could not be encoded.",
    "withheld": "Readings that its policy withheld.",
    "late": "Readings that came after their bucket was released.",
    "dropped": "Readings that were dropped from the journal before they were delivered.",
}


def render_metrics(agent: Agent) -> bytes:
    """The current metrics, in Prometheus's text format."""
    return generate_latest(_AgentCollector(agent))


@dataclass
class _AgentCollector(Collector):
    """Reads the agent's totals, and the counts of each output, at each scrape."""

    agent: Agent

    def collect(self) -> Iterator[Metric]:
        agent = self.agent
        yield from PROCESS_COLLECTOR.collect()
        for name, help_text in _TOTALS_HELP.items():
            yield CounterMetricFamily(
                _PREFIX + name, help_text, getattr(agent.pipeline.totals, name)
            )
        open_alerts = len(agent.pipeline.alerts.open)
        yield GaugeMetricFamily(_PREFIX + "open_alerts", "Alerts not yet cleared.", open_alerts)
        size = sum(file.stat().st_size for file in agent.context.state_dir.glob(FILE_NAME + "*"))
        yield GaugeMetricFamily(_PREFIX + "journal_bytes", "The journal's size on disk.", size)

        outcomes: dict[str, CounterMetricFamily | GaugeMetricFamily] = {
            outcome: CounterMetricFamily(f"{_PREFIX}output_{outcome}", help_text, labels=["output"])
            for outcome, help_text in _OUTPUT_COUNTERS_HELP.items()
        }
        outcomes["waiting"] = GaugeMetricFamily(
            _PREFIX + "output_waiting", "Readings that wait for the output.", labels=["output"]
        )
        backlog = GaugeMetricFamily(
            _PREFIX + "output_backlog", "Records that wait for the output.", labels=["output"]
        )
        up = GaugeMetricFamily(_PREFIX + "output_up", "0 while sending fails.", labels=["output"])
        for runner in agent.pipeline.runners:
            name = runner.name
            runner.update_counts()
            deliveries = [delivery for delivery in agent.deliveries if delivery.name == name]
            backlog.add_metric([name], sum(delivery.backlog for delivery in deliveries))
            up.add_metric([name], not any(delivery.retry.trouble for delivery in deliveries))
            for outcome, family in outcomes.items():
                family.add_metric([name], getattr(runner.counts, outcome))
        yield from (*outcomes.values(), backlog, up)
