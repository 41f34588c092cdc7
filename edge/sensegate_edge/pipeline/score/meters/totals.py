"""What a meter remembers: an accepted total, a run of readings that left it, and its resets."""

from dataclasses import dataclass, field

from sensegate_edge.core.readings import Judgement
from sensegate_edge.pipeline.score.meters.steps import (
    DAY,
    HOUR,
    MIN_STEP_SECONDS,
    MeterSpec,
    StepHistory,
    distance_to_rollover,
)

_PERIOD_SECONDS = {"session": 0, "day": DAY, "week": 7 * DAY, "month": 28 * DAY, "year": 365 * DAY}


@dataclass(slots=True)
class Total:
    """An accepted reading. The corrected total is `value + offset`."""

    time: float
    value: float
    offset: float = 0.0
    changed_at: float = 0.0
    steps: StepHistory = field(default_factory=StepHistory)

    def roll_back_to(self, value: float) -> None:
        """If a net meter has run below zero and wrapped to this value, restate the total there."""
        wrap = distance_to_rollover(value)
        if self.value >= 0 and self.value + wrap <= min(3 * self.steps.largest, value / 1000):
            self.value, self.offset = self.value + value + wrap, self.offset - value - wrap


@dataclass(slots=True)
class Run:
    """Readings that agree with each other, and not with the accepted total.

    Attributes:
        jump: From the accepted total to the first of them.
        counted: What was probably counted since the accepted total, if that jump is not real.
        is_from_zero: The first could have been counted since a reset.
        expects_reset: A reset was due, as at a daily counter's midnight or a register's limit.
        fast_rises: The rises at about the jump's own rate, which show that it was real.
    """

    start: float
    last: Total
    jump: float
    counted: float
    is_from_zero: bool
    expects_reset: bool
    judgement: Judgement
    readings: int = 1
    rises: int = 0
    fast_rises: int = 0
    falls: int = 0
    is_misread: bool = False  # the jump looks like a wrong digit, and not like another meter
    is_counting: bool = False  # it has moved by usual steps, which `counted` includes


@dataclass(slots=True)
class Resets:
    """How often a meter has restarted from zero, and when it last did.

    Attributes:
        low_at: When it was last at or near zero, or else when it was first read.
    """

    low_at: float
    count: int = 0
    last: float = 0.0

    def is_due(self, spec: MeterSpec, last: Total, time: float) -> bool:
        """Whether a counter that restarts each period could do so now."""
        seconds, since_reset = time - last.time, time - self.last
        passes_half_hour = time % 1800 <= seconds + MIN_STEP_SECONDS  # as any zone's midnight is
        if (period := _PERIOD_SECONDS.get(spec.sense.period)) is not None:
            # An inverter restarts its day at dusk or dawn, and a charger its session, while idle.
            is_likely = passes_half_hour or abs(last.steps.last_rate) <= last.steps.peak_rate / 10
            return not period or (is_likely and since_reset >= 0.8 * period)
        if last.value <= 3 * last.steps.largest:  # it may be an amount for each interval
            return True
        fits_a_day = (
            last.value <= 1.1 * DAY * last.steps.peak_rate and time - self.low_at < 1.1 * DAY
        )
        if self.count:
            slack = max(seconds, HOUR) + MIN_STEP_SECONDS
            is_same_hour = since_reset > DAY / 2 and (since_reset + slack) % DAY <= 2 * slack
            return is_same_hour or (self.count > 1 and fits_a_day and since_reset < DAY / 2)
        return fits_a_day and passes_half_hour
