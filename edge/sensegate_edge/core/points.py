"""Typed points: what an input hands over when its protocol says more than bytes.

A `PointSet` describes some points of one device. It is made once, when the device is discovered,
and each read then hands over only the values, as a `PointUpdate`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sensegate_edge.core.readings import Message, Value

MAX_POINTS = 10_000  # of one device
MAX_POINTS_IN_ALL = 30_000  # of one gateway


class Point(NamedTuple):
    """What a device says of one of its values. Whatever it leaves out is worked out as usual."""

    # Unique within the device and the same at each start. It is a reading's `path`, which starts
    # with a slash. Any levels before the last are the names of parents, and go into its channel.
    path: str
    name: str  # as the device or its register table names it, such as "AHU1.SA-T"
    description: str | None = None
    unit: str | None = None  # of the value as it is handed over, in any spelling
    attribute: str | None = None  # only where the protocol fixes the meaning, as SunSpec does
    channel: str | None = None  # it is worked out only if `attribute` is too
    states: tuple[str, str] | None = None  # the device's words for a binary point's false and true


@dataclass(frozen=True, slots=True, weakref_slot=True, eq=False)
class PointSet:
    """All the points of one device. It hashes by identity, so an input keeps it between reads."""

    topic: str  # what `[[place]]`, `[[field]]` and `exclude` match, such as "bacnet/AHU-1"
    device: str
    origin: str  # for the operator, such as "SunSpec" or "BACnet"
    points: tuple[Point, ...]


@dataclass(slots=True)
class PointUpdate:
    """New values for some or all of a set's points."""

    point_set: PointSet
    values: list[Value]  # None for a missing value, which makes no reading
    arrival: float  # Unix seconds on the agent's clock
    positions: Sequence[int] | None = None  # of the values in `points`; None if they are all there
    times: Sequence[float | None] | None = None  # the source's own time for each value
    bad_quality: Sequence[int] = ()  # the indexes in `values` that the source flags as bad
    # Whether each value holds until the source sends another, as with a subscription.
    is_held: bool = False
    # Whether meters make no readings. A repeated amount for an interval would be counted again.
    omits_meters: bool = False

    def value_positions(self) -> Sequence[int]:
        """The position in `points` of each value."""
        return range(len(self.values)) if self.positions is None else self.positions

    def envelope(self) -> Message:
        """A message with the update's topic, arrival and device, and no payload."""
        return Message(self.point_set.topic, b"", self.arrival, self.point_set.device)
