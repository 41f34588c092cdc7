"""Turns meters' corrected totals into increases, and shares out an increase that spans a gap.

The scorer has already corrected each total for glitches, resets and rollovers. An output remembers
the last one that it could use, so the increase over readings that it missed is not lost.
"""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from math import ceil
from typing import Any, Generic, NamedTuple, TypeVar

from sensegate_edge.core.readings import MeterTotal
from sensegate_models.privacy.buckets import MAX_BUCKET_SECONDS, Span

Key = TypeVar("Key", bound=Hashable)

MAX_SHARED_BUCKETS = 1000  # the first of them also gets the shares of a longer gap
_MAX_CLOCK_SETBACK = 300  # if the agent's clock goes back further, history is being replayed


class MeterReading(NamedTuple):
    """A corrected total, with the time and arrival of its sample."""

    total: MeterTotal
    time: float
    arrival: float


class Increase(NamedTuple):
    """What a meter counted from `start` to `end`, in which it should have made `readings`."""

    amount: float
    start: float
    end: float
    readings: int = 1

    def shares(self, span_of: Callable[[float], Span]) -> Iterator[tuple[Span, float]]:
        """The share of each bucket, oldest first, as if no reading had been missed."""
        interval, left = (self.end - self.start) / self.readings, self.readings
        found: list[tuple[Span, float]] = []
        while left:
            span = span_of(self.end - (self.readings - left) * interval)
            before = min(max(ceil((span[0] - self.start) / interval - 1e-6) - 1, 0), left - 1)
            before *= len(found) < MAX_SHARED_BUCKETS - 1
            found.append((span, self.amount * (left - before) / self.readings))
            left = before
        return reversed(found)


@dataclass(slots=True)
class MeterSeries:
    """A meter's progress through one series of readings. Snapshots store it by field name."""

    arrival: float  # of the last reading
    time: float
    total: float  # the highest so far, unless it is a net meter
    origin: float
    topic: str
    is_amounts: bool = False
    interval: float = 0.0  # seconds between two readings in a row, or 0 if unknown
    largest_step: float = 0.0
    missed: int = 0  # readings since the last that gave no total, or whose bucket was unknown

    @classmethod
    def load(cls, saved: dict[str, Any]) -> "MeterSeries":
        """Read a snapshot's entry. Those of format 1 have an uncorrected total under "meter"."""
        if not (old := saved.get("meter")):
            return cls(**saved)
        is_amounts = old["falls"] > max(1.5, old["steps"] / 4)
        series = cls(saved["arrival"], old["time"], old["value"], 0.0, "", is_amounts)
        series.interval, series.largest_step = saved.get("interval", 0.0), old["largest_step"]
        return series

    def advance(self, total: MeterTotal, time: float, in_bucket: float) -> Increase | None:
        """The increase since the last reading, or None if the count has started afresh."""
        start, seconds, step = self.time, time - self.time, total.value - self.total
        is_fresh = total.origin != self.origin or seconds > MAX_BUCKET_SECONDS or self.is_amounts
        # A fall far beyond anything that was counted corrects nothing, and must not be made up for.
        is_fresh = is_fresh or (total.mode == "rising" and -step > 10 * self.largest_step)
        missed, self.missed = self.missed, 0
        self.time, self.origin, self.is_amounts = time, total.origin, total.mode == "amounts"
        if is_fresh or self.is_amounts:
            self.total = total.value
            return None
        if step < 0 and total.mode != "net":
            # An earlier total was too high. The next increases make up for what has been released.
            step = max(step, -max(in_bucket, 0.0))
            self.total += step
        else:
            self.total = total.value
        # A meter that reports seldom, or only on change, has long gaps too, but no unusual steps.
        is_outage = 0 < 1.5 * self.interval < seconds and abs(step) > 2 * self.largest_step > 0
        if seconds > 0 and (missed or is_outage):
            readings = round(seconds / self.interval) if self.interval else 0
            is_refund = step < 0 and total.mode != "net"
            return Increase(step, start, time, 1 if is_refund else max(readings, missed + 1))
        self.interval = seconds or self.interval
        self.largest_step = max(0.99 * self.largest_step, abs(step))
        return Increase(step, start, time)


class MeterTotals(Generic[Key]):
    """The last totals of an output's meters."""

    def __init__(self) -> None:
        # The live series, and perhaps a second one for replayed history, which must not disturb it.
        self.series: dict[Key, list[MeterSeries]] = {}

    def advance(
        self, key: Key, reading: MeterReading, topic: str, in_bucket: float
    ) -> Increase | None:
        """The increase since the last reading. It is None for a first one, or one out of order.

        `in_bucket` is the increase that the reading's bucket has so far, which may be taken back.
        """
        total, time, arrival = reading
        known = self.series.setdefault(key, [])
        for series in known:
            if series.arrival <= arrival + _MAX_CLOCK_SETBACK:
                series.arrival, series.topic = arrival, topic
                is_next = time >= series.time or total.origin != series.origin
                return series.advance(total, time, in_bucket) if is_next else None
        is_amounts = total.mode == "amounts"
        known[1:] = [MeterSeries(arrival, time, total.value, total.origin, topic, is_amounts)]
        return None

    def note_missed(self, key: Key) -> None:
        """One of the meter's readings was a glitch, or was queued until its bucket was unknown."""
        for series in self.series.get(key, ())[-1:]:
            series.missed += 1

    def forget(self, should_forget: Callable[[Key, MeterSeries], bool]) -> None:
        """Start the matching meters afresh."""
        for key in [key for key, known in self.series.items() if should_forget(key, known[0])]:
            del self.series[key]

    def forget_after(self, now: float) -> None:
        """The agent's clock has been set back to `now`. Meters read well after it start afresh."""
        self.forget(lambda _, series: series.arrival > now + _MAX_CLOCK_SETBACK)

    def is_per_interval(self, key: Key) -> bool:
        """Whether the meter reports an amount for each interval, and not a running total."""
        return any(series.is_amounts for series in self.series.get(key, ()))

    def expire(self, now: float, max_meters: int) -> None:
        """Drop meters that have long been silent, and the stalest beyond `max_meters`."""
        self.forget(lambda _, series: series.arrival < now - MAX_BUCKET_SECONDS)
        if len(self.series) > max_meters:
            newest_first = sorted(self.series.items(), key=lambda item: -item[1][0].arrival)
            self.series = dict(newest_first[:max_meters])
