"""Which device a record is from, and when it was measured."""

from datetime import UTC, tzinfo

from sensegate_edge.pipeline.interpret.shapes import Record
from sensegate_edge.readings import Message, Value
from sensegate_edge.times import parse_time

_LONGEST_ID = 256
_DAY = 86_400  # a wrong time zone puts a clock ahead by less than this
# Clocks that were never set count from 1970, from GPS's 1980, or from 2000.
_YEAR_1981, _YEAR_2000 = 347_155_200, 946_684_800

Used = tuple[int, ...]
"""The indexes of the fields that gave the answer, and so are not readings."""


def find_device(message: Message, record: Record, values: list[Value]) -> tuple[str, Used]:
    if message.device:
        return message.device, ()
    index = record.device_index
    if index is not None and 0 < len(device := str(values[index]).strip()) <= _LONGEST_ID:
        if record.id_is_local and message.topic:
            device = f"{message.topic}/{device}"
        return device, (index,)
    # A bare value's topic ends with the value's name.
    topic = message.topic if record.leaves[0].keys else message.topic.rpartition("/")[0]
    return topic or "unknown", ()


def find_time(
    record: Record, values: list[Value], arrival: float, zone: tzinfo
) -> tuple[float, Used]:
    """The first believable time in the record, or else the arrival time."""
    for used, is_utc in record.time_sources:
        stated = values[used[0]] if len(used) == 1 else f"{values[used[0]]} {values[used[1]]}"
        try:
            time = parse_time(stated, UTC if is_utc else zone)
        except ValueError:
            continue
        unset = time < _YEAR_1981 or abs(time - _YEAR_2000) < _DAY
        # A gateway whose own clock is unset cannot tell what lies in the future.
        if not unset and (time <= arrival + _DAY or arrival < _YEAR_1981):
            return time, used
    return arrival, ()
