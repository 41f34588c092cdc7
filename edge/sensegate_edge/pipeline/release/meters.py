"""Each meter's last reading, which carries its total across the borders of buckets."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Generic, TypeVar

from sensegate_models.privacy.aggregates import Meter

Key = TypeVar("Key", bound=Hashable)
_CLOCK_SLACK_SECONDS = 300  # a clock that is set back further than this is playing history


@dataclass(slots=True)
class Run:
    arrival: float
    meter: Meter


class Meters(Generic[Key]):
    def __init__(self, memory_seconds: float) -> None:
        # After a longer silence, an increase belongs to no one bucket.
        self._memory = memory_seconds
        # The latest run, then perhaps one through history, which must not disturb it.
        self.runs: dict[Key, list[Run]] = {}

    def advance(self, key: Key, value: float, time: float, arrival: float) -> float | None:
        """The increase since the last reading. None for a first one, or one out of order."""
        runs = self.runs.setdefault(key, [])
        for run in runs:
            if run.arrival <= arrival + _CLOCK_SLACK_SECONDS:
                run.arrival = arrival
                if abs(time - run.meter.time) > self._memory:
                    run.meter = Meter(time, value)
                return run.meter.advance(time, value) if time > run.meter.time else None
        runs[1:] = [Run(arrival, Meter(time, value))]
        return None

    def per_interval(self, key: Key) -> bool:
        return any(run.meter.per_interval for run in self.runs.get(key, ()))

    def forget(self, now: float, keep: int) -> None:
        """Drop meters that have long been silent, and the stalest beyond `keep`."""
        newest_first = sorted(self.runs.items(), key=lambda item: -item[1][0].arrival)
        self.runs = {
            key: runs for key, runs in newest_first[:keep] if runs[0].arrival >= now - self._memory
        }
