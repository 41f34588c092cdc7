"""Parses timestamps in their common formats, and writes RFC 3339.

Inside the agent, a time is a float of Unix seconds.
"""

import re
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import lru_cache
from typing import Literal

DateOrder = Literal["day-first", "month-first"]

_MAX_TEXT_LENGTH = 80
_EPOCH = datetime(1970, 1, 1)
_SECONDS = [f":{second:02}" for second in range(60)]
_ENDINGS = ["Z", *(f".{millisecond:03}Z" for millisecond in range(1, 1000))]
_MIN_TIME, _MAX_TIME = -62_135_596_800, 253_402_300_799  # the years 1 to 9999

_NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?([eE][+-]?\d+)?")
_COMPACT = re.compile(r"((?:19|20)\d\d[01]\d[0-3]\d)(\d{4}|\d{6})?")
_YEAR_FIRST = re.compile(r"(\d{4})([-/.:])(\d\d?)\2(\d\d?)(?!\d)[ ,T_-]*(.*)")
_YEAR_LAST = re.compile(
    r"(?:[^\W\d]+\.?,? )?(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?!\d)[ ,T]*(.*)"
)
_DOTTED_CLOCK = re.compile(r"^(\d\d?)[.-](\d\d)(?:[.-](\d\d))?(?![\d:])")
# "GMT+1" means an hour ahead of UTC to people and to JavaScript, but behind it to dateutil.
_BEFORE_OFFSET = re.compile(r"\b(?![AP]M)[A-Z]{3,4} ?(?=[+-]\d)")
# Project Haystack's "t:2024-01-31T15:05:00-05:00 New_York", and .NET's "/Date(1706713500000)/".
_HAYSTACK = re.compile(r"(?:t:)?(\d{4}-\S+(?:Z|[+-]\d\d:\d\d)) [A-Z][\w+-]*")
# An ISO 8601 interval. A value that was measured over it takes the time of its end.
_PERIOD = re.compile(r"\d{4}-\S+T\S+/(\d{4}-\S+T\S+)")
# Loggers may write midnight as the end of the day before.
_END_OF_DAY = re.compile(r"(.+\d)[ T]24:00(?::00(?:\.0+)?)?( ?[A-Z+-].*|)")
_DOT_NET = re.compile(r"/Date\((\d+)(?:[+-]\d{4})?\)/")
# A smart meter's YYMMDDhhmmss, in Central European winter or summer time.
_METER = re.compile(r"(\d{6})(\d{6})([WS])")
_DAY_AND_NAMED_MONTH = re.compile(r"(\d\d?)(?:\.|er)? (?:de )?([^\W\d]{3,})\.? (?:de )?(\d{4})")
# German, French and Spanish, by how each month's name starts.
_MONTHS = (
    "jan|jän|ene", "feb|f[ée]v", "m[äa]r|mrz", "a[pbv]r", "ma[iy]", "jun|juin",
    "jul|juil", "aug|ao[uû]|ago", "sep", "o[ck]t", "nov", "d[eéi][cz]",
)  # fmt: skip
_TRAILING_ZONE_NAME = re.compile(r" ?(\([A-Za-z ]+\)|\[[\w/+-]+\])$")

# RFC 2822's names, and other common ones that mean one thing the world over.
_ZONE_HOURS = {
    "EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7,
    "UT": 0, "WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "MEZ": 1, "MESZ": 2, "EET": 2,
    "EEST": 3, "SGT": 8, "HKT": 8, "JST": 9, "KST": 9, "AEST": 10, "AEDT": 11,
}  # fmt: skip


def parse_time(value: object, zone: tzinfo, order: DateOrder | None = None) -> float:
    """Unix seconds from any common format, or a ValueError that names the cause.

    `zone` applies where the value has none. `order` settles dates such as 01/02/2024.
    """
    return parse_timestamp(value, zone, order)[0]


def parse_timestamp(
    value: object, zone: tzinfo, order: DateOrder | None = None
) -> tuple[float, float | None]:
    """Like `parse_time`, and also gives the UTC offset in seconds that it took from `zone`.

    The offset is None if the value needed none: it has its own zone, or counts from 1970.
    """
    if type(value) is float:
        return _from_epoch(value), None
    if isinstance(value, str):
        return _from_text(value.strip(), zone, order)
    if isinstance(value, int | float) and not isinstance(value, bool):
        # As milliseconds these would be in the 27th century, so they are YYYYMMDDhhmmss.
        if isinstance(value, int) and 19e12 < value < 21e12:
            return _from_text(str(value), zone, order)
        return _from_epoch(value), None
    raise ValueError(f"{value!r} is not a time")


def resolve_repeated_hour(seconds: float, zone: tzinfo, near: float) -> float:
    """Of the two instants that share a local time when clocks go back, the one closer to `near`.

    `seconds` is what `parse_time` made of a time with no zone, which is the earlier of the two.
    Outside the repeated hour it is returned unchanged.
    """
    local = datetime.fromtimestamp(seconds, zone)
    later = seconds + round(local.replace(fold=1).timestamp() - local.timestamp())
    return later if abs(later - near) <= abs(seconds - near) else seconds


def format_time(seconds: float) -> str:
    """RFC 3339 in UTC, with milliseconds only when there are some."""
    count = round(seconds * 1000)
    return _format_minute(count // 60_000) + _SECONDS[count // 1000 % 60] + _ENDINGS[count % 1000]


def possible_orders(text: str) -> tuple[DateOrder, ...]:
    """The orders in which a date such as 01/02/2024 can be read. Empty for other formats."""
    match = _YEAR_LAST.fullmatch(text.strip())
    if not match:
        return ()
    first, second = int(match[1]), int(match[3])
    if second > 12:
        return ("month-first",)
    if first > 12 or match[2] == ".":
        return ("day-first",)
    return ("day-first", "month-first")


@lru_cache(maxsize=64)
def _format_minute(minute: int) -> str:
    return (_EPOCH + timedelta(minutes=minute)).isoformat(timespec="minutes")


def _from_epoch(count: float) -> float:
    """The size of the number tells seconds from milli-, micro- and nanoseconds."""
    for ticks in (1, 1000, 1_000_000, 1_000_000_000):
        if _MIN_TIME <= count < 1e11 * ticks:
            return count / ticks
    raise ValueError(f"{count} is out of range for a time since 1970")


def _from_text(text: str, zone: tzinfo, order: DateOrder | None) -> tuple[float, float | None]:
    if len(text) > _MAX_TEXT_LENGTH:
        raise ValueError(f"{text[:_MAX_TEXT_LENGTH]!r}... is too long to be a time")
    if text[4:5] != "-" and _NUMBER.fullmatch(text):
        compact = _COMPACT.fullmatch(text)
        if not compact:
            return _from_epoch(float(text.replace(",", "."))), None
        text = f"{compact[1]}T{compact[2] or '00'}"
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        moment = _from_non_iso_text(text, order)
    assumed_offset = None
    if moment.tzinfo is None:
        moment = datetime.combine(moment, moment.time(), zone)  # much faster than replace()
        assumed_offset = (moment.utcoffset() or timedelta()).total_seconds()
    seconds = moment.timestamp()
    if not _MIN_TIME <= seconds <= _MAX_TIME:
        raise ValueError(f"{text!r} is out of range for a time")
    return seconds, assumed_offset


def _from_non_iso_text(text: str, order: DateOrder | None) -> datetime:
    if match := _DOT_NET.fullmatch(text):
        return datetime.fromtimestamp(_from_epoch(int(match[1])), UTC)
    if match := _METER.fullmatch(text):
        text = f"20{match[1]}T{match[2]}+0{1 if match[3] == 'W' else 2}"
    elif match := _HAYSTACK.fullmatch(text) or _PERIOD.fullmatch(text):
        text = match[1]
    elif match := _DAY_AND_NAMED_MONTH.match(text):
        for month, starts in enumerate(_MONTHS, 1):
            if re.match(starts, match[2], re.IGNORECASE):
                clock = text[match.end() :].removesuffix(" Uhr")
                text = f"{match[3]}-{month}-{match[1]}{re.sub('^,? (um|à|a las)', '', clock)}"
                break
    if match := _END_OF_DAY.fullmatch(text):
        start = _from_non_iso_text(f"{match[1]} 00:00{match[2]}", order)
        if start.date() == datetime.max.date():
            raise ValueError(f"{text!r} is out of range for a time")
        return start + timedelta(days=1)
    spelling = _with_iso_date(text, order)
    try:
        return datetime.fromisoformat(spelling)
    except ValueError:
        pass
    from dateutil import parser  # slow to import, and most sites never need it

    spelling = _BEFORE_OFFSET.sub("", _TRAILING_ZONE_NAME.sub("", spelling))
    try:
        # The parser fills gaps from its default, so two defaults show whether there were any.
        moment, again = (
            parser.parse(spelling, default=default, tzinfos=_named_zone)
            for default in (datetime(2000, 1, 1), datetime(2004, 3, 3))
        )
    except (ValueError, ArithmeticError) as error:
        cause = f": {error}" if isinstance(error, _UnknownZoneError) else ""
        raise ValueError(f"{text!r} is not a valid date and time{cause}") from None
    if moment != again:
        raise ValueError(f"{text!r} lacks a year, a month or a day")
    return moment


def _with_iso_date(text: str, order: DateOrder | None) -> str:
    """Rewrites as ISO 8601 a date that is all digits, so that no library guesses at its order."""
    if match := _YEAR_FIRST.fullmatch(text):
        year, _, month, day, clock = match.groups()
    elif match := _YEAR_LAST.fullmatch(text):
        day, separator, month, year, clock = match.groups()
        if len(year) == 2:
            if separator == "-":
                raise ValueError(f"{text!r} is ambiguous: the year could be first or last")
            year = ("20" if year < "70" else "19") + year
        orders = (order,) if order else possible_orders(text)
        if len(orders) > 1 and int(day) != int(month):
            raise ValueError(f"{text!r} is ambiguous: the day or the month could be first")
        if orders[0] == "month-first":
            day, month = month, day
    else:
        return text
    clock = _DOTTED_CLOCK.sub(lambda parts: ":".join(parts.groups("00")), clock)
    return f"{year}-{month:0>2}-{day:0>2} {clock}".rstrip()


class _UnknownZoneError(ValueError):
    pass


def _named_zone(name: str | None, offset: int | None) -> tzinfo | None:
    if offset is not None:
        return timezone(timedelta(seconds=offset)) if offset else UTC
    if name is None:
        return None
    if name not in _ZONE_HOURS:
        raise _UnknownZoneError(f"the zone {name} is unknown or has several meanings")
    return timezone(timedelta(hours=_ZONE_HOURS[name]))
