"""Follows one meter's total through glitches, resets, rollovers and replacements.

A reading either continues the accepted total, or starts a *run* of readings that do not. What
follows tells the cases apart. A glitch returns to the accepted total. After a reset or a rollover
the run counts up from zero, and after a replacement from somewhere else. The corrected total is the
reading plus an offset, which changes so that none of these adds to it or takes from it.
"""

from dataclasses import dataclass, field, replace
from typing import Literal

from sensegate_edge.core.readings import UNKNOWN, Judgement, Verdict
from sensegate_edge.pipeline.score.meters.amounts import AmountEvidence
from sensegate_edge.pipeline.score.meters.steps import (
    DAY,
    HOUR,
    MIN_STEP_SECONDS,
    Grade,
    MeterSpec,
    PowerIntegral,
    StepHistory,
    distance_to_rollover,
    is_digit_error,
    resolution,
)
from sensegate_edge.pipeline.score.meters.totals import Resets, Run, Total

TRUSTED = Judgement(0.95, "trusted")
ZERO = Judgement(0.0, "untrusted", "total fell to zero")
DIP = Judgement(0.0, "untrusted", "running backwards")
IMPOSSIBLE_INCREASE = Judgement(0.0, "untrusted", "impossible increase")
FROZEN = Judgement(0.0, "untrusted", "stuck while power flows")

MIN_READINGS = 3  # that agree, before any is trusted or contradicted
MIN_HISTORY = 12  # readings, after which the accepted total and its usual steps are established
MIN_ROUND_LEAP = 3.0  # in the meter's unit
MIN_REPLACEMENT_SECONDS = HOUR  # for which a new total must count before it is accepted
MAX_RUN_SECONDS = 3 * DAY  # after this, a new total is accepted although it has not moved
MAX_PROVISIONAL_SECONDS = 1200  # of a run; aggregates do not wait for the end of a longer one


Outcome = tuple[Judgement, float | None]
"""A reading's verdict, and the corrected total at its time if that is known."""


@dataclass(slots=True)
class Meter:
    """One series of a meter's readings. Snapshots store it by field name.

    Attributes:
        origin: When the series began.
        time: That of the last reading, trusted or not. `interval` is the time since the one before.
        earlier: The accepted total before the last unusual step, to which the meter may return.
        jump: That step if it was counted as real, and else 0.
        is_unconfirmed: That step was the last reading's.
    """

    origin: float
    time: float
    arrival: float
    accepted: Total
    resets: Resets
    interval: float = 0.0
    readings: int = 1
    run: Run | None = None
    earlier: Total | None = None
    jump: float = 0.0
    is_unconfirmed: bool = False
    is_net: bool = False
    power: PowerIntegral = field(default_factory=PowerIntegral)
    amounts: AmountEvidence = field(default_factory=AmountEvidence)

    @classmethod
    def starting(cls, time: float, arrival: float, value: float) -> "Meter":
        """A meter with this first reading."""
        first = Total(time, value, changed_at=time)
        return cls(time, time, arrival, first, Resets(time), amounts=AmountEvidence(value))

    def mode(self, spec: MeterSpec) -> Literal["rising", "net", "amounts"]:
        """Whether its total only rises, can also fall, or is an amount for each interval."""
        if spec.sense.period == "interval" or self.amounts.found:
            return "amounts"
        return "net" if self.is_net else "rising"

    def expected(self, spec: MeterSpec) -> tuple[float, float]:
        """The range in which the last reading would have been usual."""
        last = self.earlier if self.is_unconfirmed and self.earlier else self.accepted
        usual = last.steps.usual(spec, self.time - last.time)
        return last.value - usual * self.is_net, last.value + usual

    def advance(self, spec: MeterSpec, time: float, value: float, power: float | None) -> Outcome:
        """Take the next reading, with the device's power in W if it gives that."""
        seconds, last_power = time - self.time, self.power.last
        follows_gap = self.run is not None or 0 < 3 * self.interval < seconds
        self.time, self.interval = time, seconds or self.interval
        if spec.sense.period == "lifetime" and self.accepted.value >= 0:
            self.amounts.observe(value, spec.max_rate * max(seconds, MIN_STEP_SECONDS))
        if self.amounts.found or spec.sense.period == "interval":
            return self._take_amount(spec, value, seconds)
        step = value - self.accepted.value
        is_exporting = power is not None and power < 0
        if spec.sense.name == "net" or (is_exporting and step < 0 and self._is_small(spec, step)):
            self.is_net = True
        if self.is_net and self.accepted.value < step:
            self.accepted.roll_back_to(value)
        if power is not None or last_power is not None:
            self.power.add(0.0 if is_exporting and not self.is_net else power, seconds)
            if seconds > HOUR:
                self.power.is_complete = False
        if not step and not self.run and power != last_power and self._is_frozen(value):
            return FROZEN, None
        return self._follow(spec, value, follows_gap)

    def _follow(self, spec: MeterSpec, value: float, follows_gap: bool) -> Outcome:
        """Continue the accepted total, the run or the earlier total, whichever fits best."""
        run, grade = self.run, self._grade(spec, self.accepted, value, self.is_net)
        if grade and self._is_return(spec, value):
            assert self.earlier is not None
            self.accepted, self.earlier, self.jump = self.earlier, self.accepted, 0.0
            self.power.is_complete = self.is_unconfirmed = False
            return self._accept(value, True, "untrusted")
        if run:
            is_fast = self._is_as_fast(spec, run, value)
            if is_fast or self._fits_run(spec, run, value, grade):
                return self._extend(spec, run, value, is_fast)
        if grade == Grade.IMPOSSIBLE or (grade and self._is_round_jump(spec, value)):
            return self._start_run(spec, value)
        settles: Verdict | None = None
        if run and run.judgement.verdict != "untrusted":
            settles = "untrusted"
        elif self.is_unconfirmed:
            settles = self._confirm(spec, value)
        if grade == Grade.USUAL:
            return self._accept(value, follows_gap, settles)
        return self._accept_unconfirmed(spec, value, follows_gap, settles)

    def _grade(self, spec: MeterSpec, last: Total, value: float, may_fall: bool) -> Grade:
        if (step := value - last.value) < 0 and not may_fall:
            return Grade.IMPOSSIBLE
        size, steps = abs(step), self.accepted.steps
        if size <= 2 * steps.largest or size <= steps.usual(spec, self.time - last.time):
            return Grade.USUAL
        size -= 2 * abs(self.power.expected or 0.0)
        if size <= 0:
            return Grade.USUAL
        is_possible = size <= self._possible(spec, last) + resolution(last.value, value)
        return Grade.POSSIBLE if is_possible else Grade.IMPOSSIBLE

    def _possible(self, spec: MeterSpec, last: Total) -> float:
        """Some meters update only hourly, and a frozen one that never rests catches up."""
        steps, unchanged = self.accepted.steps, self.time - last.changed_at
        seconds = max(self.time - last.time, 0 if steps.peak_rate else min(unchanged, HOUR))
        total = min(abs(last.value), abs(self.accepted.value))
        possible = steps.possible(spec, total, seconds, self.power.expected is not None)
        return max(possible, 1.5 * steps.peak_rate * min(unchanged, HOUR if steps.rests else DAY))

    def _is_round_jump(self, spec: MeterSpec, value: float) -> bool:
        """Whether a step that a load could make is too large and too round to be one."""
        last, seconds = self.accepted, self.time - self.accepted.time
        step, slack = value - last.value, 2 * abs(last.steps.last_rate) * seconds + 1e-6
        if self.readings < MIN_HISTORY or resolution(last.value, value) == 1:
            return False
        is_large = abs(step) >= max(MIN_ROUND_LEAP, 2 * last.steps.usual(spec, seconds))
        return is_large and is_digit_error(last.value, step, slack)

    def _is_small(self, spec: MeterSpec, step: float) -> bool:
        return spec.may_fall and abs(step) <= self._possible(spec, self.accepted) / 2

    def _is_return(self, spec: MeterSpec, value: float) -> bool:
        """Whether the meter is back at the earlier total, so that what followed it was a glitch."""
        earlier = self.earlier
        if earlier is None or not earlier.value or self.time - earlier.time > 2 * MAX_RUN_SECONDS:
            return False
        if self.jump and not 0 < (self.accepted.value - value) / self.jump < 1.1:
            return False
        step, usual = value - earlier.value, earlier.steps.usual(spec, self.time - earlier.time)
        if not self.jump and 0 <= value - self.accepted.value <= step:
            return False  # the new count has overtaken the old
        return (-usual if self.is_net else 0) <= step <= usual

    def _is_frozen(self, value: float) -> bool:
        steps, expected = self.accepted.steps, self.power.expected
        if expected is None or expected < max(4 * steps.largest, 2 * resolution(value, value)):
            return False
        return (self.power.last or 0.0) / 3.6e6 > steps.peak_rate / 10

    def _accept(self, value: float, spans_gap: bool, settles: Verdict | None) -> Outcome:
        last = self.accepted
        if step := value - last.value:
            spans_gap = spans_gap or self.power.sums[0] > 4 * last.steps.largest > 0
            last.steps.learn(step, self.time - last.changed_at, spans_gap)
            last.steps.rests |= self.time - last.changed_at > max(HOUR, 3 * self.interval)
            last.changed_at = self.time
            if self.power.last is not None:
                self.power.restart(step)
        else:
            last.steps.last_rate = 0.0
        last.time, last.value, self.run, self.is_unconfirmed = self.time, value, None, False
        self.readings += 1
        if not value:
            self.resets.low_at = self.time
        is_known = self.readings >= MIN_READINGS and (value or last.steps.peak_rate)
        judgement = TRUSTED if is_known else UNKNOWN
        return _settling(judgement, settles), value + last.offset

    def _accept_unconfirmed(
        self, spec: MeterSpec, value: float, spans_gap: bool, settles: Verdict | None
    ) -> Outcome:
        """Accept an unusually large step, which the next reading may yet undo."""
        last = self.accepted
        self.earlier, self.jump = replace(last, steps=replace(last.steps)), value - last.value
        is_implausible = (
            self.readings > MIN_HISTORY
            and self.power.expected is None
            and abs(self.jump) > self._possible(spec, last) / 2 + resolution(last.value, value)
        )
        _, total = self._accept(value, spans_gap, None)
        self.is_unconfirmed = True
        judgement = (IMPOSSIBLE_INCREASE if self.jump > 0 else DIP) if is_implausible else UNKNOWN
        return judgement._replace(provisional=True, settles=settles), total

    def _confirm(self, spec: MeterSpec, value: float) -> Verdict:
        """The verdict on an unusual step that has lasted.

        If it was the meter's very first and nothing like it follows, the first reading was wrong.
        """
        earlier, last = self.earlier, self.accepted
        step = value - last.value
        if not earlier or earlier.steps.peak_rate or abs(self.jump) < 10 * abs(step):
            return "trusted"
        if spec.is_clock or abs(self.jump) <= resolution(earlier.value, last.value):
            return "trusted"
        if earlier.value and self.readings > MIN_READINGS:  # it was idle, and the total is right
            return "trusted"
        last.offset, last.steps, self.jump = last.offset - self.jump, StepHistory(), 0.0
        return "untrusted"

    def _start_run(self, spec: MeterSpec, value: float) -> Outcome:
        last, steps, seconds = self.accepted, self.accepted.steps, self.time - self.accepted.time
        jump, zero = value - last.value, Total(last.time, 0.0, changed_at=last.time)
        is_unproven = self.readings < MIN_READINGS or not (last.value or steps.peak_rate)
        if (counted := self.power.expected) is None:
            counted = steps.last_rate * min(seconds, HOUR)
        wrap = distance_to_rollover(last.value)
        wraps = spec.sense.period == "lifetime" and wrap < last.value / (100 if value else 1000)
        wraps = wraps and wrap + value <= max(2 * counted, 2 * steps.largest, last.value / 10_000)
        is_due = jump < 0 and (wraps or self.resets.is_due(spec, last, self.time))
        from_zero = self._grade(spec, zero, value, may_fall=False)
        is_from_zero = jump < 0 and from_zero <= is_due and (is_due or value < last.value / 2)
        is_from_zero = is_from_zero and value < 0.99 * last.value
        if is_from_zero:
            counted = wrap + value if wraps else max(counted, value)
        judgement = IMPOSSIBLE_INCREASE if jump > 0 else DIP
        if not value and not is_due:
            judgement = ZERO
        elif is_from_zero or is_unproven or self._is_slight_fall(spec, jump):
            judgement = UNKNOWN
        settles: Verdict | None = (
            "untrusted" if self.run and self.run.judgement == UNKNOWN else None
        )
        first = Total(self.time, value, changed_at=self.time)
        self.run = Run(
            self.time, first, jump, counted, is_from_zero, is_from_zero and is_due, judgement
        )
        self.run.is_misread = self._is_round_jump(spec, value) or is_digit_error(
            last.value, jump, steps.usual(spec, seconds)
        )
        return self._outcome_of(self.run, settles)

    def _is_slight_fall(self, spec: MeterSpec, jump: float) -> bool:
        """Whether a fall is as small as jitter, or as the start of a net meter's export."""
        last, is_new = self.accepted, self.time - self.origin < DAY
        limit = last.steps.largest / 10
        if spec.may_fall and is_new and (self.power.expected or 0.0) <= last.steps.largest / 4:
            limit = 2 * (last.steps.largest or last.steps.usual(spec, self.interval))
        return 0 < -jump <= max(limit, 1e-6 * last.value)

    def _fits_run(self, spec: MeterSpec, run: Run, value: float, grade: Grade) -> bool:
        """Whether a value continues the run, and not the accepted total, which gives it `grade`."""
        in_run = self._grade(spec, run.last, value, may_fall=not run.is_from_zero)
        if in_run == Grade.IMPOSSIBLE:
            return False
        if run.expects_reset and self.time - run.start > MIN_REPLACEMENT_SECONDS:
            return in_run <= grade or spec.sense.period != "lifetime" or self.resets.count > 0
        if grade != Grade.IMPOSSIBLE and run.judgement.verdict == "untrusted":
            # Given time, any total is within reach of the accepted one, so the nearer one wins.
            return abs(value - run.last.value) < abs(value - self.accepted.value - run.counted)
        return in_run < grade

    def _is_as_fast(self, spec: MeterSpec, run: Run, value: float) -> bool:
        """Whether a jump goes on at its own rate, as when a large machine has been started."""
        if run.jump <= 0 or spec.is_clock or run.fast_rises < run.readings - 1:
            return False
        rate = run.jump / max(run.start - self.accepted.time, 1)
        is_real = not spec.max_rate or run.jump <= 200 * self._possible(spec, self.accepted)
        return is_real and rate / 5 < (value - run.last.value) / max(self.interval, 1) < rate * 5

    def _extend(self, spec: MeterSpec, run: Run, value: float, is_fast: bool) -> Outcome:
        last, step = self.accepted, value - run.last.value
        run.last = Total(self.time, value, changed_at=self.time if step else run.last.changed_at)
        run.readings, run.fast_rises = run.readings + 1, run.fast_rises + is_fast
        run.rises, run.falls = run.rises + (step > 0), run.falls + (step < 0)
        is_new = not last.steps.peak_rate
        if is_new or run.is_from_zero or abs(step) <= last.steps.usual(spec, self.interval):
            run.counted, run.is_counting = run.counted + step, run.is_counting or step != 0
        is_falling = run.jump < 0 < run.falls and self._is_small(spec, run.jump)
        if is_fast or is_falling:
            run.judgement = UNKNOWN
            if max(run.fast_rises, run.falls) < 2:
                return self._outcome_of(run, "unknown")
            self.is_net = self.is_net or is_falling
            return self._accept(value, True, "trusted")
        age, moves = self.time - run.start, run.rises + run.falls * self.is_net
        outnumbers = self.readings < min(run.readings, MIN_HISTORY)  # the first ones were wrong
        if run.is_from_zero and moves:
            self.resets = Resets(self.time, self.resets.count + 1, run.start)
        elif not (
            (value and moves and (is_new or outnumbers))
            or (value and outnumbers and is_new)
            or (is_new and not last.value)
            or (moves >= 2 and age >= (DAY if run.is_misread else MIN_REPLACEMENT_SECONDS))
            or age >= MAX_RUN_SECONDS
        ):
            return self._outcome_of(run, None)
        offset = last.value + last.offset + run.counted - value
        self.earlier, self.jump = None if run.expects_reset else last, 0.0
        self.accepted = Total(self.time, value, offset, self.time, replace(last.steps))
        self.power.restart()
        outcome = self._accept(value, True, "trusted" if run.is_from_zero else None)
        self.accepted.steps.learn(step, self.interval, False)
        return outcome

    def _outcome_of(self, run: Run, settles: Verdict | None) -> Outcome:
        """A run's total is an estimate, so that a long glitch does not leave its hours empty."""
        counted = run.counted if run.expects_reset or run.is_counting else None
        if not run.expects_reset:
            counted = self.power.expected or counted
        is_provisional = self.time - run.start <= MAX_PROVISIONAL_SECONDS
        self.is_unconfirmed = False
        return (
            run.judgement._replace(provisional=is_provisional, settles=settles),
            None if counted is None else self.accepted.value + self.accepted.offset + counted,
        )

    def _take_amount(self, spec: MeterSpec, value: float, seconds: float) -> Outcome:
        """An amount for a stated time counts only as far as it does not overlap the last one."""
        last, length = self.accepted, spec.sense.seconds
        limit = last.steps.possible(spec, 0.0, max(seconds, length), has_power=False)
        is_implausible = abs(value) > max(limit, 10 * abs(last.value)) and last.steps.peak_rate > 0
        last.time, last.value, self.run = self.time, value, None
        if is_implausible:
            return IMPOSSIBLE_INCREASE, None
        last.steps.learn(value, seconds, spans_gap=False)
        self.readings += 1
        share = seconds / length if seconds < 0.9 * length else 1.0
        return TRUSTED if self.readings >= MIN_READINGS else UNKNOWN, value * share


def _settling(judgement: Judgement, settles: Verdict | None) -> Judgement:
    return judgement._replace(settles=settles) if settles else judgement
