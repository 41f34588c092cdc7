"""Lays out a SunSpec model by its definition, which is one of pysunspec2's JSON files."""

from collections.abc import Iterator, Mapping
from importlib.resources import files
from math import isfinite
from typing import Any, NamedTuple

import orjson

from sensegate_edge.inputs.modbus.registers import Span, Table, decode_number
from sensegate_edge.inputs.modbus.sunspec.chain import ModelHeader

MAX_SCALE_FACTOR = 10
# How each SunSpec type is decoded, and its value for "not implemented".
_TYPES: dict[str, tuple[str, int | None]] = {
    **{f"int{bits}": (f"int{bits}", -(2 ** (bits - 1))) for bits in (16, 32, 64)},
    **{f"acc{bits}": (f"uint{bits}", 0) for bits in (16, 32, 64)},
    **{
        f"{kind}{bits}": (f"uint{bits}", 2**bits - 1)
        for kind in ("uint", "enum", "bitfield")
        for bits in (16, 32, 64)
    },
    "float32": ("float32", None),
    "float64": ("float64", None),
}


class ModelPoint(NamedTuple):
    """One point of a model, at its place in a device."""

    name: str
    label: str
    group: str | None  # of a repeating block, such as "module"
    block: int  # which of them, from 1
    span: Span
    type: str
    units: str | None
    scale_factor: Span | int  # where the power of ten is, or else that power

    def number(self, data: Mapping[Span, bytes]) -> int | float | None:
        """The scaled value. It is None if it or its scale factor is not implemented."""
        exponent = self.scale_factor
        if isinstance(exponent, Span):
            if exponent not in data:
                return None
            exponent = int.from_bytes(data[exponent], signed=True)
        if self.span not in data or abs(exponent) > MAX_SCALE_FACTOR:
            return None
        number_type, marker = _TYPES[self.type]
        raw = decode_number(data[self.span], number_type)
        is_full = self.type.startswith("acc") and not data[self.span].strip(b"\xff")
        if raw == marker or is_full or not isfinite(raw):  # some mark accumulators as uint's
            return None
        scaled: int | float = raw * 10**exponent if exponent >= 0 else raw / 10**-exponent
        return scaled

    def text(self, data: Mapping[Span, bytes]) -> str:
        text = data.get(self.span, b"").partition(b"\0")[0].decode(errors="ignore")
        return " ".join("".join(filter(str.isprintable, text)).split())


def lay_out(header: ModelHeader) -> list[ModelPoint]:
    """The points of a standard model that fit in the length that the device gives for it."""
    file = files("sunspec2") / "models" / "json" / f"model_{header.id}.json"
    model = orjson.loads(file.read_bytes())["group"]
    fixed = _places(model, header.start)
    points = list(_points(model, fixed, None, 0))
    start = header.start + _size(model)
    for group in model.get("groups", ())[:1]:
        count, rest = divmod(header.end - start, _size(group))
        for index in range(0 if rest else count):  # with a rest, the layout is not the standard's
            places = fixed | _places(group, start + index * _size(group))
            points += _points(group, places, group["name"], index + 1)
    return [
        point
        for point in points
        if point.span.end <= header.end
        and (isinstance(point.scale_factor, int) or point.scale_factor.end <= header.end)
    ]


def _size(group: Mapping[str, Any]) -> int:
    return sum(point["size"] for point in group["points"])


def _places(group: Mapping[str, Any], start: int) -> dict[str, Span]:
    places = {}
    for point in group["points"]:
        places[point["name"]] = Span(Table.HOLDING, start, start + point["size"])
        start += point["size"]
    return places


def _points(
    group: Mapping[str, Any], places: Mapping[str, Span], group_name: str | None, index: int
) -> Iterator[ModelPoint]:
    for point in group["points"]:
        name, factor = point["name"], point.get("sf", 0)
        factor = places[factor] if isinstance(factor, str) else factor
        label, units = point.get("label", name), point.get("units")
        yield ModelPoint(name, label, group_name, index, places[name], point["type"], units, factor)
