"""Prepares the data of a line chart: its gaps, its value axis, and the points worth drawing.

The `chart` macro puts the result into a page as JSON. There, static/charts.js draws it, and adds
the time axis, since only the browser knows the viewer's time zone and the chart's width.
"""

import math
from collections.abc import Iterable, Sequence
from decimal import Decimal
from itertools import groupby, pairwise
from operator import itemgetter
from typing import Any, Literal, NamedTuple

from sensegate_common.web.formatting import STATE_WORDS, format_value

# A time in Unix seconds, a value, and optionally a verdict. Only numbers and booleans are drawn.
Point = Sequence[Any]
Chart = dict[str, Any]

_COLUMNS = 400  # each keeps its first, lowest, highest and last point
_MAX_MAGNITUDE = 1e300  # beyond it, the arithmetic of an axis overflows
# A step is a gap if it is this many times the usual one, so one missing reading makes a gap.
_MIN_GAP_RATIO = 1.8
_NEARBY_STEPS = 10  # on each side, from which the usual step is taken
_DEFAULT_STEP_SECONDS = 3600  # for a line of only two points
_x, _y = itemgetter(0), itemgetter(1)


class Line(NamedTuple):
    """The points of one line, in any order. A "value" line has its untrusted ones as red dots."""

    name: str
    points: Iterable[Point]
    style: Literal["value", "expected", "neighbour"] = "value"


def lay_out_chart(
    lines: Sequence[Line],
    attribute: str | None = None,
    unit: str | None = None,
    x_range: tuple[float, float] | None = None,
    counted: str | None = None,
) -> Chart | None:
    """The data for the `chart` macro, or None if no point can be drawn.

    Args:
        lines: The first is drawn on top.
        attribute: With `unit`, it says how values are written.
        x_range: The start and end of the x axis. By default, those of the points.
        counted: What x counts, such as "round", if it is not a time. Such a chart has no gaps.
    """
    low, high = x_range or (-math.inf, math.inf)
    parts = [part for line in lines for part in _drawable_parts(line, low, high) if part[2]]
    if not parts:
        return None
    low, high = x_range or (
        min(points[0][0] for _, _, points in parts),
        max(points[-1][0] for _, _, points in parts),
    )
    values = [point[1] for _, _, points in parts for point in points]
    is_state = all(isinstance(value, bool) for value in values)
    if is_state:
        ticks = list(enumerate(STATE_WORDS.get(attribute or "", ("false", "true"))))
    else:
        ticks = _ticks(min(values), max(values))
    bottom, top = ticks[0][0], ticks[-1][0]
    column = (high - low) / _COLUMNS or 1

    def height(value: float) -> float:
        return round((value - bottom) / (top - bottom), 4)

    def drawn(point: Point) -> list[Any]:
        verdict = [point[2]] if len(point) > 2 and point[2] else []
        return [point[0], height(point[1]), format_value(point[1], attribute, unit), *verdict]

    def runs(style: str, points: list[Point]) -> list[list[Any]]:
        whole = [points] if counted or style == "untrusted" else _split_at_gaps(points, column)
        return [list(map(drawn, _downsample(run, low, column))) for run in whole]

    return {
        "range": [low, high],
        "counted": counted,
        "stepped": is_state,
        "ticks": [[height(value), label] for value, label in ticks],
        "lines": [
            {"name": name, "style": style, "runs": runs(style, points)}
            for name, style, points in parts
        ],
    }


def _drawable_parts(line: Line, low: float, high: float) -> list[tuple[str, str, list[Point]]]:
    """The name, style and sorted points of a line, and of its untrusted dots."""
    joined: list[Point] = []
    untrusted: list[Point] = []
    for point in line.points:
        x, y = point[0], point[1]
        is_number = isinstance(y, int | float) and abs(y) < _MAX_MAGNITUDE
        if is_number and x is not None and low <= x <= high:
            is_dot = line.style == "value" and len(point) > 2 and point[2] == "untrusted"
            (untrusted if is_dot else joined).append(point)
    return [
        (line.name, "untrusted", sorted(untrusted, key=_x)),
        (line.name, line.style, sorted(joined, key=_x)),
    ]


def _split_at_gaps(points: list[Point], min_gap: float) -> list[list[Point]]:
    """Break the line at each step that is much longer than the steps around it."""
    steps = [after[0] - before[0] for before, after in pairwise(points)]
    cuts = [0]
    for index, step in enumerate(steps):
        if step > min_gap:
            before = steps[max(index - _NEARBY_STEPS, 0) : index]
            nearby = sorted(filter(None, before + steps[index + 1 : index + 1 + _NEARBY_STEPS]))
            # The upper quartile, since the median is too short for a sensor that sends in bursts.
            usual = nearby[(len(nearby) - 1) * 3 // 4] if nearby else _DEFAULT_STEP_SECONDS
            if step > _MIN_GAP_RATIO * usual:
                cuts.append(index + 1)
    return [points[start:end] for start, end in pairwise([*cuts, len(points)])]


def _downsample(points: list[Point], start: float, column: float) -> list[Point]:
    """Keep the ends and extremes of each column (the M4 method), so that no spike is lost."""
    kept: list[Point] = []
    for _, group in groupby(points, lambda point: (point[0] - start) // column):
        within = list(group)
        if len(within) > 4:
            chosen = within[0], min(within, key=_y), max(within, key=_y), within[-1]
            within = sorted({id(point): point for point in chosen}.values(), key=_x)
        kept += within
    return kept


def _ticks(low: float, high: float) -> list[tuple[Any, str]]:
    """A few round numbers that enclose the values, each with a label that differs from the rest."""
    if high - low <= max(abs(high) * 1e-11, 1 / _MAX_MAGNITUDE):
        margin = abs(high) / 100
        is_zero = margin < 1 / _MAX_MAGNITUDE
        low, high = (low, 1) if is_zero else (low - margin, high + margin)
    min_step = Decimal((high - low) / 4)
    steps = (Decimal(factor).scaleb(min_step.adjusted()) for factor in (1, 2, 5, 10))
    step = next(step for step in steps if step >= min_step).normalize()
    first, last = math.floor(Decimal(str(low + 0)) / step), math.ceil(Decimal(str(high + 0)) / step)
    is_plain = step.adjusted() >= -6 and max(abs(low), abs(high)) < 1e12
    ticks = [step * count for count in range(first, last + 1)]
    return [(float(tick), f"{tick:,f}" if is_plain else f"{tick:g}") for tick in ticks]
