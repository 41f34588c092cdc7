"""Collects the results of a scenario from its gateways and cloud, and checks its expectations.

A *scenario* is the test that `sensegate emulate fleet` runs: some gateways, the sensor faults, link
cuts and kills that they suffer, and the results that are expected.
"""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from datetime import UTC
from typing import Any

import orjson

from sensegate_cloud.lab.fleets.scenario import Scenario, SensorFault
from sensegate_cloud.lab.fleets.scenario_node import ScenarioNode
from sensegate_cloud.lab.simulated_building import HOUR
from sensegate_edge.core.alerts import RULE
from sensegate_edge.core.timestamps import parse_time
from sensegate_edge.runtime.control import call_running
from sensegate_proto.v1 import operator_pb2 as api
from sensegate_proto.v1.operator_pb2_grpc import OperatorStub

Row = dict[str, Any]

# An alert this long after a fault's end still counts, since its last scoring window closes later.
_MAX_ALERT_DELAY_HOURS = 4


@dataclass(frozen=True)
class Check:
    """One expectation, with the expected and the actual value as text."""

    check: str
    expected: str
    found: str
    passed: bool


@dataclass(frozen=True)
class Outcome:
    """The result of a scenario. `sensegate emulate fleet --json` prints these fields."""

    passed: bool
    rounds_completed: int
    readings_released: int
    readings_stored: int
    machines: list[str]
    accuracy: float | None
    checks: list[Check]
    nodes: list[Row]
    faults: list[Row]
    rounds: list[Row]

    def tables(self) -> dict[str, list[Row]]:
        """The tables that have rows, by name, for the terminal and the report."""
        checks = [asdict(check) for check in self.checks]
        tables = {"nodes": self.nodes, "faults": self.faults, "rounds": self.rounds}
        return {name: rows for name, rows in (tables | {"checks": checks}).items() if rows}


def evaluate(
    scenario: Scenario,
    nodes: list[ScenarioNode],
    in_cloud: Mapping[str, api.NodeStatus],
    run: Row,
    operator: OperatorStub,
) -> Outcome:
    """Gather the outcome while the fleet is still running.

    Args:
        in_cloud: The cloud's status of each node, by name.
        run: The training run, as `sensegate train show --json` prints it. Empty if there was none.
        operator: The cloud's API, from which stored readings are read for the privacy checks.
    """
    rounds = [
        {key: each[key] for key in ("round", "accuracy", "seconds")}
        | {key: ",".join(each[key]) for key in ("selected", "answered")}
        for each in run.get("rounds", ())
    ]
    rows: list[Row] = []
    faults: list[Row] = []
    for node in nodes:
        alerts = call_running(node.config, "alerts", last=2**31)
        alerts = [one for one in alerts if one["kind"] != RULE]  # those claim no sensor fault
        faults += [_fault_row(node, fault, alerts) for fault in node.faults]
        answered = sum(node.name in each["answered"] for each in run.get("rounds", ()))
        rows.append(_node_row(node, in_cloud[node.name], alerts) | {"rounds": answered})
    checks = [*_checks(scenario, rows, faults, run), *_privacy_checks(scenario, operator)]
    return Outcome(
        passed=all(check.passed for check in checks),
        rounds_completed=run.get("rounds_completed", 0),
        readings_released=sum(row["released"] for row in rows),
        readings_stored=sum(row["stored"] for row in rows),
        machines=[row["machine"] for row in rows],
        accuracy=run.get("accuracy"),
        checks=checks,
        nodes=rows,
        faults=faults,
        rounds=rounds,
    )


def _node_row(node: ScenarioNode, in_cloud: api.NodeStatus, alerts: list[Row]) -> Row:
    status, output = node.gateway.status(), node.cloud_output()
    explained = (
        any(_alert_delay(node, f, alert) is not None for f in node.faults) for alert in alerts
    )
    return {
        "node": node.name,
        "machine": in_cloud.machine,
        "privacy": output["privacy"],
        "sent": len(node.messages),
        "taken": status["messages"],
        "rejected": status["rejected"] + node.unreadable,
        "released": output["released"],
        "dropped": output["dropped"],
        "stored": in_cloud.readings_stored,
        "false_alerts": len(alerts) - sum(explained),
    }


def _fault_row(node: ScenarioNode, fault: SensorFault, alerts: list[Row]) -> Row:
    delays = [delay for alert in alerts if (delay := _alert_delay(node, fault, alert)) is not None]
    return {
        "node": node.name,
        "device": fault.device,
        "kind": fault.kind,
        "at_hour": fault.at_hour,
        "caught_after_hours": round(min(delays), 1) if delays else None,
    }


def _alert_delay(node: ScenarioNode, fault: SensorFault, alert: Row) -> float | None:
    """The hours from a fault to an alert. None if the alert is not about that fault."""
    if fault.kind == "silent":
        is_about_fault = alert["kind"] == "silent"
    else:
        is_about_fault = alert["attribute"] == fault.attribute.lower()
    if not (
        is_about_fault and alert["raised"] and alert["device"].casefold() == fault.device.casefold()
    ):
        return None
    delay = (parse_time(alert["raised"], UTC) - node.start) / HOUR - fault.at_hour
    return delay if 0 <= delay <= fault.hours + _MAX_ALERT_DELAY_HOURS else None


def _checks(scenario: Scenario, nodes: list[Row], faults: list[Row], run: Row) -> Iterator[Check]:
    def total(key: str) -> int:
        return sum(node[key] for node in nodes)

    def equal_counts(name: str, wanted: str, found: str) -> Check:
        passed = all(node[wanted] == node[found] for node in nodes)
        return Check(name, str(total(wanted)), str(total(found)), passed)

    expect = scenario.expect
    yield equal_counts("messages taken in", "sent", "taken")
    yield equal_counts("released readings stored", "released", "stored")
    least, stored = expect.min_readings_stored, total("stored")
    yield Check("readings stored", f"at least {least}", str(stored), stored >= least)
    for name, key, limit in (
        ("dropped from journals", "dropped", 0),
        ("messages rejected", "rejected", expect.max_rejected),
        ("false alerts", "false_alerts", expect.max_false_alerts),
    ):
        if limit is not None:
            yield Check(name, f"at most {limit}", str(total(key)), total(key) <= limit)
    if faults and expect.faults_caught:
        caught = sum(fault["caught_after_hours"] is not None for fault in faults)
        yield Check("faults caught", str(len(faults)), str(caught), caught == len(faults))
    if scenario.rounds:
        done = run.get("rounds_completed", 0)
        found = f"{done}. {run['error']}" if run.get("error") else str(done)
        yield Check("rounds completed", str(scenario.rounds), found, run.get("state") == "finished")
    if (lowest := expect.min_accuracy) is not None:
        accuracy = run.get("accuracy")
        yield Check("accuracy", f"at least {lowest}", str(accuracy), (accuracy or 0) >= lowest)


def _privacy_checks(scenario: Scenario, operator: OperatorStub) -> Iterator[Check]:
    """For each field that should be hidden, count the stored readings that have it."""
    if shown := dict.fromkeys(scenario.expect.hidden, 0):
        for page in operator.ListReadings(api.ListReadingsRequest()):
            for reading in map(orjson.loads, page.readings):
                for key in shown:
                    shown[key] += reading.get(key) is not None
    for key, count in shown.items():
        yield Check(f"stored readings that show a {key}", "0", str(count), not count)
