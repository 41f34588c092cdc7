"""Raises a `silent` alert when a device stops reporting, and clears it when the device is back.

A source's own notice, such as a last will, raises the alert at once. Otherwise the timeout follows
from the device's gaps, and is far longer for a device that reports only when people do something.

Silence is counted only while the gateway runs, so neither a gateway that was off nor a clock that
jumped makes a device silent. Where devices keep coming and going, as phones do, one that leaves
within about a day of arriving is taken to have been passing, and raises no alert.
"""

from collections.abc import Collection

from sensegate_edge.core.alerts import Alert
from sensegate_edge.pipeline.score.devices import Device
from sensegate_models.attributes.vocabulary import SETPOINTS
from sensegate_models.sensor_trust.windows import DAY_WINDOWS

CHECK_INTERVAL_SECONDS = 300
_DAY = 86400
_MIN_TIMES_HEARD = 6  # before a device's usual gap is known
_GAP_HALF_LIFE = 14 * _DAY
_MAX_MISSED_GAPS = 4
_MIN_TIMEOUT = 1800
_MIN_TIMEOUT_FOR_EVENTS = 30 * _DAY  # a door contact sends nothing for a whole holiday
_MAX_HEARTBEAT = 4 * 3600  # the gaps that people leave, such as a night, are longer
_CAUSED_BY_PEOPLE = {"occupancy", "contact", "people_count", "running", "position", "weight"}
# These are sent when they change, or along with an event. They do not show a reporting interval.
_SENT_WITH_EVENTS = {
    *_CAUSED_BY_PEOPLE,
    *SETPOINTS,
    *("leak", "smoke", "illuminance", "latitude", "longitude", "device_temperature"),
    *("battery_level", "battery_voltage", "battery_low", "rssi", "snr"),
}
# A battery device may connect, report and sleep. Its last will then shows no fault.
_MAX_BRIEF_SESSION = 120
_MIN_BRIEF_SESSIONS = 3
_MIN_INSTALLED_WINDOWS = DAY_WINDOWS + 2  # more than an address that changes daily can reach
# A site has turnover if this many short-lived devices have left lately, and as many came after.
_MIN_TURNOVER = 5
_TURNOVER_SECONDS = 7 * _DAY


def check_silence(devices: Collection[Device], now: float, elapsed: float) -> list[Alert]:
    """The alerts that are raised or cleared, `elapsed` seconds after the last check."""
    alerts, overdue = [], []
    for device in devices:
        device.tracked_seconds += elapsed
        device.silent_seconds += elapsed
        alerted = device.silence_alerted_since is not None
        if device.heard:
            _note_heard(device, elapsed)
            if alerted:
                alerts.append(device.silence_alert(now, "cleared"))
        elif not alerted and device.times_heard >= _MIN_TIMES_HEARD and _is_overdue(device):
            overdue.append(device)
    has_turnover = any(map(_is_short_lived, overdue)) and _has_turnover(devices)
    for device in overdue:
        if has_turnover and _is_short_lived(device):
            device.times_heard = 0  # so it raises no alert later either, unless it comes back
        else:
            alerts.append(_raise(device, now, "silent"))
    return alerts


def note_availability(device: Device, is_online: bool, now: float) -> Alert | None:
    """Take a source's notice. Returns the alert that it raises or clears, if any."""
    is_alerted = device.silence_alerted_since is not None
    if is_online:
        device.online_since = now
        # A notice does not make up for missing readings, so it clears only what a notice raised.
        if not is_alerted or device.silence_reason != "offline":
            return None
        device.silence_alerted_since, device.silent_seconds = None, 0.0
        return device.silence_alert(now, "cleared")
    if device.online_since is not None:
        is_brief = abs(now - device.online_since) < _MAX_BRIEF_SESSION
        device.brief_sessions, device.online_since = is_brief * (device.brief_sessions + 1), None
    if device.heard:  # before the notice, so the next check must not take it for a return
        alerted_since = device.silence_alerted_since
        _note_heard(device, 0)
        device.silence_alerted_since = alerted_since
    if is_alerted or device.brief_sessions >= _MIN_BRIEF_SESSIONS:
        return None
    return _raise(device, now, "offline")


def _raise(device: Device, now: float, reason: str) -> Alert:
    device.silence_alerted_since, device.silence_reason = now, reason
    return device.silence_alert(now, "raised")


def _note_heard(device: Device, elapsed: float) -> None:
    gap = device.silent_seconds
    if device.silence_alerted_since is not None:
        # One outage must not become its usual gap, though outages that keep coming do.
        gap = min(gap, _timeout(device) / 2)
    device.longest_gap = max(device.longest_gap * 0.5 ** (elapsed / _GAP_HALF_LIFE), gap)
    device.heard, device.silent_seconds, device.silence_alerted_since = False, 0.0, None
    device.times_heard += 1


def _timeout(device: Device) -> float:
    minimum = _MIN_TIMEOUT_FOR_EVENTS if _reports_only_events(device) else _MIN_TIMEOUT
    return max(_MAX_MISSED_GAPS * device.longest_gap, minimum)


def _reports_only_events(device: Device) -> bool:
    """Whether the device has shown no heartbeat, and may have nothing to say for weeks."""
    attributes = {quantity.attribute for quantity in device.streams}
    has_short_gaps = device.longest_gap <= _MAX_HEARTBEAT
    if attributes <= _SENT_WITH_EVENTS:  # a busy day looks like a heartbeat, until the night
        return not has_short_gaps or device.tracked_seconds - device.silent_seconds < _DAY
    return not has_short_gaps and not attributes.isdisjoint(_CAUSED_BY_PEOPLE)


def _is_overdue(device: Device) -> bool:
    return device.silent_seconds > _MIN_TIMEOUT and device.silent_seconds > _timeout(device)


def _is_short_lived(device: Device) -> bool:
    return device.activity.active_windows < _MIN_INSTALLED_WINDOWS


def _has_turnover(devices: Collection[Device]) -> bool:
    """Whether new devices are replacing ones that left. Sensors that fail together are not."""
    short_lived = [device for device in devices if _is_short_lived(device)]
    departures = sorted(
        device.silent_seconds
        for device in short_lived
        if device.silent_seconds < _TURNOVER_SECONDS and _is_overdue(device)
    )
    if len(departures) < _MIN_TURNOVER:
        return False
    seconds_ago = departures[-_MIN_TURNOVER]  # by when that many had left
    return sum(device.tracked_seconds <= seconds_ago for device in short_lived) >= _MIN_TURNOVER
