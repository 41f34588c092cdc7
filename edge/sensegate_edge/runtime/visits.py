"""Lists the sensors that need a visit, from the open alerts and the evidence in the journal.

The journal is opened read-only, and only two snapshots are read. So this works whether or not the
agent runs, and its time does not grow with the number of readings.
"""

import re
from typing import Any

from sensegate_edge.config import Config
from sensegate_edge.core.alerts import Alert
from sensegate_edge.core.timestamps import format_time
from sensegate_edge.pipeline.places import Places
from sensegate_edge.pipeline.score.evidence import Findings
from sensegate_edge.pipeline.score.snapshots import saved_findings
from sensegate_edge.pipeline.score.streams import NEEDS_CALIBRATION, Quantity
from sensegate_edge.store.database import read_snapshot
from sensegate_edge.store.records import INCIDENTS
from sensegate_edge.store.report import open_read_only


def read_evidence(config: Config) -> dict[str, dict[Quantity, Findings]]:
    """By device, the evidence against its streams, as the agent last saved it."""
    with open_read_only(config.state_dir) as database:
        saved = read_snapshot(database, "scorer")
    return saved_findings(saved.data) if saved else {}


def list_visits(config: Config) -> list[dict[str, Any]]:
    """A row for each problem of a sensor, in order of building, floor and room."""
    with open_read_only(config.state_dir) as database:
        saved = read_snapshot(database, "incidents")
    locate, rows = Places(config.place).locate, []
    incidents = INCIDENTS.decode(saved.data) if saved else []
    is_any_distrusted = any(one.alert.kind == "untrusted" for one in incidents)
    evidence = read_evidence(config) if is_any_distrusted else {}
    for alert, handle, _ in incidents:
        if not (problem := _problem(alert)):
            continue
        streams = evidence.get(alert.device, {}) if alert.kind == "untrusted" else {}
        rows.append(
            {
                **locate(alert.topic, alert.device, alert.place)._asdict(),
                "device": alert.device,
                "attribute": alert.attribute,
                "channel": alert.channel,
                "problem": problem,
                "reason": alert.reason,
                "since": format_time(alert.time),
                "handle": handle,
                "evidence": [
                    finding.as_row(quantity.unit)
                    for quantity, findings in streams.items()
                    if quantity[:2] == (alert.attribute, alert.channel)
                    for finding in findings
                ],
            }
        )
    return sorted(rows, key=_walking_order)


def _problem(alert: Alert) -> str | None:
    """None for an alert that is not about the health of a sensor, such as one on a room's CO2."""
    if alert.kind == "untrusted":
        return alert.reason if alert.reason == NEEDS_CALIBRATION.reason else "distrusted"
    if alert.kind == "rule":
        is_about_battery = (alert.attribute or "").startswith("battery_")
        is_low = is_about_battery and " above " not in alert.reason
        return "low battery" if is_low else None
    return "silent" if alert.kind == "silent" else None


def _walking_order(row: dict[str, Any]) -> list[tuple[bool, str]]:
    """Room 9 comes before room 10, and a sensor with no place comes last."""
    return [
        (row[key] is None, re.sub(r"\d+", lambda digits: digits[0].zfill(12), row[key] or ""))
        for key in ("building", "floor", "room", "device", "attribute", "channel")
    ]
