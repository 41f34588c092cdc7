"""Decides whether the gateway's own clock can be believed in the minutes after a start.

A machine without a real-time clock boots in 1970, or at the time of its last shutdown, and NTP
steps it some time later. Until then the pipeline keeps payload times that lie in the future, and
holds back from buckets the readings that this clock has dated, so that a step can still move them.

This period is called the probation. The clock is *in doubt* during it only if there is evidence
against it: from the machine itself, or from a majority of the devices that have clocks.
"""

import logging
from math import inf
from pathlib import Path

from sensegate_edge.core.clock import SystemClock
from sensegate_edge.pipeline.timing.offsets import zone_offset_near

log = logging.getLogger(__name__)

MAX_PROBATION_SECONDS = 900.0
# Unless the machine shows its clock to be wrong, a payload that is further ahead is wrong itself.
MAX_LAG_SECONDS = 360 * 86400.0
MIN_SET_TIME = 1_262_304_000  # 2010: a clock that shows an earlier year has never been set
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
_DAY = 86_400
_TOLERANCE_SECONDS = 60.0  # smaller steps and differences are ignored
_MIN_LEAD_SECONDS = 900.0  # a payload that is this far ahead is a vote against the clock
_MAX_VOTERS = 100  # devices on each side
_MAX_REBOOT_SECONDS = 300.0  # a boot this soon after the last run may have resumed a saved time


def read_boot_id() -> bytes:
    """A name that Linux draws afresh at each boot. It is empty if it cannot be read."""
    try:
        return _BOOT_ID.read_bytes()
    except OSError:
        return b""


class ClockSteps:
    """Detects steps of the system clock, by comparing it with the monotonic clock."""

    def __init__(self, clock: SystemClock) -> None:
        self._clock = clock
        self._epoch = clock.now() - clock.monotonic()

    def take(self) -> float:
        """The seconds by which the clock was stepped since the last call, or 0 if hardly any."""
        before, self._epoch = self._epoch, self._clock.now() - self._clock.monotonic()
        step = round(self._epoch - before, 3)
        return step if abs(step) > _TOLERANCE_SECONDS else 0.0


class GatewayClock:
    """Watches the system clock from the agent's start until it steps, or the probation ends.

    Args:
        last_known_time: A time that the agent has seen in an earlier run.
        has_rebooted: The machine has booted since the clock was last believed.

    Attributes:
        is_unset: The clock has never been set.
        machine_doubt: How the machine itself shows that the clock may be wrong, if it does.
        doubt: The same, or else how the devices show it.
    """

    def __init__(self, clock: SystemClock, last_known_time: float, has_rebooted: bool) -> None:
        self._clock, self._has_rebooted = clock, has_rebooted
        self.started, uptime = clock.now(), clock.monotonic()
        self._probation_ends = uptime + MAX_PROBATION_SECONDS
        self.is_unset = self.started < MIN_SET_TIME
        self.machine_doubt: str | None = None
        if self.is_unset:
            self.machine_doubt = "it shows a year before 2010"
        elif self.started < last_known_time - _TOLERANCE_SECONDS:
            self.machine_doubt = "it shows an earlier time than in the agent's last run"
        elif uptime < MAX_PROBATION_SECONDS and clock.is_synchronized() is False:
            self.machine_doubt = "systemd-timesyncd has not set it since the boot"
        elif has_rebooted and self.started - uptime < last_known_time + _MAX_REBOOT_SECONDS:
            self.machine_doubt = "the machine has booted with about the time at which it went down"
        self.doubt = self.machine_doubt
        self._logged_doubt: str | None = None
        self._leads: dict[str, float] = {}  # by device, the furthest that its times were ahead
        self._on_time: set[str] = set()  # the devices that agree with the clock
        self._majority_lead = 0.0  # the lead on which a majority agrees, if one does

    @property
    def max_lag(self) -> float:
        """How many seconds the clock may be behind."""
        return inf if self.machine_doubt else MAX_LAG_SECONDS

    @property
    def expects_step(self) -> bool:
        """Whether anything, even one device, suggests that the clock will be stepped."""
        return bool(self.doubt or self._leads)

    @property
    def is_outvoted(self) -> bool:
        """Whether most devices that have clocks agree that this one is behind."""
        return bool(self._majority_lead)

    def note_lead(self, device: str, seconds: float) -> None:
        """Count a device's vote: its payload's time is this far ahead of the clock."""
        if seconds >= _MIN_LEAD_SECONDS:
            known = self._leads.get(device, 0.0)
            if seconds > known + _TOLERANCE_SECONDS and (known or len(self._leads) < _MAX_VOTERS):
                if not self._leads:
                    log.info("The time of %a is %.0f s ahead of the gateway's.", device, seconds)
                self._leads[device] = seconds
                self._count_votes(seconds)
            if seconds > _DAY and _is_near(seconds, self._majority_lead):
                # Keep waiting for NTP for as long as the devices say so.
                self._probation_ends = self._clock.monotonic() + MAX_PROBATION_SECONDS
        elif _is_near(seconds, 0.0) and len(self._on_time) < _MAX_VOTERS:
            self._on_time.add(device)
            if self._majority_lead:
                self._count_votes(self._majority_lead)

    def check(self, step: float) -> float | None:
        """None while the probation lasts. At its end, the seconds by which the clock was behind.

        Args:
            step: The seconds by which the clock has just been stepped, or 0.
        """
        if not step and (self.is_unset or self._clock.monotonic() < self._probation_ends):
            return None
        if self._logged_doubt:
            log.info("The gateway's clock is believed from now on.")
        # With no such evidence, time may really have passed, as in a paused virtual machine.
        is_correction = (
            self.machine_doubt
            or self._has_rebooted
            or not 0 <= step <= _DAY
            or any(_is_near(step, lead) for lead in self._leads.values())
        )
        return step if is_correction else 0.0

    def tick(self) -> None:
        """Log a change of `doubt`. If NTP has confirmed the clock, the next `check` ends it."""
        if self.doubt != self._logged_doubt:
            self._logged_doubt = self.doubt
            if self.doubt:
                log.warning(
                    "The gateway's clock is in doubt, because %s. Until it is set or believed, "
                    "readings that carry no time are marked time_unknown, and buckets wait.",
                    self.doubt,
                )
            else:
                log.info("The gateway's clock is no longer in doubt.")
        if self._clock.is_synchronized():
            self._probation_ends = 0.0

    def _count_votes(self, new_lead: float) -> None:
        """Doubt the clock if two or more devices agree against it, and fewer agree with it."""
        self.doubt = self.machine_doubt
        for lead in (self._majority_lead, new_lead):
            voters = [name for name, own in self._leads.items() if _is_near(own, lead)]
            # Devices that label their local time as UTC agree with each other too.
            if len(voters) > max(len(self._on_time), 1) and zone_offset_near(lead) is None:
                if not self.doubt:
                    self.doubt = f"{voters[0]!a} and {voters[1]!a} are both {lead:.0f} s ahead"
                self._majority_lead = lead
                return
        self._majority_lead = 0.0


def _is_near(seconds: float, other: float) -> bool:
    return abs(seconds - other) <= _TOLERANCE_SECONDS
