"""Decodes Sparkplug B payloads and their metrics, and encodes a request for a rebirth."""

import zlib
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import cast

from google.protobuf.message import DecodeError

from sensegate_edge.core.points import Point
from sensegate_edge.core.readings import BadMessageError, Value
from sensegate_edge.formats.numbers import shorten_float32
from sensegate_proto.sparkplug_pb2 import Metric, Payload, PropertyValue

MAX_PAYLOAD_BYTES = 4 << 20
MAX_METRICS = 50_000  # in one message, which may hold the history of several
_MAX_TEXT_LENGTH = 256  # of a unit or a description
_MAX_NAME_LENGTH = 1024

_COMPRESSED = b"SPBV1.0_COMPRESSED"
_ZLIB_OR_GZIP = zlib.MAX_WBITS | 32
_BOOLEAN, _TEMPLATE = 11, 19
_SIGNED_BITS = {1: 8, 2: 16, 3: 32, 4: 64}  # by data type: Int8 to Int64
# The data types that make readings. DateTime, DataSet, Bytes, File and arrays make none.
_KINDS = {
    **dict.fromkeys(range(1, 9), "integer"),
    9: "float",
    10: "float",
    _BOOLEAN: "boolean",
    12: "text",
    14: "text",
    15: "text",
    _TEMPLATE: "template",
}
_GOOD_QUALITY = range(192, 256)  # the specification's is 192, and OPC adds sub-codes to it
_CONTROLS = ("node control/", "device control/")


def decode(data: bytes) -> Payload:
    """Raises BadMessageError if it is not a payload, or is over a limit."""
    try:
        payload = _parse(data)
        if payload.uuid == _COMPRESSED:
            inflater = zlib.decompressobj(_ZLIB_OR_GZIP)
            payload = _parse(inflater.decompress(payload.body, MAX_PAYLOAD_BYTES + 1))
            if not inflater.eof:
                raise DecodeError
    except (DecodeError, zlib.error):
        raise BadMessageError("its topic is Sparkplug B's, and its payload is not") from None
    return payload


def flatten(metrics: Iterable[tuple[str, Metric]]) -> list[tuple[str, Metric]]:
    """Named metrics, each followed by its members if it is a template's instance."""

    def walk(named: Iterable[tuple[str, Metric]]) -> Iterator[tuple[str, Metric]]:
        for name, metric in named:
            if len(name) > _MAX_NAME_LENGTH:
                raise BadMessageError(f"a metric's name is over {_MAX_NAME_LENGTH:,} characters")
            yield name, metric
            if metric.HasField("template_value") and not metric.template_value.is_definition:
                members = metric.template_value.metrics
                for member in members:
                    member.timestamp = member.timestamp or metric.timestamp
                yield from walk((f"{name}/{text(one.name)}", one) for one in members if one.name)

    flat = list(islice(walk(metrics), MAX_METRICS + 1))
    if len(flat) > MAX_METRICS:
        raise BadMessageError(f"it is over the limit of {MAX_METRICS:,} metrics")
    return flat


def kind_of(datatype: int) -> str | None:
    """What sort of value a data type holds. None if it makes no reading."""
    return _KINDS.get(datatype)


def makes_readings(name: str, datatype: int) -> bool:
    """False for controls, and for data types that are not one plain value. 0 is no stated type."""
    if name == "bdSeq" or name.lower().startswith(_CONTROLS):
        return False
    return not datatype or kind_of(datatype) not in (None, "template")


def point_of(name: str, metric: Metric) -> Point:
    """What a metric's name and properties say of it."""
    stated = {key: one.string_value for key, one in _properties(metric).items()}
    description = stated.get(b"documentation") or stated.get(b"description")
    description = description or metric.metadata.description or stated.get(b"tooltip")
    description_text, unit = (
        text(one or b"").strip()[:_MAX_TEXT_LENGTH] or None
        for one in (description, stated.get(b"engunit"))
    )
    return Point(f"/{name}", name.rpartition("/")[2], description_text, unit)


def value_of(metric: Metric, datatype: int) -> Value:
    """The metric's value, or None if it has none."""
    field = None if metric.is_null else metric.WhichOneof("value")
    if field is None or field == "template_value":
        return None
    value = getattr(metric, field)
    if field == "float_value":
        return shorten_float32(value)
    if field == "string_value":
        return text(value)
    if datatype in _SIGNED_BITS and is_integer(metric):
        # Some senders extend the sign over the whole field, and others stop at the type's width.
        bits = min(_SIGNED_BITS[datatype], 32 if field == "int_value" else 64)
        half = 1 << (bits - 1)
        return int((value + half) % (2 * half) - half)
    return cast(Value, value)


def is_integer(metric: Metric) -> bool:
    """Whether its value is in one of the fields for integers."""
    return metric.WhichOneof("value") in ("int_value", "long_value")


def is_bad(metric: Metric) -> bool:
    """Whether its Quality property says bad or stale. Without one it is good."""
    quality = _properties(metric).get(b"quality")
    if quality is None or quality.WhichOneof("value") is None:
        return False
    if quality.HasField("string_value"):
        return not quality.string_value.lower().startswith(b"good")
    return (quality.int_value or quality.long_value) not in _GOOD_QUALITY


def session_number(payload: Payload) -> int | None:
    """The bdSeq of a node's birth or death, which pairs the two."""
    numbers = (one.long_value or one.int_value for one in payload.metrics if one.name == b"bdSeq")
    return next(numbers, None)


def rebirth_request(now: float) -> bytes:
    """The payload of the command that makes a node send its births again."""
    metric = Metric(name=b"Node Control/Rebirth", datatype=_BOOLEAN, boolean_value=True)
    metric.timestamp = int(now * 1000)
    return Payload(timestamp=metric.timestamp, metrics=[metric]).SerializeToString()


def text(data: bytes) -> str:
    return data.decode(errors="replace")


def _parse(data: bytes) -> Payload:
    if len(data) > MAX_PAYLOAD_BYTES:
        raise BadMessageError(f"it is over the limit of {MAX_PAYLOAD_BYTES >> 20} MiB")
    return Payload.FromString(data)


def _properties(metric: Metric) -> dict[bytes, PropertyValue]:
    if not metric.HasField("properties"):
        return {}
    properties = metric.properties
    return {key.lower(): one for key, one in zip(properties.keys, properties.values, strict=False)}
