"""Finds lone spikes and bursts of noise in one stream, as its readings arrive.

A *jump* is a step far larger than the stream and its neighbours usually make. Only the next reading
tells a spike from a real change, so a jump gets a provisional verdict: `unknown`, or `untrusted` if
it is faster than any everyday event and larger than any real jump that the stream has made. It is
*extreme* if no everyday event goes so far in any time. If the next reading is back at the old
level, the jump was a spike. If steps near the size of a jump keep changing direction, the stream is
in a *burst* of noise.
"""

from collections.abc import Sequence
from math import copysign, inf, nan, sqrt
from statistics import median

from sensegate_edge.core.readings import UNKNOWN, Judgement
from sensegate_edge.pipeline.score.jump_limits import JumpLimits
from sensegate_models.sensor_trust.windows import HISTORY_WINDOWS

SPIKE = Judgement(0.0, "untrusted", "spiking")
NOISE = Judgement(0.0, "untrusted", "noisy")
_JUMP = UNKNOWN._replace(provisional=True)
_MARKED_JUMP = SPIKE._replace(provisional=True)
_FROZEN_JUMP = _MARKED_JUMP._replace(reason="stuck")
JUMP_REASONS = (_MARKED_JUMP.reason, _FROZEN_JUMP.reason)

MIN_STEPS = 8  # before a stream's usual step is known; also the span of its moving average
MIN_EARLY_STEPS = 3  # before any jump is found, if the unit is not known
MIN_JUMP_STEPS = 6  # a jump is this many usual steps, or twice that if the unit is not known
MIN_EXTREME_JUMPS = 20  # with no size of an everyday event, this many jumps make an extreme one
MAX_HELD = 7  # provisional readings in a row, unless they are frozen at an extreme value
MAX_SPIKE_SECONDS = 1500  # a real event can be over in a longer time
MIN_REVERSAL = 0.7  # as a share of a jump, for both of its steps
MIN_BURST_REVERSALS = 1.7  # as a decaying count, which two in three readings exceed
_REVERSAL_DECAY = 0.85  # for each reading
MAX_LEARNED_STEPS = 3  # a larger step counts as this many usual ones
_NOISY_SPAN = 48  # of that average while large steps reverse; lasting roughness does become usual
_DAILY_RISE, _DAILY_FALL = 1 / 3, 1 / 24  # of the way to the usual step, at each window
# The share of the largest real jump that is left after each window.
# One beyond an everyday event shows what the stream measures, so it is remembered for weeks.
_EVENT_DECAY, _SLOW_DECAY = 0.98, 0.999


class SpikeCheck:
    """The spike and noise check of one stream."""

    # The attributes that a snapshot keeps.
    STATE = (
        *("previous", "last_step", "usual_step", "steps", "real_jump", "largest_spike"),
        *("level", "jump", "jump_time", "held", "is_extreme", "reversals", "in_burst"),
        *("calm_step", "calm_level", "daily_step", "record_rise", "windows"),
        *("record_fall", "is_sudden"),
    )
    __slots__ = ("limits", "neighbours", *STATE)

    def __init__(self, limits: JumpLimits) -> None:
        self.limits = limits
        self.neighbours: Sequence[SpikeCheck] = ()
        self.calm_step = -1.0  # a step up to this needs no check; negative while every one does
        self.previous, self.last_step = nan, 0.0
        self.usual_step, self.steps = 0.0, 0  # the mean of those that are not zero, and its count
        self.real_jump = 0.0  # the largest that has proved real; it decays
        self.record_rise = self.record_fall = 0.0  # of its sudden real jumps, remembered for weeks
        self.windows = 0  # in which it has reported
        self.largest_spike = 0.0
        self.daily_step = 0.0  # the usual step in the rougher hours of the last days
        self.level = nan  # before the last jump
        self.calm_level = nan  # before the large steps that may be a burst
        self.jump, self.jump_time = 0.0, nan  # the last one, with its sign
        self.is_sudden = False  # it came soon after the reading before, and not after an outage
        self.held, self.is_extreme = 0, False  # how many readings since it are provisional
        self.reversals, self.in_burst = 0.0, False

    def check(self, value: float, time: float, gap: float) -> Judgement | None:
        """Check a reading and remember it. Returns None if there is nothing to say of it.

        `gap` is the seconds since the reading before. The result may be UNKNOWN with `settles`,
        which means that the reading passed and decides earlier ones.
        """
        step = value - self.previous
        self.previous = value
        if (size := abs(step)) <= self.calm_step:
            if size:
                self.usual_step += (size - self.usual_step) / MIN_STEPS
            self.last_step = step
            return None
        if step != step:  # NaN: this is the first reading
            self.calm_level = value
            return None
        result = self._check_step(value, step, time, gap)
        self.last_step = step
        self._update_calm_step()
        return result

    def min_jump(self, level: float) -> float:
        """The smallest step from this level that is a jump."""
        limits = self.limits
        if self.steps < MIN_EARLY_STEPS and not limits.spike:
            return inf
        usual = max(self.usual_step, self.daily_step)
        if self.neighbours:
            usual = max(usual, median(other.usual_step for other in self.neighbours))
        own = usual * MIN_JUMP_STEPS * (1 if limits.spike else 2)
        least = max(limits.spike, limits.share * abs(level))
        jump = max(least, own, 0 if limits.gradual else 3 * self.real_jump)
        if self.steps < MIN_STEPS and (limits.gradual or not limits.spike):
            # The usual step is not yet known well, so the limit is wider.
            widened = jump * (MIN_STEPS + 1) / (self.steps + 1)
            return min(widened, max(limits.event_from(level) or inf, least))
        return jump

    def min_extreme(self, level: float, min_jump: float, gap: float) -> float:
        """The smallest jump that is extreme, `gap` seconds after a reading at this level."""
        event = self.limits.event_from(level) or MIN_EXTREME_JUMPS * min_jump
        if self.limits.gradual and gap > MAX_SPIKE_SECONDS:  # it had time to go further
            event *= sqrt(gap / MAX_SPIKE_SECONDS)
        return max(event, 1.5 * self.real_jump, min_jump)

    def is_return(self, value: float) -> bool:
        """Whether a value is nearer to the level before a provisional jump than to the jump."""
        return self.held > 0 and abs(value - self.level) < abs(self.jump) / 2

    def accept(self, value: float, jump: float) -> None:
        """Go on from a value that another check has found to be real, after a jump of this size."""
        self.previous, self.held = value, 0
        self._allow(jump)

    def accept_spikes(self) -> None:
        """Take the spikes so far to have been real, as an operator says."""
        self._allow(self.largest_spike)

    def close_window(self) -> None:
        self.record_rise *= _SLOW_DECAY
        self.record_fall *= _SLOW_DECAY
        self.windows += 1
        is_everyday = self.limits.gradual and self.real_jump <= (self.limits.event or inf)
        decay = _EVENT_DECAY if is_everyday else _SLOW_DECAY
        self.real_jump *= decay
        self.largest_spike *= decay
        change = self.usual_step - self.daily_step
        self.daily_step += change * (_DAILY_RISE if change > 0 else _DAILY_FALL)
        self._update_calm_step()

    def _allow(self, size: float) -> None:
        """Take jumps of this size to be real, in either direction."""
        self.real_jump = max(self.real_jump, size)
        self.record_rise = max(self.record_rise, size)
        self.record_fall = max(self.record_fall, size)

    def _update_calm_step(self) -> None:
        """Steps of up to half the smallest possible jump can skip the full check."""
        gradual, spike, _, share, *_ = self.limits
        if self.held or self.reversals:
            self.calm_step = -1.0
        elif self.steps < MIN_STEPS:
            self.calm_step = -1.0 if spike else 0.0
        else:
            self.calm_step = (spike or share * abs(self.previous) / (1 if gradual else 5)) / 2

    def _check_step(self, value: float, step: float, time: float, gap: float) -> Judgement | None:
        before = value - step
        limit = self.min_jump(self.level if self.held or self.in_burst else before)
        self._update_burst(step, before, limit)
        if self.in_burst:
            return self._check_in_burst(value, step, limit)
        if not self.held:
            return self._check_for_jump(before, step, time, gap, limit)
        overshoots = self._overshoots(value, limit)
        if overshoots or self._is_spike(value, time):
            self.held, self.largest_spike = 0, max(self.largest_spike, abs(self.jump))
            self._learn_slowly(abs(self.jump))  # or a coarse sensor's flicker would never be usual
            judgement = self._hold(self.level, value, time, gap) if overshoots else UNKNOWN
            return judgement._replace(settles="untrusted")
        if not self.is_return(value) and (verdict := self._hold_longer(value, step)):
            self.held += 1
            return verdict
        self.held = 0
        if self.reversals < MIN_BURST_REVERSALS or not self.limits.gradual:
            self.real_jump = max(self.real_jump, abs(self.jump))
            if self.is_sudden:
                self.record_rise = max(self.record_rise, self.jump)
                self.record_fall = max(self.record_fall, -self.jump)
        self._learn_slowly(abs(self.jump))
        # The rest of a real event, such as its decay, is no new jump.
        limit = max(self.min_jump(before), 1.5 * abs(self.jump))
        return (self._check_for_jump(before, step, time, gap, limit) or UNKNOWN)._replace(
            settles="trusted"
        )

    def _check_for_jump(
        self, before: float, step: float, time: float, gap: float, limit: float
    ) -> Judgement | None:
        size = abs(step)
        continues_trend = self.last_step * step >= step * step / 2
        if size <= limit or (continues_trend and not self.reversals):
            # Where the unit gives the size of a spike, steps of zero count towards MIN_STEPS.
            if size or (self.limits.spike and self.steps < MIN_STEPS):
                self._learn(size)
            return None
        return self._hold(before, self.previous, time, gap)

    def _hold(self, level: float, value: float, time: float, gap: float) -> Judgement:
        """Begin a jump from this level, and give its provisional verdict."""
        self.level, self.jump, self.jump_time, self.held = level, value - level, time, 1
        size, limit = abs(self.jump), self.min_jump(level)
        self.is_sudden = gap <= MAX_SPIKE_SECONDS
        too_fast = size > max(self._max_event(gap), limit)
        # Zero is what many sensors send when they fail.
        self.is_extreme = size > self.min_extreme(level, limit, gap) or (too_fast and value == 0)
        return _MARKED_JUMP if too_fast or self.is_extreme else _JUMP

    def _max_event(self, gap: float) -> float:
        """How far an event may take the stream in this time. After a week, its own past counts."""
        limits = self.limits
        if not self.is_sudden or min(limits.rise, limits.fall) == inf:
            return inf
        event = limits.event_within(gap, self.jump)
        record = self.record_rise if self.jump > 0 else self.record_fall
        if self.windows >= HISTORY_WINDOWS:
            event = min(event, 2 * max(record, limits.spike))
        return max(event, 1.5 * record)

    def _learn(self, size: float) -> None:
        """Move the usual step towards one that was no jump."""
        if self.steps < MIN_STEPS:
            self.steps += 1
            self.usual_step += (size - self.usual_step) / self.steps
        else:
            self._learn_slowly(size)

    def _learn_slowly(self, size: float) -> None:
        """Move the usual step so little that neither a spike nor noise hides the next one."""
        size = min(size, max(MAX_LEARNED_STEPS * self.usual_step, self.limits.spike / 2))
        self.usual_step += (size - self.usual_step) / (_NOISY_SPAN if self.reversals else MIN_STEPS)

    def _overshoots(self, value: float, limit: float) -> bool:
        """Whether a gradual quantity has jumped straight to the other side of its level."""
        beyond = (self.level - value) * copysign(1, self.jump)
        is_next = self.limits.gradual and self.held == 1
        return is_next and beyond > max(limit, abs(self.jump) / 2, self.real_jump)

    def _is_spike(self, value: float, time: float) -> bool:
        """Whether this reading shows the provisional ones before it to have been false."""
        height, seconds = abs(self.jump), abs(time - self.jump_time)
        remainder = (value - self.level) / self.jump  # 1 if it stayed, and 0 if it is back
        if self.is_extreme and self.held > MAX_HELD:  # frozen, while the true level may have moved
            return abs(value - self.level - self.jump) > self.min_jump(self.level)
        if self.is_extreme:
            return abs(remainder) < 0.5
        if self._neighbours_jumped(seconds):
            return False
        if not self.limits.gradual:
            return abs(remainder) < 0.5
        # A real event leaves a trace: the room is still cooler after the window is shut.
        noise = min(2.5 * self.usual_step / height, 0.3)
        is_back = -max(noise, 0.3) <= remainder <= max(noise, 0.05)
        # Only air is sure to recover slowly. A pump or a battery may do this every day.
        has_precedent = height <= self.real_jump and (self.limits.share or not self.limits.event)
        return is_back and seconds <= MAX_SPIKE_SECONDS and not has_precedent

    def _neighbours_jumped(self, seconds: float) -> bool:
        """Whether most neighbours jumped the same way at the same time, as in a voltage dip."""
        together = sum(
            abs(other.jump_time - self.jump_time) <= seconds and other.jump * self.jump > 0
            for other in self.neighbours
        )
        return together > len(self.neighbours) / 2

    def _hold_longer(self, value: float, step: float) -> Judgement | None:
        """The verdict on a reading that stays at the new level, if it does not yet confirm it."""
        gradual = self.limits.gradual
        # After a real jump the readings go on varying. One that repeats may only be sent again.
        if gradual and not step:
            if self.held < MAX_HELD:
                return _MARKED_JUMP if self.is_extreme else _JUMP
            if self.is_extreme and self.limits.event_from(self.level):
                return _FROZEN_JUMP
        # A glitch may last for two readings.
        stays = gradual and abs(value - self.level - self.jump) < abs(self.jump) / 3
        return _JUMP if self.held == 1 and (self.is_extreme or stays) else None

    def _update_burst(self, step: float, before: float, limit: float) -> None:
        """Count large steps that change direction, which start and end a burst of noise."""
        reverses = (
            step * self.last_step < 0 and min(abs(step), abs(self.last_step)) > limit * MIN_REVERSAL
        )
        if not (self.reversals or self.held or abs(self.last_step) > limit / 4):
            self.calm_level = before
        self.reversals = self.reversals * _REVERSAL_DECAY + reverses
        if self.reversals < 0.5:
            self.reversals = 0.0
        # One small step may be chance, so it ends a burst only at the level from before.
        is_back = abs(before + step - self.calm_level) < limit / 2
        is_calm = abs(step) < limit / 10 and (is_back or abs(self.last_step) < limit / 10)
        if self.reversals < 1 or is_calm:
            self.in_burst = False
        elif reverses and self.reversals > MIN_BURST_REVERSALS and self.limits.gradual:
            self.in_burst, self.level = True, self.calm_level

    def _check_in_burst(self, value: float, step: float, limit: float) -> Judgement | None:
        """In a burst, only the readings near the level from before it pass."""
        was_held, self.held = self.held, 0
        if step:
            self._learn(min(abs(step), limit))
        distance = value - self.calm_level
        self.calm_level += max(-limit, min(distance, limit)) / _NOISY_SPAN
        verdict = NOISE if abs(distance) > limit / 2 else UNKNOWN
        return verdict._replace(settles="untrusted") if was_held else verdict
