"""Explains a difference between a payload's time and its arrival, without a wrong clock.

The device may write its times in another time zone. Or it may report on an interval when that has
ended, and stamp the report with the interval's start, as meters and data loggers do.
"""

from math import gcd

MAX_ZONE_RESIDUAL = 300.0  # how many seconds a difference may be from a zone's offset
_QUARTER_HOUR, _HOUR = 900, 3600
# The offsets of the IANA time zones since 2020, in standard and in summer time.
_FRACTIONAL_HOURS = (-9.5, -3.5, -2.5, 3.5, 4.5, 5.5, 5.75, 6.5, 8.75, 9.5, 10.5, 12.75, 13.75)
_UTC_OFFSETS = frozenset(hours * _HOUR for hours in (*range(-12, 15), *_FRACTIONAL_HOURS))
_INTERVAL_MINUTES = (1, 2, 3, 5, 6, 10, 15, 20, 30, 60, 120, 180, 240, 360, 480, 720, 1440)
_MAX_EARLY_SECONDS = 60.0  # a logger whose clock is a little fast reports this much too early


def zone_offset_near(difference: float) -> int | None:
    """The UTC offset of a real time zone that is about this many seconds, if there is one."""
    offset = round(difference / _QUARTER_HOUR) * _QUARTER_HOUR
    is_near = abs(difference - offset) <= MAX_ZONE_RESIDUAL
    return offset if is_near and offset in _UTC_OFFSETS else None


def stamped_interval(stamp: float, is_local: bool, lag: float, step: float | None) -> int:
    """The seconds of the interval that starts at a time and has just ended. 0 if there is none.

    Args:
        stamp: The time as the device wrote it, in Unix seconds. `is_local` if it had no zone.
        lag: The seconds from that time to the message's arrival.
        step: The seconds since the device's previous time, or None if this is its first.
    """
    if stamp % 60:
        return 0
    for minutes in _INTERVAL_MINUTES:
        interval = 60 * minutes
        if -min(interval / 10, _MAX_EARLY_SECONDS) <= lag - interval <= interval / 4:
            # A time with a zone was round on the device's wall clock, whose offset is not known.
            is_round = stamp % (interval if is_local else gcd(interval, _QUARTER_HOUR)) == 0
            fits_step = interval <= _HOUR if step is None else step > 0 and not step % interval
            if is_round and fits_step:
                return interval
    return 0
