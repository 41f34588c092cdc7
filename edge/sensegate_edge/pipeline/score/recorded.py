"""Runs the scorer over recorded readings on their own time, and gives each window's verdict.

`sensegate-edge score` and the benchmarks use this. A live reading carries the verdict on its
stream's previous window, but here each two-hour window gets the verdict on itself.
"""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

from sensegate_edge.core.readings import UNKNOWN, Judgement, Layout, Sample, Value
from sensegate_edge.pipeline.score.scorer import Scorer
from sensegate_edge.pipeline.score.spike_check import SPIKE
from sensegate_edge.pipeline.score.streams import Quantity
from sensegate_models.sensor_trust.windows import WINDOW_SECONDS

CALIBRATING = Judgement(None, "unknown", "calibrating")
LEARNING = Judgement(None, "unknown", "too little history")

Row = tuple[float, str, list[Value]]  # a time, a sensor and one value for each field
_Key = tuple[str, int]  # a sensor and the index of a field


class Window(NamedTuple):
    """The verdict on one window of one stream."""

    sensor: str
    field: int  # its index in the layout
    start: float
    end: float
    judgement: Judgement


def score_windows(scorer: Scorer, layout: Layout, rows: Iterable[Row]) -> Iterator[Window]:
    """A verdict for each window in which a stream has readings. The rows are in order of time."""
    quantities = [Quantity(field.attribute, field.channel, field.unit) for field in layout.fields]
    last: dict[_Key, Window] = {}  # held back, since the next readings may settle a verdict in it
    provisional: dict[_Key, float] = {}  # the time of each stream's first unsettled reading
    for number, together in groupby(rows, key=lambda row: row[0] // WINDOW_SECONDS):
        heard: set[_Key] = set()
        start, end = number * WINDOW_SECONDS, (number + 1) * WINDOW_SECONDS
        for time, sensor, values in together:
            if time >= scorer.due:
                scorer.tick(time)
            scorer.score(sample := Sample(sensor, time, time, "", layout, values))
            for field, judgement in enumerate(sample.judgements):
                if values[field] is None:
                    continue
                heard.add(key := (sensor, field))
                if key in provisional and (judgement.settles or not judgement.provisional):
                    is_late = provisional.pop(key) < start and key in last
                    if is_late and judgement.settles == "untrusted":
                        last[key] = last[key]._replace(judgement=SPIKE)
                if judgement.provisional:
                    provisional.setdefault(key, time)
        yield from last.values()
        scorer.tick(end)
        verdicts = {
            (sensor, quantity): verdict for sensor, quantity, verdict in scorer.last_window()
        }
        last = {}
        for sensor, field in sorted(heard):
            verdict = verdicts.get((sensor, quantities[field]), UNKNOWN)
            if verdict.verdict != "untrusted" and end <= scorer.calibrate_until:
                verdict = CALIBRATING
            verdict = LEARNING if verdict == UNKNOWN else verdict
            last[sensor, field] = Window(sensor, field, start, end, verdict)
    yield from last.values()
