"""What is known of Sparkplug's nodes and devices: their metrics, and their sequence numbers."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Self

from sensegate_edge.core.held_values import HeldValues
from sensegate_edge.core.points import Point, PointSet
from sensegate_edge.pipeline.interpret.sparkplug import payloads, topic_of
from sensegate_proto.sparkplug_pb2 import Metric

SEQUENCE_NUMBERS = 256
_MAX_REORDERING = 8  # messages by which one may be overtaken, as in a cluster of brokers


class Birth:
    """The metrics of a device, or a node's own.

    Attributes:
        datatypes: Of every metric by name, also of those that make no readings.
        aliases: The names by alias. It is emptied as soon as a later birth may have been missed.
        is_current: Whether no later birth can have been missed.
        extensions: How often data has added metrics to it, or changed a unit.
        positions: In `point_set`, by name.
        held: The values that are known to hold still. They are not stored.
    """

    def __init__(self, device: str, datatypes: dict[str, int], points: list[Point]) -> None:
        self.datatypes = datatypes
        self.aliases: dict[int, str] = {}
        self.is_current = False
        self.is_online = True
        self.extensions = 0
        self.held = HeldValues()
        self.positions = {point.path[1:]: position for position, point in enumerate(points)}
        self.point_set = PointSet(topic_of(device, "DATA"), device, "Sparkplug B", tuple(points))

    @classmethod
    def of(cls, device: str, metrics: list[tuple[str, Metric]]) -> Self:
        """From the named metrics of a birth. An alias that two metrics have stands for neither."""
        by_name = dict(metrics)
        points = [
            payloads.point_of(name, metric)
            for name, metric in by_name.items()
            if payloads.makes_readings(name, metric.datatype)
        ]
        birth = cls(device, {name: one.datatype for name, one in by_name.items()}, points)
        aliases = {(one.alias, name) for name, one in metrics if one.HasField("alias")}
        uses = Counter(alias for alias, _ in aliases)
        birth.aliases = {alias: name for alias, name in aliases if uses[alias] == 1}
        birth.is_current = True
        return birth

    def extended(self, metrics: dict[str, Metric]) -> "Birth":
        """A copy with metrics that data has named, and that are new or state another unit."""
        added = self.of(self.point_set.device, list(metrics.items()))
        points = {one.path: one for one in (*self.point_set.points, *added.point_set.points)}
        stated = {name: one or self.datatypes.get(name, 0) for name, one in added.datatypes.items()}
        copy = Birth(self.point_set.device, self.datatypes | stated, list(points.values()))
        copy.aliases, copy.is_current = self.aliases, self.is_current
        copy.extensions = self.extensions + 1
        return copy

    def differs_from(self, name: str, metric: Metric) -> bool:
        """Whether data has a metric that is not known, or states another unit for it."""
        if name not in self.datatypes:
            return True
        position = self.positions.get(name)
        if position is None or not metric.HasField("properties"):
            return False
        unit = payloads.point_of(name, metric).unit
        return unit not in (None, self.point_set.points[position].unit)

    def is_contradicted_by(self, metric: Metric) -> bool:
        """Whether data uses an alias for another name or sort of value than the birth did."""
        name = self.aliases.get(metric.alias) if metric.HasField("alias") else None
        if name is None:
            return False
        if metric.name:
            return payloads.text(metric.name) != name
        types = metric.datatype, self.datatypes[name]
        return all(types) and payloads.kind_of(types[0]) != payloads.kind_of(types[1])

    def state(self) -> list[Any]:
        """What a snapshot must hold."""
        points = [point[:4] for point in self.point_set.points]
        return [self.datatypes, points, list(self.aliases.items()), self.is_current, self.is_online]

    @classmethod
    def restored(cls, device: str, state: list[Any]) -> Self:
        datatypes, points, aliases, is_current, is_online = state
        birth = cls(device, datatypes, [Point(*point) for point in points])
        birth.aliases, birth.is_current, birth.is_online = dict(aliases), is_current, is_online
        return birth


@dataclass
class EdgeNode:
    """A node, whose messages and those of its devices share one sequence of numbers.

    A birth starts the sequence afresh and may give the aliases to other metrics. So after any gap,
    the births that are known may be outdated.
    """

    births: dict[str, Birth] = field(default_factory=dict)  # by device, and the node's own
    session_number: int | None = None  # the bdSeq of its birth
    last_seq: int | None = None
    awaited: list[int] = field(default_factory=list)  # skipped numbers, which may still come
    last_checksum: int | None = None  # of its last message

    def follow(self, seq: int | None) -> bool:
        """Take a message's sequence number. False if messages have been lost."""
        if seq is None:
            return self.last_seq is None  # some senders number nothing
        if seq in self.awaited:
            self.awaited.remove(seq)
            return True
        last, self.last_seq = self.last_seq, seq
        if last is None:
            return False
        skipped = range(last + 1, last + 1 + (seq - last - 1) % SEQUENCE_NUMBERS)
        self.awaited += [number % SEQUENCE_NUMBERS for number in skipped]
        if self.awaited and (seq - self.awaited[0]) % SEQUENCE_NUMBERS > _MAX_REORDERING:
            self.awaited = []
            return False
        return True

    def is_earlier_session(self, number: int | None) -> bool:
        """Whether a death with this bdSeq is the late will of a connection before the birth."""
        if number is None or self.session_number is None:
            return False
        return 0 < (self.session_number - number) % SEQUENCE_NUMBERS < SEQUENCE_NUMBERS / 2
