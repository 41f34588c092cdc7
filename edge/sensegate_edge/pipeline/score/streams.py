"""The scorer's state for one stream, which is one quantity of one device.

A stream collects the readings of the open two-hour window. When that closes, the window's verdict
decides what verdict the stream's next readings carry, and whether an alert is raised or cleared.
"""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass, field
from math import nan
from typing import NamedTuple

from sensegate_edge.core.alerts import AlertState
from sensegate_edge.core.readings import UNKNOWN, Judgement
from sensegate_edge.pipeline.score.activity import Activity
from sensegate_edge.pipeline.score.evidence import (
    MAX_FINDING_AGE,
    Finding,
    Findings,
    figure,
    with_finding,
)
from sensegate_edge.pipeline.score.instant_checks import (
    BELOW_OUTDOOR_AIR,
    MAX_MAGNITUDE,
    InstantChecks,
)
from sensegate_edge.pipeline.score.meters.meter import Meter
from sensegate_edge.pipeline.score.meters.power import PowerCheck
from sensegate_edge.pipeline.score.spike_check import JUMP_REASONS, NOISE, SPIKE
from sensegate_models.attributes.vocabulary import (
    DERIVED,
    SETPOINTS,
    Attribute,
    CustomAttribute,
    Vocabulary,
)
from sensegate_models.sensor_trust.state import NO_ROW, StreamKind
from sensegate_models.sensor_trust.windows import DAY_WINDOWS, WINDOW_SLOTS

EMPTY_WINDOW = array("f", [nan]) * WINDOW_SLOTS
_SMOOTH = ("temperature", "dew_point", "humidity", "pressure")
_SWITCHED = ("power", "reactive_power", "apparent_power", "current", "flow_rate")
_RESTING = (
    *SETPOINTS,
    *("position", "fill_level", "weight", "speed", "rotation_speed", "frequency"),
    *("power_factor", "rain_rate", "aqi", "radon"),
)
_NEVER_MODELLED = ("latitude", "longitude", "people_count", "rssi", "snr", *DERIVED)
_WINDOWS_TO_DISTRUST = 2  # a single suspect window says little about the readings after it
_WINDOWS_TO_CLEAR = 2
# If more of a window's readings than this fail an instant check, the whole window is faulty.
_MAX_FAILED_SHARE = 0.1
# A CO2 sensor shows that its baseline is off only while its room is empty, which is not every day.
NEEDS_CALIBRATION = Judgement(0.0, "untrusted", "needs calibration")
_WINDOWS_TO_TRUST_BASELINE = DAY_WINDOWS
# These faults come and go, and should raise one alert and not many.
_WINDOWS_TO_CLEAR_BY_REASON = {
    NEEDS_CALIBRATION.reason: 3 * DAY_WINDOWS,
    SPIKE.reason: DAY_WINDOWS,
}


class Quantity(NamedTuple):
    """What a stream measures. It tells the streams of one device apart."""

    attribute: str
    channel: str | None
    unit: str | None


@dataclass(slots=True)
class Stream:
    """One stream's checks, open window, verdicts and alert."""

    checks: InstantChecks
    kind: StreamKind  # UNUSED if the window model does not suit it
    activity: Activity = field(default_factory=Activity)
    row: int = NO_ROW  # in the window model
    # The open window, with a reading or NaN for each 30 seconds. It is empty without a row.
    slots: "array[float]" = field(default_factory=lambda: array("f"))
    before_slot: float = nan  # the reading before the newest slot
    failures: int = 0  # of the instant checks, in the open window
    failure_reason: str | None = None
    has_minor_fault: bool = False  # set while a window closes: it is suspect, but within tolerance
    window_verdict: Judgement = UNKNOWN  # on the window that closed last
    judgement: Judgement = UNKNOWN  # what its readings carry now
    suspect_windows: int = 0  # in a row
    normal_windows: int = 0  # in a row
    alerted_since: float | None = None
    alert_reason: str = ""
    findings: Findings = ()  # the evidence against it
    # Of the open window's provisional readings: how many count as failures, and the others' slots.
    held_failures: int = 0
    held_slots: Sequence[int] = ()
    meters: tuple[Meter, ...] = ()  # a meter's live series, and perhaps one of replayed history
    power_check: PowerCheck | None = None

    @property
    def lacks_row(self) -> bool:
        """The window model suits it, but does not follow it."""
        return self.row == NO_ROW and self.kind != StreamKind.UNUSED

    def assign_row(self, row: int) -> None:
        """Start afresh in this row of the window model, or with NO_ROW leave the model."""
        self.row, self.slots = row, EMPTY_WINDOW[: 0 if row == NO_ROW else WINDOW_SLOTS]
        self.reset_verdict()

    def reset_verdict(self) -> None:
        self.judgement, self.suspect_windows, self.alerted_since = UNKNOWN, 0, None
        self.checks.spikes.neighbours = ()

    def note_check(self, result: Judgement, value: float, time: float, slot: int) -> Judgement:
        """Take an instant check's result on a reading, and return the reading's verdict."""
        is_other_check = self.failure_reason not in (*JUMP_REASONS, result.reason)
        if self.held_failures and result.provisional and is_other_check:
            result = result._replace(settles="untrusted")  # it must not restore that one's readings
        if result.settles == "trusted" and self.held_failures:
            self.failures -= self.held_failures
            if not self.failures and self.findings and self.findings[-1].measure == "reading":
                self.findings = self.findings[:-1]
        elif result.settles == "untrusted" and self.held_slots:
            spikes = self.checks.spikes
            self._note_failure(SPIKE, spikes.level + spikes.jump, spikes.jump_time)
            self.failures += len(self.held_slots) - 1
            for held in self.held_slots:
                if 0 <= held < len(self.slots):
                    self.slots[held] = nan
        if result.settles or not result.provisional:
            self.held_failures, self.held_slots = 0, ()
        if self.is_failure(result):
            self._note_failure(result, value, time)
            self.held_failures += result.provisional
            return result
        if result.provisional:
            self.held_slots = (*self.held_slots, slot)
            if self.judgement.verdict != "untrusted":
                return result
        if self.judgement.verdict == "untrusted":  # a real jump does not outweigh that
            return self.judgement
        return self.judgement._replace(settles=result.settles)

    def is_failure(self, result: Judgement) -> bool:
        """Whether a check's result counts against the window. A jump that may be real does not."""
        may_be_real = result.reason == SPIKE.reason and not self.checks.spikes.is_extreme
        return result.verdict == "untrusted" and not may_be_real

    def add_finding(self, finding: Finding) -> None:
        """Keep a piece of evidence against the stream."""
        self.findings = with_finding(self.findings, finding, self.alerted_since is not None)

    def has_failed(self, passed: int) -> bool:
        """Whether so many of the open window's readings failed that all of it is faulty."""
        return self.failures > _MAX_FAILED_SHARE * (passed + self.failures)

    def failure(self) -> Judgement:
        """The verdict on a window in which instant checks failed."""
        return Judgement(0.0, "untrusted", self.failure_reason)

    def close_window(self, verdict: Judgement, now: float, sustained: int) -> AlertState | None:
        """Take the verdict on the window that has closed. Returns the change in its alert, if any.

        `sustained` suspect windows in a row raise an alert.
        """
        self.window_verdict = self.failure() if self.failures else verdict
        if self.has_minor_fault:  # it neither extends nor ends a run of suspect windows
            verdict, change, self.has_minor_fault = UNKNOWN, None, False
        elif verdict.verdict == "untrusted":
            change = self._count_suspect_window(verdict, now, sustained)
        elif self.failures and self.failure_reason in JUMP_REASONS:
            change = self._count_suspect_window(self.failure(), now, sustained)
        else:
            change = self._count_normal_window()
        self.judgement = self._next_judgement(verdict, sustained)
        self.failures, self.failure_reason, self.held_failures = 0, None, 0
        self.slots[:], self.held_slots = EMPTY_WINDOW[: len(self.slots)], ()
        self.checks.close_window()
        return change

    def skip_window(self) -> None:
        """Close a window that has no verdict. It neither extends nor ends a run of suspect ones."""
        self.window_verdict = UNKNOWN
        if self.judgement.verdict == "trusted":
            self.judgement = UNKNOWN

    def forget_readings(self) -> None:
        self.before_slot = nan
        self.checks.forget_readings()

    def forget_old_findings(self, now: float) -> None:
        if self.alerted_since is None and now - self.findings[-1].time > MAX_FINDING_AGE:
            self.findings = ()

    def _note_failure(self, failure: Judgement, value: float, time: float) -> None:
        """Count a failed reading. The first of a window is kept as evidence."""
        if not self.failures:
            low, high = (figure(end, MAX_MAGNITUDE) for end in self.checks.expected(failure))
            self.add_finding(
                Finding(time, failure.reason or "", "reading", figure(value), low, high)
            )
        self.failures += 1
        if self.failure_reason != NOISE.reason:  # a burst of noise also holds spikes
            self.failure_reason = failure.reason

    def _count_suspect_window(
        self, verdict: Judgement, now: float, sustained: int
    ) -> AlertState | None:
        self.suspect_windows, self.normal_windows = self.suspect_windows + 1, 0
        if self.suspect_windows < sustained or self.alerted_since is not None:
            return None
        is_low = verdict.reason == BELOW_OUTDOOR_AIR.reason
        reason = NEEDS_CALIBRATION.reason if is_low else verdict.reason
        self.alerted_since, self.alert_reason = now, reason or ""
        return "raised"

    def _count_normal_window(self) -> AlertState | None:
        self.suspect_windows, self.normal_windows = 0, self.normal_windows + 1
        needed = _WINDOWS_TO_CLEAR_BY_REASON.get(self.alert_reason, _WINDOWS_TO_CLEAR)
        if self.normal_windows < needed or self.alerted_since is None:
            return None
        self.alerted_since = None
        return "cleared"

    def _needs_calibration(self) -> bool:
        return self.alerted_since is not None and self.alert_reason == NEEDS_CALIBRATION.reason

    def _next_judgement(self, verdict: Judgement, sustained: int) -> Judgement:
        """What the readings after a window with this verdict carry, if they pass their checks."""
        if self._needs_calibration() and self.normal_windows < _WINDOWS_TO_TRUST_BASELINE:
            return NEEDS_CALIBRATION
        if verdict.verdict != "untrusted":
            return verdict
        # The instant checks mark each bad reading, so the ones that pass them are not blamed.
        # They miss some noisy readings, however, which matters once the noise has lasted.
        lasting_noise = verdict.reason == NOISE.reason and self.suspect_windows >= sustained
        if self.failures and verdict == self.failure() and not lasting_noise:
            return UNKNOWN
        surely_stuck = verdict.reason == "stuck" and verdict.trust == 0
        enough = surely_stuck or self.suspect_windows >= min(_WINDOWS_TO_DISTRUST, sustained)
        return verdict if enough else UNKNOWN


def new_stream(quantity: Quantity, vocabulary: Vocabulary) -> Stream | None:
    """A stream with no past, or None if the field is a label or has no known attribute."""
    attribute = vocabulary.get(quantity.attribute)
    if attribute is None or attribute.kind == "label":
        return None
    return Stream(InstantChecks(attribute, quantity.unit), _kind_of(attribute))


def _kind_of(attribute: Attribute) -> StreamKind:
    if attribute.kind == "meter":
        return StreamKind.METER
    if attribute.kind != "level" or attribute.name in _NEVER_MODELLED:
        return StreamKind.UNUSED
    if isinstance(attribute, CustomAttribute):
        return StreamKind.SMOOTH
    if attribute.name in _SWITCHED:
        return StreamKind.SWITCHED
    if attribute.name in _RESTING:
        return StreamKind.RESTING
    return StreamKind.SMOOTH if attribute.name in _SMOOTH else StreamKind.BURSTY
