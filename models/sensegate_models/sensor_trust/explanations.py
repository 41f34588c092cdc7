"""Says what a faulty window showed and what was expected of it, in the stream's own unit.

A *stream* is one quantity of one device, and its *neighbours* are the streams that correlate best
with it. The networks weigh many features. This gives the one plain figure that suits the type of
fault that they named, from the detector's history of the window that it scored last.
"""

from typing import NamedTuple

import numpy as np

from sensegate_models.network import Floats
from sensegate_models.sensor_trust import nanstats
from sensegate_models.sensor_trust.detector import Detector, ignore_overflow
from sensegate_models.sensor_trust.fault_types import Fault
from sensegate_models.sensor_trust.neighbours import predict_from_each
from sensegate_models.sensor_trust.state import NO_ROW, drop_links, from_bfloat16, take_rows
from sensegate_models.sensor_trust.window_stats import Stat
from sensegate_models.sensor_trust.windows import DAY_WINDOWS, HISTORY_WINDOWS

_MEASURES = {
    Fault.STUCK: ("repeats", Stat.FLAT_RUN),
    Fault.SPIKES: ("largest step", Stat.MAX_STEP),
    Fault.NOISE: ("mean step", Stat.MEAN_STEP),
}


class Explanation(NamedTuple):
    """A measure of one window, the range that was expected, and the neighbours' own measures."""

    measure: str
    value: float
    low: float
    high: float
    neighbours: dict[int, float]  # by row


@ignore_overflow()
def explain_window(detector: Detector, row: int, fault: int) -> Explanation:
    """Explain the verdict on the last window of the stream in this row."""
    streams, records = detector.streams, detector.history[:, detector.window % HISTORY_WINDOWS]
    profile = streams["profile"][[row]]
    links = drop_links(profile["neighbours"][0], streams["faulty_run"] > 0)
    rows = np.append(links, row)
    if fault in _MEASURES:
        measure, stat = _MEASURES[Fault(fault)]
        values = from_bfloat16(records["stats"][rows])[:, stat]
        low, high = 0.0, float(profile["p90"][0, stat])
    else:
        means = take_rows(records["block_means"], rows)
        measure, values = "mean", nanstats.mean(means)
        low, high = _expected_level(detector, row, means[:-1])
    used = zip(links.tolist(), values.tolist(), strict=False)
    neighbours = {link: value for link, value in used if link != NO_ROW and value == value}
    return Explanation(measure, float(values[-1]), low, high, neighbours)


def _expected_level(detector: Detector, row: int, neighbour_means: Floats) -> tuple[float, float]:
    """What the neighbours predict, or without them the stream's usual range at this time of day."""
    streams = detector.streams
    profile = streams["profile"][[row]]
    each = nanstats.mean(predict_from_each(profile, neighbour_means[None]))
    if np.isnan(predicted := nanstats.median(each)[0]):
        low, high = profile["daily_level_range"][0, detector.window % DAY_WINDOWS]
        return float(low), float(high)
    # The profile follows a drift over months, so that drift is taken out of its prediction.
    if detector.history["normal"][row, detector.window % HISTORY_WINDOWS]:
        predicted -= np.nan_to_num(streams["slow_drift"][row])
    error = profile["error_scale"][0]
    return float(predicted - error), float(predicted + error)
