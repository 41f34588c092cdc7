"""Runs the detector on the streams' closed window, and hands its results back to the streams."""

from collections.abc import Iterable
from math import isnan

import numpy as np

from sensegate_edge.core.readings import UNKNOWN, Judgement
from sensegate_edge.core.senses import sense_of
from sensegate_edge.pipeline.score.devices import Device
from sensegate_edge.pipeline.score.evidence import Finding, Neighbour, figure
from sensegate_edge.pipeline.score.streams import Quantity, Stream
from sensegate_models.sensor_trust.detector import Detector
from sensegate_models.sensor_trust.explanations import explain_window
from sensegate_models.sensor_trust.fault_types import REASONS, Fault
from sensegate_models.sensor_trust.state import NO_ROW
from sensegate_models.sensor_trust.windows import WINDOW_SECONDS, WINDOW_SLOTS

Entry = tuple[Device, Quantity, Stream]


def score_window(
    detector: Detector, entries: Iterable[Entry], window: int, calibrating: bool
) -> dict[int, Judgement]:
    """A verdict for each of the detector's rows that had readings. Faults leave their evidence."""
    by_row = {entry[2].row: entry for entry in entries if entry[2].row != NO_ROW}
    slots = np.full((len(detector.streams), WINDOW_SLOTS), np.nan, np.float32)
    if not len(slots):
        return {}
    failed = np.zeros(len(slots), bool)
    for row, (_, _, stream) in by_row.items():
        slots[row] = stream.slots
    counts = (~np.isnan(slots)).sum(axis=1).tolist()
    for row, (_, _, stream) in by_row.items():
        failed[row] = stream.has_failed(counts[row])
    result = detector.score_and_learn(window, slots, failed, calibrating)
    trusts, faults = result.trust.tolist(), result.faults.tolist()
    verdicts = {}
    for row, (device, quantity, stream) in by_row.items():
        if failed[row]:
            verdicts[row] = stream.failure()
        elif counts[row]:
            verdict = verdicts[row] = _judgement(trusts[row], REASONS.get(faults[row]))
            if verdict.reason:
                is_weather = faults[row] == Fault.UNUSUAL_LEVEL and _is_outdoors(device, quantity)
                stream.has_minor_fault = bool(result.minor[row]) or is_weather
                stream.add_finding(_finding(detector, by_row, row, faults[row]))
    return verdicts


def link_neighbours(detector: Detector, entries: Iterable[Entry]) -> None:
    """Give each stream's spike check those of the neighbours that the detector has chosen."""
    checks = {stream.row: stream.checks.spikes for _, _, stream in entries if stream.row != NO_ROW}
    links = detector.streams["profile"]["neighbours"].tolist()
    for row, check in checks.items():
        check.neighbours = [checks[link] for link in links[row] if link in checks]


def _finding(detector: Detector, by_row: dict[int, Entry], row: int, fault: Fault) -> Finding:
    measure, value, low, high, used = explain_window(detector, row, fault)
    neighbours = tuple(
        Neighbour(by_row[other][0].name, by_row[other][1].channel, figure(theirs))
        for other, theirs in used.items()
        if other in by_row
    )
    end = float((detector.window + 1) * WINDOW_SECONDS)
    return Finding(
        end, REASONS[fault], measure, figure(value), figure(low), figure(high), neighbours
    )


def _is_outdoors(device: Device, quantity: Quantity) -> bool:
    return sense_of(quantity.attribute, quantity.channel, None, device.name).name == "outdoor"


def _judgement(trust: float, reason: str | None) -> Judgement:
    if isnan(trust):
        return UNKNOWN
    if trust < 0.5:
        return Judgement(min(round(trust, 2), 0.49), "untrusted", reason)
    return Judgement(round(trust, 2), "trusted")
