"""The kinds of aggregate, such as a mean: how the readings of one period become one number.

A stream is one device's readings of one attribute and channel, and a bucket is the period. Each
kind is a subclass of `Aggregate`, and `AGGREGATES` says which kind of attribute has which. They
hold real device names, so they never leave the gateway; `summary.py` makes what does.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from math import cos, fsum, radians, sin
from typing import Any, NamedTuple

from sensegate_edge.core.readings import MeterTotal, Place, Value, Verdict
from sensegate_edge.pipeline.release.meters import MeterReading, MeterTotals
from sensegate_models.attributes.vocabulary import Kind
from sensegate_models.privacy.aggregates import bearing, circular_mean, is_active, mean
from sensegate_models.privacy.buckets import Span

MAX_MAGNITUDE = 1e100  # no quantity is larger, and sums of such numbers stay finite


class Stream(NamedTuple):
    """One series of readings. Snapshots store the fields in this order."""

    place: Place
    device: str
    attribute: str
    channel: str | None
    unit: str | None
    kind: Kind
    path: str | None  # only for `other`, where nothing else tells two fields apart


class Held(NamedTuple):
    """A reading whose verdict is provisional. Snapshots store the fields in this order."""

    value: Value
    verdict: Verdict
    meter: MeterReading | None

    @classmethod
    def load(cls, value: Value, verdict: Verdict, meter: list[Any] | None) -> "Held":
        """Read a snapshot's entry."""
        return cls(
            value, verdict, MeterReading(MeterTotal(*meter[0]), *meter[1:]) if meter else None
        )


@dataclass(slots=True, eq=False)
class Aggregate(ABC):
    """The running sums of one stream in one bucket, and the rule that merges several streams.

    Attributes:
        span: The bucket's start and end.
        meters: The last totals of all meters, which outlive the bucket.
        topic: The topic of the stream's first reading in the bucket. `path` and `unit_guessed`
            are that reading's too.
        count: The number of readings that were added.
        total: Their sum. `second_total` is for the kinds that need two sums.
        last_value: A meter's last reading, by which one device is known on two topics.
        held: The readings that wait for a final verdict.
    """

    stream: Stream
    span: Span
    meters: MeterTotals[Stream]
    topic: str
    path: str | None
    unit_guessed: bool
    count: int = 0
    total: float = 0.0
    second_total: float | None = None
    last_value: float | None = None
    held: list[Held] = field(default_factory=list)

    @property
    def pending(self) -> int:
        """The number of readings that it accounts for."""
        return self.count + len(self.held)

    def add(self, value: Value) -> bool:
        """Add a value. Returns False if it is of no use, such as text or NaN."""
        if isinstance(value, (float, int)) and -MAX_MAGNITUDE < value < MAX_MAGNITUDE:
            self.count += 1
            self._accumulate(value)
            return True
        return False

    @abstractmethod
    def result(self) -> float | None:
        """The stream's figure for the bucket, or None if its readings give none."""

    def merge(self, results: Sequence[float]) -> float | None:
        """One figure from the results of several devices, or of several rooms."""
        return mean(results)

    def dump(self) -> list[Any]:
        """What a snapshot stores: the constructor's arguments after `meters`."""
        sums = self.count, self.total, self.second_total, self.last_value
        return [self.topic, self.path, self.unit_guessed, *sums, self.held]

    def _accumulate(self, value: float) -> None:
        self.total += value


class Mean(Aggregate):
    """The arithmetic mean, for levels such as temperature."""

    __slots__ = ()

    def result(self) -> float | None:
        return self.total / self.count if self.count else None


class Share(Mean):
    """The share of readings that say "on", from 0 to 1, for states such as a leak."""

    __slots__ = ()

    def add(self, value: Value) -> bool:
        return super().add(is_active(value))


class CircularMean(Aggregate):
    """The direction of the sum of unit vectors, in degrees: 350 and 10 give 0, not 180."""

    __slots__ = ()

    def result(self) -> float | None:
        return bearing(self.total, self.second_total or 0.0)

    def merge(self, results: Sequence[float]) -> float | None:
        return circular_mean(results)

    def _accumulate(self, value: float) -> None:
        self.total += sin(radians(value))
        self.second_total = (self.second_total or 0.0) + cos(radians(value))


class MeterIncrease(Aggregate):
    """By how much a running total grew, such as the energy used in the bucket.

    Some meters report an amount for each interval instead, which only shows over time. So both
    the values (`total`) and the increases of the corrected total (`second_total`) are summed.
    """

    __slots__ = ()

    def result(self) -> float | None:
        if self.count and self.meters.is_per_interval(self.stream):
            return self.total
        return self.second_total and round(self.second_total, 9)  # differences leave noise

    def merge(self, results: Sequence[float]) -> float | None:
        """Two meters' kWh add up. Two gauges' millimetres of the same rain do not."""
        return mean(results) if self.stream.attribute == "rain" else fsum(results)

    def add_increase(self, increase: float) -> None:
        """Add this bucket's share of what the meter counted."""
        self.second_total = (self.second_total or 0.0) + increase

    def _accumulate(self, value: float) -> None:
        self.total += value
        self.last_value = float(value)  # JSON holds no integer beyond 64 bits


AGGREGATES: dict[Kind, type[Aggregate]] = {
    "level": Mean,
    "state": Share,
    "direction": CircularMean,
    "meter": MeterIncrease,
    "label": Mean,  # only numbers in `other` fields are aggregated
}
