"""JSON for a release with only its values left to fill in, which is most of an output's speed."""

from functools import lru_cache

import orjson

from sensegate_edge.formats.encoders.rows import blank_rows
from sensegate_edge.readings import Judgement, Layout, Place, Released, Value
from sensegate_edge.times import format_time


def heading(release: Released) -> bytes:
    """The start of an object, up to and with the comma after the time."""
    device, time = orjson.dumps(release.device), release.time
    stamp = b"null" if time is None else orjson.dumps(format_time(time))
    mark = b'"time_replaced":true,' if release.time_replaced else b""
    return b'{"device":%b,"time":%b,%b' % (device, stamp, mark)


def filled(release: Released, separator: bytes) -> bytes:
    """Each reading without its opening brace."""
    template = _template(release.layout, release.place, release.judgements, separator)
    return template % _each_as_json(release.values)


def _each_as_json(values: list[Value]) -> tuple[bytes, ...]:
    parts = orjson.dumps(values)[1:-1].split(b",")
    # More parts than values means that some text holds a comma.
    return tuple(parts if len(parts) == len(values) else map(orjson.dumps, values))


@lru_cache(maxsize=4096)
def _template(
    layout: Layout, place: Place, judgements: tuple[Judgement, ...] | None, separator: bytes
) -> bytes:
    # Within a string these quotes would be escaped, so only the real key can match.
    return separator.join(
        orjson.dumps(row)[1:].replace(b"%", b"%%").replace(b',"value":null', b',"value":%b')
        for row in blank_rows(layout, place, judgements)
    )
