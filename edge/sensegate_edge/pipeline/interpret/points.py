"""A message's outline: all that its shape says of each value, before any meaning is chosen."""

from dataclasses import dataclass
from typing import NamedTuple

from sensegate_edge.pipeline.interpret.origin import DeviceSource, TimeSource
from sensegate_edge.pipeline.interpret.stated import Scale

Hints = tuple[tuple[str, str], ...]
"""Units stated further off, nearest first, each with the start of the names that it is for."""


class Point(NamedTuple):
    at: int  # its index among the message's values
    path: str
    kind: str
    names: tuple[str, ...]  # what might say what it is, best first
    parents: tuple[str, ...]  # the telling names above it, outermost first
    trail: str  # its place in the message, leaving out what only counts samples or devices
    siblings: tuple[str, ...] = ()
    unit: str | None = None  # stated for this very value
    hints: Hints = ()
    scale: Scale | None = None
    fixed: tuple[str, str] | None = None  # an attribute that its place decides, and why
    in_envelope: bool = False

    @property
    def name(self) -> str:
        return self.names[0] if self.names else ""


@dataclass(frozen=True, slots=True, eq=False)
class Record:
    """The points that share a device and a time."""

    device: DeviceSource
    times: tuple[TimeSource, ...]
    points: tuple[Point, ...]
    claims_time: bool
    weight: int  # roughly the bytes that it holds
