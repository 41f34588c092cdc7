"""Reads times that come as several numbers, such as {"seconds": 1700000000, "nanos": 0}.

The others are JavaScript's 64-bit integers, {"low": ..., "high": ...}, and a year, month, day, hour
and minute in fields of their own.
"""

from typing import Literal

from sensegate_edge.core.readings import Value
from sensegate_edge.pipeline.interpret.tree import Node
from sensegate_edge.pipeline.interpret.value_types import as_number

TimeForm = Literal["plain", "sum", "long", "nanos", "calendar"]
"""How values make a time. "sum" is SenML's base time plus its time."""

_CALENDAR = ("year", "month", "day", "hour", "minute")
_PARTS: tuple[tuple[TimeForm, tuple[str, ...]], ...] = (
    ("long", ("low", "high")),
    ("nanos", ("seconds", "nanos")),
    ("nanos", ("seconds", "nanoseconds")),
    ("nanos", ("epochsecond", "nano")),
    ("nanos", ("timeinseconds", "offsetinnanos")),
    ("nanos", ("sec", "nanosec")),
    ("nanos", ("secs", "nsecs")),
    ("calendar", (*_CALENDAR, "second")),
    ("calendar", _CALENDAR),
)
_WORD = 2**32


def find_parts(node: Node) -> tuple[TimeForm, tuple[int, ...]] | None:
    """The form of an object's time and the indexes of its parts, if it has one."""
    singles = node.singles()
    for form, tags in _PARTS:
        if all(tag in singles and singles[tag].is_numeric for tag in tags):
            return form, tuple(singles[tag].index for tag in tags)
    return find_parts(singles["seconds"]) if "seconds" in singles else None


def join_parts(form: TimeForm, parts: list[Value]) -> Value:
    """One value that `parse_timestamp` can read."""
    first, second, *rest = (as_number(part) or 0 for part in parts)
    if form == "long":
        return second * _WORD + first % _WORD  # the low word is signed
    if form == "nanos":
        return first + second / 1e9
    day, *clock = (f"{part:02.0f}" for part in rest)
    return f"{first:04.0f}-{second:02.0f}-{day}T{':'.join(clock)}"
