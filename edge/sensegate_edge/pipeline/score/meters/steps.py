"""Learns how fast a meter counts, and grades each step of its total against that."""

from dataclasses import dataclass, field
from enum import IntEnum
from math import ceil, floor, inf, log10
from typing import NamedTuple

from sensegate_edge.core.senses import Sense

HOUR, DAY = 3600, 86400
MIN_STEP_SECONDS = 60  # times are too inexact to work out a rate from a shorter step
MIN_LIFETIME_HOURS = 2000  # a meter with a large total may count all of it in this time
MAX_FULL_LOAD_SECONDS = 4 * HOUR
MIN_POWER_STEPS = 6  # before power is believed to predict the total
_PEAK_DECAY = 0.999  # for each step


class MeterSpec(NamedTuple):
    """What is known of a meter before its first reading.

    Attributes:
        max_rate: What it may count in a second with no history to support that, or 0 if unknown.
        is_clock: It counts time, so `max_rate` holds whatever its history.
        may_fall: It may prove to be a net meter.
    """

    sense: Sense
    max_rate: float = 0.0
    is_clock: bool = False
    may_fall: bool = True


class Grade(IntEnum):
    """How well a step fits the meter. Lower is better."""

    USUAL = 0
    POSSIBLE = 1  # more than it has counted so far, as when a heater is first switched on
    IMPOSSIBLE = 2


@dataclass(slots=True)
class PowerIntegral:
    """The energy that a device's power accounts for since its total last changed, in kWh.

    A power may hold for the interval before it, the one after it, or its instant alone. All three
    integrals are kept, and the one that has matched the total best is used.
    """

    last: float | None = None  # in W
    sums: list[float] = field(default_factory=lambda: [0.0] * 3)
    errors: list[float] = field(default_factory=lambda: [0.0] * 3)
    counted: float = 0.0  # by the meter, over the same steps as `errors`
    steps: int = 0
    is_complete: bool = False  # no reading's power is missing from `sums`

    @property
    def expected(self) -> float | None:
        """The energy, or None unless power has predicted the total well."""
        error = min(self.errors)
        if self.is_complete and self.steps >= MIN_POWER_STEPS and error < 0.35 * self.counted:
            return self.sums[self.errors.index(error)]
        return None

    def add(self, power: float | None, seconds: float) -> None:
        """Integrate up to a new reading."""
        last, self.last = self.last, power
        if last is None or power is None:
            self.is_complete = False
            return
        before, after, sums = last * seconds / 3.6e6, power * seconds / 3.6e6, self.sums
        self.sums = [sums[0] + (before + after) / 2, sums[1] + before, sums[2] + after]

    def restart(self, step: float | None = None) -> None:
        """Start from a new total. `step` is what the meter counted, if that is known."""
        if step is not None and self.is_complete:
            errors, sums = self.errors, self.sums
            for at in range(3):
                errors[at] = 0.95 * errors[at] + abs(step - sums[at])
            self.counted, self.steps = 0.95 * self.counted + abs(step), self.steps + 1
        self.sums, self.is_complete = [0.0] * 3, True


@dataclass(slots=True)
class StepHistory:
    """The fastest and the latest counting that a meter has shown. Rates are for each second."""

    peak_rate: float = 0.0
    largest: float = 0.0
    last_rate: float = 0.0
    rests: bool = False  # its total has stood still for over an hour

    def learn(self, step: float, seconds: float, spans_gap: bool) -> None:
        """Note a step that took `seconds` since the total last changed."""
        self.last_rate = step / max(seconds, 1)
        rate = abs(step) / max(seconds, MIN_STEP_SECONDS)
        self.peak_rate = max(self.peak_rate * _PEAK_DECAY, rate)
        if not spans_gap:
            self.largest = max(self.largest * _PEAK_DECAY, abs(step))

    def usual(self, spec: MeterSpec, seconds: float) -> float:
        """The largest step in this time that needs no confirmation."""
        rate = 3 * self.peak_rate or spec.max_rate / 10
        if spec.is_clock:
            rate = spec.max_rate
        return max(rate * max(seconds, MIN_STEP_SECONDS), 2 * self.largest)

    def possible(self, spec: MeterSpec, total: float, seconds: float, has_power: bool) -> float:
        """The largest step in this time that can be real. With power, less is left unexplained."""
        seconds = max(seconds, MIN_STEP_SECONDS)
        usual = self.usual(spec, seconds)
        if spec.is_clock:
            return usual
        if not spec.max_rate:
            return 100 * usual or inf
        rate = max(spec.max_rate, abs(total) / MIN_LIFETIME_HOURS / HOUR) / (4 if has_power else 1)
        return max(rate * min(seconds, MAX_FULL_LOAD_SECONDS), 1.5 * usual)


def resolution(first: float, second: float) -> float:
    """The last digit of two totals, if it is so coarse that one count may look like a jump."""
    if first % 1 == 0 == second % 1:
        return 1.0
    return 0.1 if round(first, 1) == first and round(second, 1) == second else 0.0


def is_digit_error(total: float, jump: float, slack: float) -> bool:
    """Whether a jump changes one digit or moves the decimal point, give or take a usual step."""
    size, after = abs(jump), total + jump
    if size < 10 * slack or min(size, total, after) < 1e-6:
        return False
    digit = 10.0 ** floor(log10(size + slack))
    scale = 10.0 ** round(log10(after / total))
    return abs(size - round(size / digit) * digit) <= slack or abs(after / scale - total) <= slack


def distance_to_rollover(total: float) -> float:
    """How far a total is below the nearest one at which a decimal or binary register wraps."""
    if total < 10:
        return inf
    sizes = (1, 2**15, 2**16, 2**24, 2**31, 2**32)
    return min(size * 10.0 ** ceil(log10(total / size) + 1e-12) for size in sizes) - total
