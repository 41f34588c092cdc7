"""Reads the time of each message, from the fields that `device_and_time` has picked."""

from contextlib import suppress
from datetime import UTC, tzinfo
from functools import lru_cache
from typing import NamedTuple

from sensegate_edge.core.readings import BadMessageError, Message, Value
from sensegate_edge.core.timestamps import DateOrder, parse_timestamp
from sensegate_edge.formats.decoders import decode
from sensegate_edge.pipeline.interpret import keywords
from sensegate_edge.pipeline.interpret.split_times import TimeForm, join_parts
from sensegate_edge.pipeline.interpret.tree import normalise_key
from sensegate_edge.pipeline.interpret.value_types import as_number

_DAY = 86_400  # a wrong time zone puts a clock ahead by less than this
# Clocks that were never set count from 1970, from GPS's 1980, or from 2000.
_YEAR_1981, _YEAR_2000 = 347_155_200, 946_684_800
_YEAR_9999 = 253_370_764_800
_MIN_ABSOLUTE_TIME = 2**28  # RFC 8428, section 4.5.3
_MAX_CACHED_LENGTH = 256


class TimeSource(NamedTuple):
    """Where a record's time may be, and how to read it."""

    indexes: tuple[int, ...]  # one field, a date and a time of day, or the parts of its form
    is_utc: bool = False
    is_sure: bool = True  # if not, the field may well hold something other than a time
    form: TimeForm = "plain"
    delay: float = 0.0  # seconds to add, for a later sample of a series
    text: str = ""  # a time that stood in a key
    order: DateOrder | None = None
    zone: tzinfo | None = None  # that a field beside it states

    def delayed(self, delay: float) -> "TimeSource":
        """The source of a later sample of the same series."""
        indexes, is_utc, is_sure, form, _, text, order, zone = self
        return TimeSource(indexes, is_utc, is_sure, form, delay, text, order, zone)


def needs_zone(value: Value) -> bool:
    """False only for a time that is exact by itself: it names its zone, or counts from 1970."""
    parsed = _parse(value, UTC, None)
    return parsed is None or parsed[1] is not None


class FoundTime(NamedTuple):
    """The time that a payload states."""

    time: float
    indexes: tuple[int, ...]  # of the values that gave it
    is_absolute: bool  # False if it is counted back from the arrival, as SenML allows
    assumed_offset: float | None  # the site's UTC offset, if the payload names no zone


def has_timestamp(payload: bytes) -> bool:
    """Whether a message seems to state its own time. This is a quick look at its keys alone."""
    try:
        list_leaves, structure, values = decode(payload)
    except BadMessageError:
        return False
    for leaf, value in zip(list_leaves(structure), values, strict=True):
        tag = normalise_key(str(leaf.keys[-1]))
        if tag in keywords.TIMES or tag in ("t", "t0", "bt", "dt"):
            with suppress(ValueError):
                if parse_timestamp(value, UTC)[0] > _YEAR_2000 + _DAY:
                    return True
    return False


def find_time(
    sources: tuple[TimeSource, ...], values: list[Value], message: Message, zone: tzinfo
) -> FoundTime | None:
    """The first time that is readable, not from an unset clock, and not far in the future."""
    arrival = message.arrival
    for used, is_utc, _, form, delay, text, order, own_zone in sources:
        stated: Value
        is_absolute = True
        if form == "plain":
            stated = values[used[0]] if len(used) == 1 else text or _joined(values, used)
        elif form == "sum":
            stated = sum(as_number(values[index]) or 0 for index in used)
            is_absolute = stated >= _MIN_ABSOLUTE_TIME
            stated += 0 if is_absolute else arrival
        else:
            stated = join_parts(form, [values[index] for index in used])
        is_short_text = type(stated) is str and len(stated) <= _MAX_CACHED_LENGTH
        parsed = (_parse_cached if is_short_text else _parse)(
            stated, UTC if is_utc else own_zone or zone, order
        )
        if parsed is None:
            continue
        time, assumed_offset = parsed
        time += delay
        if is_believable(time, message):
            return FoundTime(
                time, used, is_absolute, None if is_utc or own_zone else assumed_offset
            )
    return None


def _joined(values: list[Value], used: tuple[int, ...]) -> str:
    return f"{values[used[0]]} {values[used[1]]}"


def is_believable(time: float, message: Message) -> bool:
    """Whether a time is neither from an unset clock nor far in the future."""
    # A gateway whose own clock is unset cannot tell what lies in the future.
    latest = message.arrival + message.max_clock_lag + _DAY
    if message.arrival < _YEAR_1981 or latest > _YEAR_9999:
        latest = _YEAR_9999
    return _YEAR_1981 <= time <= latest and abs(time - _YEAR_2000) >= _DAY


def _parse(
    value: Value, zone: tzinfo, order: DateOrder | None
) -> tuple[float, float | None] | None:
    try:
        return parse_timestamp(value, zone, order)
    except ValueError:
        return None


_parse_cached = lru_cache(maxsize=32)(_parse)  # the rows of one message may share a time
