"""The time buckets over which a privacy policy aggregates readings.

The policy's Temporal level, from 0 to 4, sets the length of a bucket: from a month down to five
minutes. Buckets follow the calendar of the site's time zone, including its clock changes.
"""

from bisect import bisect_left
from datetime import date, datetime, timedelta, tzinfo
from math import floor

Span = tuple[int, int]  # Unix seconds, from the first up to but not including the second

MIN_BUCKET_SECONDS = 300
MAX_BUCKET_SECONDS = 32 * 86400


def bucket_of(time: float, temporal: int, zone: tzinfo) -> Span:
    """The month (levels 0 and 1), day (2), hour (3) or five minutes (4) around an instant."""
    second = floor(time)
    if temporal >= 3:
        return _part_of_day(second, 3600 if temporal == 3 else MIN_BUCKET_SECONDS, zone)
    day = datetime.fromtimestamp(second, zone).date()
    first = day if temporal == 2 else day.replace(day=1)
    while True:  # twice where clocks go back across midnight
        after = first + timedelta(1) if temporal == 2 else (first + timedelta(31)).replace(day=1)
        if second < (end := _midnight(after, zone)):
            return _midnight(first, zone), end
        first = after


def _midnight(day: date, zone: tzinfo) -> int:
    return int(datetime(day.year, day.month, day.day, tzinfo=zone).timestamp())


def _part_of_day(second: int, length: int, zone: tzinfo) -> Span:
    """The bucket of `length` seconds around an instant, aligned to local time."""

    def offset(at: int) -> timedelta:
        return datetime.fromtimestamp(at, zone).utcoffset() or timedelta()

    here = offset(second)
    start = second - (second + int(here.total_seconds())) % length
    end = start + length
    # A clock change of half an hour cuts a bucket short, so that no two overlap.
    if offset(start) != here:
        start += bisect_left(range(start, second), True, key=lambda at: offset(at) == here)
    if offset(end - 1) != here:
        end = second + bisect_left(range(second, end), True, key=lambda at: offset(at) != here)
    return start, end
