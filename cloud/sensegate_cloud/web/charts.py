"""Lays out line charts. Places are in percent of the plot, so that it fits any screen."""

import math
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import NamedTuple

Point = tuple[float, float]

_MOST_DOTS = 200
_FEW_POINTS = 30  # with no more than these, each gets a dot
_LARGEST = 1e300  # beyond it, the arithmetic of an axis overflows


class Line(NamedTuple):
    points: Sequence[Point]
    tone: str = ""
    joined: bool = True


class Drawn(NamedTuple):
    tone: str
    path: str
    dots: Sequence[Point]


class Chart(NamedTuple):
    lines: list[Drawn]
    across: list[tuple[float, str]]
    up: list[tuple[float, str]]


def chart(
    lines: Sequence[Line], name_x: Callable[[float], str], name_y: Callable[[float], str]
) -> Chart | None:
    """None if there is nothing to draw."""
    kept = [sorted(point for point in line.points if abs(point[1]) < _LARGEST) for line in lines]
    if not any(kept):
        return None
    xs, ys = zip(*(point for points in kept for point in points), strict=True)
    first, last = min(xs), max(xs)
    ticks = _ticks(min(ys), max(ys))

    def left(x: float) -> float:
        return round((x - first) / (last - first) * 100, 1) if last > first else 50

    def top(y: float) -> float:
        return round((ticks[-1] - y) / (ticks[-1] - ticks[0]) * 100, 1)

    drawn = []
    for line, points in zip(lines, kept, strict=True):
        placed = _thinned([(left(x), top(y)) for x, y in points])
        path = " ".join(f"{x:g},{y:g}" for x, y in placed) if line.joined else ""
        dotted = not line.joined or len(placed) <= _FEW_POINTS
        drawn.append(Drawn(line.tone, path, placed[:: len(placed) // _MOST_DOTS + 1] * dotted))
    return Chart(
        drawn,
        [(left(x), name_x(x)) for x in sorted({first, last})],
        [(top(y), name_y(y)) for y in ticks],
    )


def _ticks(low: float, high: float) -> list[float]:
    """A few round numbers that enclose the values."""
    if high - low <= max(abs(high) * 1e-9, 1 / _LARGEST):
        margin = max(abs(high) / 100, 0.01)
        low, high = low - margin, high + margin
    rough = (high - low) / 4
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * times for times in (1, 2, 2.5, 5, 10, 20) if power * times >= rough)
    return [step * n for n in range(math.floor(low / step), math.ceil(high / step) + 1)]


def _thinned(points: list[Point]) -> list[Point]:
    """Each column of the plot keeps its lowest and highest point, so that no spike is lost."""
    kept = []
    for x, column in groupby(points, lambda point: point[0]):
        heights = [y for _, y in column]
        kept += [(x, y) for y in sorted({min(heights), max(heights)}, key=heights.index)]
    return kept
