"""The pipeline's timing stage: it corrects readings' times, and says when aggregates are due.

It runs between interpreting and scoring, on samples (one device's readings at an instant). It joins
three things: the inputs' watermarks, which say up to when they have delivered; the devices' clocks;
and the gateway's own clock, which is unconfirmed ("on probation") for a while after a start.
"""

import logging
from collections.abc import Sequence
from dataclasses import replace
from math import inf
from typing import Self

from sensegate_edge.core.clock import SystemClock
from sensegate_edge.core.readings import Message, Sample
from sensegate_edge.pipeline.context import AgentContext
from sensegate_edge.pipeline.timing.device_clocks import MAX_ON_TIME_SKEW, DeviceClocks
from sensegate_edge.pipeline.timing.gateway_clock import ClockSteps, GatewayClock, read_boot_id
from sensegate_edge.pipeline.timing.watermarks import Watermarks
from sensegate_edge.store.log import Log

log = logging.getLogger(__name__)

_BOOT_SNAPSHOT = "boot"  # the id of the boot in which the clock was last believed
_DAY = 86_400


class Timekeeper:
    """The timing stage.

    Args:
        readings: The journal's log of samples.
        previous: The stage that this one replaces at a reload. Inputs keep its watermarks.
    """

    watermarks: Watermarks
    _steps: ClockSteps | None  # None on a recording's time
    _gateway: GatewayClock | None  # None on a recording's time, and once the clock is believed

    def __init__(
        self, context: AgentContext, readings: Log[Sample], previous: Self | None = None
    ) -> None:
        self._journal, clock = context.journal, context.clock
        system = clock if isinstance(clock, SystemClock) else None
        self.device_clocks = DeviceClocks(context.journal, context.zone, is_replay=not system)
        self._last_tick: float | None = None
        self._boot_id = read_boot_id() if system else b""
        saved = context.journal.load(_BOOT_SNAPSHOT)
        self._saved_boot_id = saved.data if saved else b""
        if previous:
            self.watermarks, self._gateway = previous.watermarks, previous._gateway
            self._steps = previous._steps
            return
        self.watermarks = Watermarks(context.journal, clock, lambda: _last_arrival(readings))
        self._steps, self._gateway = ClockSteps(system) if system else None, None
        if system and not system.is_synchronized():
            last_known = self.watermarks.last_up_to_date
            is_known = bool(self._saved_boot_id and self._boot_id)
            if has_rebooted := is_known and self._saved_boot_id != self._boot_id:
                last_known = max(last_known, _last_arrival(readings) or 0.0)
            self._gateway = GatewayClock(system, last_known, has_rebooted)

    @property
    def on_probation(self) -> bool:
        """Whether the gateway's clock may yet turn out to be wrong."""
        return self._gateway is not None

    @property
    def doubt(self) -> str | None:
        """The evidence that the gateway's clock is wrong, as a clause, if there is any."""
        return self._gateway.doubt if self._gateway else None

    @property
    def is_outvoted(self) -> bool:
        """Whether most devices that have clocks agree that the gateway's is behind."""
        return bool(self._gateway and self._gateway.is_outvoted)

    @property
    def held_at(self) -> float:
        """Buckets that are due after this time must stay open. It is infinite if none must."""
        gateway = self._gateway
        return min(self.watermarks.held_at, gateway.started if gateway and gateway.doubt else inf)

    def check_gateway_clock(self) -> tuple[float, float | None]:
        """Look for a step of the clock, and for the end of the probation.

        Returns:
            The step in seconds, or 0. Then, if the probation has just ended, the seconds by which
            the clock was behind during it, and otherwise None.
        """
        step = self._steps.take() if self._steps else 0.0
        lag = self._gateway.check(step) if self._gateway else None
        if lag is not None:
            self._gateway = None
            if self._last_tick is not None:
                self._last_tick += lag  # a correction is no time spent waiting
        if lag:
            log.warning("The gateway's clock was set by %+.0f s. Buckets use the new time.", lag)
        elif step:
            log.warning(
                "The gateway's clock jumped by %+.0f s. Readings that carry no time have been "
                "dated by it as it was before.",
                step,
            )
        return step, lag

    def tick(self, now: float) -> None:
        """Count the agent's running time. A stopped agent's state is never ticked."""
        last, self._last_tick = self._last_tick, now
        self.watermarks.tick(0.0 if last is None else max(now - last, 0.0))
        if self._gateway:
            self._gateway.tick()

    def prepare(self, message: Message) -> None:
        """Take note of a message, before it is interpreted."""
        if message.sent_after:
            self.watermarks.note_backlog(message.sent_after)
        if self._gateway:
            message.max_clock_lag = self._gateway.max_lag

    def settle(self, message: Message, samples: Sequence[Sample]) -> None:
        """Correct the times of a message's samples, and say how well each is known."""
        sent_after, is_batch = message.sent_after, len(samples) > 1 and _repeats_a_device(samples)
        for sample in samples:
            if sample.has_own_time:
                self._check_own_time(sample, sent_after is not None, is_batch)
            elif sent_after is not None:
                age = sample.arrival - sample.time  # not 0 if the time is relative to the sending
                sample.earliest = sent_after and max(sent_after - age, 0.0)
            if self.watermarks.held_at < sample.arrival:
                sample.watermark = self.watermarks.held_at

    def provisional_copy(self, sample: Sample) -> Sample | None:
        """A copy to keep out of buckets until the probation ends, if a step could matter to it."""
        gateway = self._gateway
        if not gateway or sample.earliest == 0 or sample.arrival < gateway.started:
            return None
        if sample.has_own_time:  # meters need its arrival to be right
            return replace(sample) if gateway.expects_step else None
        copy = replace(sample)
        if gateway.is_unset and copy.earliest is None:
            copy.earliest = 0.0  # it joins no bucket unless the clock is set
        return copy

    def mark_if_in_doubt(self, sample: Sample) -> None:
        """Mark a sample's time as unknown if the gateway's clock has dated it, and is in doubt."""
        gateway = self._gateway
        if not gateway or sample.has_own_time or sample.arrival < gateway.started:
            return
        if gateway.doubt:
            sample.earliest = 0.0

    def save(self, is_writing: bool, everything: bool) -> None:
        """Add what has changed to the next commit. An idle agent writes nothing."""
        if is_writing or everything or self.watermarks.unsaved:
            self.watermarks.save()
        if everything or self.device_clocks.unsaved:
            self.device_clocks.save()
        # A reboot stays known, over restarts of the agent, until the clock is believed again.
        is_new_boot = self._boot_id not in (b"", self._saved_boot_id)
        if is_new_boot and not (self._gateway and self._saved_boot_id):
            self._journal.save(_BOOT_SNAPSHOT, self._boot_id)
            self._saved_boot_id = self._boot_id

    def _check_own_time(self, sample: Sample, was_queued: bool, is_batch: bool) -> None:
        gateway = self._gateway
        # A clock that is known to be wrong is no measure for the devices' clocks.
        is_live = not (was_queued or is_batch or (gateway and gateway.machine_doubt))
        self.device_clocks.correct(sample, is_live)
        if gateway and not is_batch:
            self._compare_with_gateway(gateway, sample)

    def _compare_with_gateway(self, gateway: GatewayClock, sample: Sample) -> None:
        lead = sample.time - sample.arrival
        may_be_zone = sample.assumed_offset is not None and MAX_ON_TIME_SKEW < lead < _DAY
        if not (may_be_zone or self.device_clocks.is_known_wrong(sample.device)):
            gateway.note_lead(sample.device, lead)


def _repeats_a_device(samples: Sequence[Sample]) -> bool:
    return len({one.device for one in samples}) < len(samples)


def _last_arrival(readings: Log[Sample]) -> float | None:
    newest = readings.since(max(readings.head - 1, 0))
    return next((sample.arrival for group in newest for sample in group), None)
