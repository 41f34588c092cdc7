"""What a message's structure says: its records, and where each has its device and time."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from sensegate_edge.formats.document import Leaf
from sensegate_edge.readings import BadMessageError, Value

# A value's kind is one letter, so that a message's kinds make a cheap key.
NUMBER, NUMERAL, TEXT, FLAG, NULL = "n", "d", "t", "f", "-"  # a numeral is a number sent as text

_KIND_OF_TYPE = {int: NUMBER, float: NUMBER, bool: FLAG, type(None): NULL}
_is_numeral = re.compile(r" ?[-+]?\d{1,18}(\.\d{1,20})?([eE][-+]?\d\d?)? ?", re.ASCII).fullmatch

_MAX_FIELDS = 100_000
# Paths repeat their parents' names, so they can far outweigh the message that holds them.
_MAX_PATH_BYTES = 32 * 1024 * 1024
_BYTES_PER_STEP = 8
_BYTES_PER_LEAF = 300

# Taking a counter for the device, or the last reboot for the time, would misplace every
# reading. So these go by name, best first, and are not left to the classifier.
_DEVICE_NAMES = ("deviceid", "devid", "deveui", "deviceeui", "sensorid", "nodeid", "stationid")
_TOP_DEVICE_NAMES = (
    *("meterid", "device", "devicename", "serialnumber", "serial", "mac", "macaddress"),
    *("sensor", "node", "station", "id"),
)
_TIME_NAMES = (
    *("timestamp", "datetime", "time", "ts", "measuredat", "observedat", "dateobserved"),
    *("observationtime", "eventtime", "epoch", "unixtime", "timestampms", "receivedat"),
)
_TOP_TIME_NAMES = ("date", "dt", "createdat")
_UTC_TIME_NAMES = ("dateutc", "timeutc", "timestamputc", "utctime", "utc")


class TimeSource(NamedTuple):
    indexes: tuple[int, ...]  # one field, or a date and a time of day
    is_utc: bool = False


@dataclass(frozen=True, slots=True, eq=False)
class Record:
    """The part of a message that becomes one sample. Indexes count within it."""

    span: slice  # of the message's values
    leaves: tuple[Leaf, ...]
    kinds: str
    device_index: int | None
    id_is_local: bool  # such as "id": 0, which only tells apart the things on one topic
    time_sources: tuple[TimeSource, ...]
    weight: int  # roughly the bytes that it holds


def kinds_of(values: list[Value]) -> str:
    return "".join(
        [
            (NUMERAL if _is_numeral(value) else TEXT)
            if isinstance(value, str)
            else _KIND_OF_TYPE[type(value)]
            for value in values
        ]
    )


def find_records(found: Iterable[Leaf], kinds: str) -> tuple[Record, ...]:
    """A message is one record, unless it is a list of objects."""
    if len(kinds) > _MAX_FIELDS:
        raise BadMessageError(f"more than the limit of {_MAX_FIELDS:,} fields: {len(kinds):,}")
    leaves, path_bytes = [], 0
    for leaf in found:
        path_bytes += len(leaf.path) + _BYTES_PER_STEP * len(leaf.keys)
        if path_bytes > _MAX_PATH_BYTES:
            raise BadMessageError("its fields' paths add up to more than the limit of 32 MiB")
        leaves.append(leaf)
    if not all(len(keys) > 1 and isinstance(keys[0], int) for _, keys in leaves):
        return (_record(0, leaves, kinds),)
    records, start = [], 0
    for _, group in groupby(leaves, key=lambda leaf: leaf.keys[0]):
        members = [Leaf(path, keys[1:]) for path, keys in group]
        records.append(_record(start, members, kinds))
        start += len(members)
    return tuple(records)


def _record(start: int, leaves: list[Leaf], all_kinds: str) -> Record:
    span = slice(start, start + len(leaves))
    kinds = all_kinds[span]
    top, anywhere = _index_by_name(leaves, kinds)
    devices = [anywhere[name] for name in _DEVICE_NAMES if name in anywhere]
    devices += [top[name] for name in _TOP_DEVICE_NAMES if name in top]
    # "sensor": 21.5 may well be a reading, so the vaguer names must hold text.
    vague = {top.get(name) for name in ("sensor", "node", "station")}
    device = next((at for at in devices if at not in vague or kinds[at] == TEXT), None)
    id_is_local = device is not None and device == top.get("id") and kinds[device] != TEXT
    weight = sum(_BYTES_PER_LEAF + 3 * len(leaf.path) for leaf in leaves)
    times = _time_sources(leaves, top, anywhere)
    return Record(span, tuple(leaves), kinds, device, id_is_local, times, weight)


def _index_by_name(leaves: list[Leaf], kinds: str) -> tuple[dict[str, int], dict[str, int]]:
    """The top-level fields, and the shallowest field of each name that is not in a list."""
    top: dict[str, int] = {}
    anywhere: dict[str, int] = {}
    for index, (_, keys) in sorted(enumerate(leaves), key=lambda pair: len(pair[1].keys)):
        if not keys or kinds[index] in (FLAG, NULL) or int in map(type, keys):
            continue
        name = _squash(keys[-1])
        if len(keys) == 1:
            top.setdefault(name, index)
        elif name == "id":
            name = _squash(keys[-2]) + name  # {"device": {"id": ...}}
        anywhere.setdefault(name, index)
    return top, anywhere


def _time_sources(
    leaves: list[Leaf], top: dict[str, int], anywhere: dict[str, int]
) -> tuple[TimeSource, ...]:
    sources = [TimeSource((top[name],), is_utc=True) for name in _UTC_TIME_NAMES if name in top]
    sources += [TimeSource((anywhere[name],)) for name in _TIME_NAMES if name in anywhere]
    if "date" in anywhere and "time" in anywhere:
        sources.append(TimeSource((anywhere["date"], anywhere["time"])))
    sources += [TimeSource((top[name],)) for name in _TOP_TIME_NAMES if name in top]
    return tuple(sorted(sources, key=lambda source: len(leaves[source.indexes[0]].keys)))


def _squash(key: str | int) -> str:
    return re.sub(r"[\W_]", "", str(key)).lower()
