"""Describes a server's variables as typed points, and turns their values into updates."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from operator import itemgetter
from typing import NamedTuple

from asyncua import ua

from sensegate_common.errors import UserError
from sensegate_edge.core.points import MAX_POINTS, Point, PointSet, PointUpdate
from sensegate_edge.core.readings import Value
from sensegate_edge.formats.document import pointer
from sensegate_edge.formats.numbers import shorten_float32
from sensegate_edge.inputs.opcua.browsing import MAX_DEPTH, AddressSpace, Node
from sensegate_edge.inputs.opcua.services import Services, standard_node
from sensegate_models.attributes.unit_tables import CODES

_UNECE = "http://www.opcfoundation.org/UA/units/un/cefact"
_SEVERITY_BITS = 0xC0000000  # of a status code: 00 is Good, 01 Uncertain and 10 Bad
_PROPERTIES = (
    "EngineeringUnits",
    "EngUnit",
    "FalseState",
    "TrueState",
    "EnumStrings",
    "EnumValues",
)
_NO_READING_TYPES = {
    standard_node(getattr(ua.ObjectIds, name))
    for name in (
        *("DateTime", "UtcTime", "Guid", "ByteString", "XmlElement", "NodeId", "ExpandedNodeId"),
        *("StatusCode", "QualifiedName", "Structure", "Image", "ImageBMP", "ImageGIF", "ImageJPG"),
        "ImagePNG",
    )
}
_TOPIC_ESCAPES = str.maketrans({"~": "~0", "/": "~1", "+": "~2", "#": "~3"})


class Variable(NamedTuple):
    """A variable that can give readings."""

    node_id: ua.NodeId
    device: str
    point: Point
    labels: Mapping[int, str] | None  # the names of an enumeration's values


@dataclass(frozen=True)
class Discovery:
    """What one browse of a server found."""

    variables: list[Variable]
    warnings: list[str]


async def discover(services: Services, start: str | None, server_name: str) -> Discovery:
    """Browse from `start`, and read what the server says of each scalar variable."""
    space = AddressSpace(services)
    found = await space.variables(start)
    ids = [node.id for node in found]
    ranks = await services.read_values(ids, ua.AttributeIds.ValueRank)
    types = await services.read_values(ids, ua.AttributeIds.DataType)
    descriptions = await services.read_values(ids, ua.AttributeIds.Description)
    data_types = {one: Node(one) for one in types if isinstance(one, ua.NodeId)}
    await space.add_properties(list(data_types.values()))
    properties = await _read_properties(services, [*found, *data_types.values()])
    variables, arrays = [], 0
    for node, rank, data_type, description in zip(found, ranks, types, descriptions, strict=True):
        if isinstance(rank, int) and rank >= ua.ValueRank.OneOrMoreDimensions:
            arrays += 1
        elif isinstance(data_type, ua.NodeId) and data_type not in _NO_READING_TYPES:
            stated = properties.get(data_type, {}) | properties.get(node.id, {})
            device = "/".join(
                [server_name, *(one.translate(_TOPIC_ESCAPES) for one in node.device)]
            )
            point = _point(node, _text(description), stated)
            variables.append(Variable(node.id, device, point, _labels(stated)))
    warnings = []
    if arrays:
        warnings.append(f"Arrays are not read, and the server has {arrays:,}.")
    if space.was_cut_off:
        warnings.append(
            f"Nodes over {MAX_DEPTH} levels down are not read. Set node nearer to them."
        )
    return Discovery(variables, warnings)


class PointSets:
    """Groups variables by device. A variable's handle is its index in `variables`."""

    def __init__(self, variables: list[Variable]) -> None:
        by_device: dict[str, list[int]] = {}
        for handle, variable in enumerate(variables):
            by_device.setdefault(variable.device, []).append(handle)
        self._slots: dict[int, tuple[PointSet, int, Mapping[int, str] | None]] = {}
        for device, handles in by_device.items():
            if len(handles) > MAX_POINTS:
                raise UserError(
                    f"{device} has {len(handles):,} variables, over the limit of {MAX_POINTS:,} "
                    "for one object. Set node to another part of the server."
                )
            points = tuple(variables[handle].point for handle in handles)
            point_set = PointSet(f"opcua/{device}", device, "OPC UA", points)
            for position, handle in enumerate(handles):
                self._slots[handle] = point_set, position, variables[handle].labels

    def release(self) -> None:
        """Let go of the sets now, since the agent repeats a set's last values while it exists."""
        self._slots.clear()

    def updates(
        self, values: Iterable[tuple[int, ua.DataValue]], arrival: float
    ) -> Iterator[PointUpdate]:
        """One update for each device, from handles and their values."""
        groups: dict[PointSet, list[tuple[int, Value, float | None, int]]] = {}
        for handle, data in values:
            if slot := self._slots.get(handle):
                point_set, position, labels = slot
                time = data.SourceTimestamp.timestamp() if data.SourceTimestamp else 0
                severity = data.StatusCode.value & _SEVERITY_BITS if data.StatusCode else 0
                row = position, _value(data.Value, labels), time if time > 0 else None, severity
                groups.setdefault(point_set, []).append(row)
        for point_set, rows in groups.items():
            rows.sort(key=itemgetter(0))
            positions, readings, times, severities = zip(*rows, strict=True)
            bad = [index for index, severity in enumerate(severities) if severity]
            yield PointUpdate(point_set, list(readings), arrival, positions, times, bad, True)


def unit_of(stated: object) -> str | None:
    """The unit that an EngineeringUnits property states: by its UNECE code, or else its symbol."""
    if not isinstance(stated, ua.EUInformation):
        return _text(stated)
    symbol = _text(stated.DisplayName)
    if stated.UnitId <= 0 or (stated.NamespaceUri or _UNECE).rstrip("/") != _UNECE:
        return symbol
    # The id holds the code's two or three characters, a byte each (OPC 10000-8, 5.6.3).
    code = stated.UnitId.to_bytes(4).lstrip(b"\0").decode("latin-1")
    if code in CODES:
        return CODES[code]
    name = _text(stated.Description)
    if symbol in ("C", "F") and name:  # the coulomb and the farad, which would pass for degrees
        return name
    return symbol or name or code


async def _read_properties(
    services: Services, nodes: list[Node]
) -> dict[ua.NodeId, dict[str, object]]:
    """The values of the properties that describe each node."""
    wanted = [(node, name) for node in nodes for name in _PROPERTIES if name in node.properties]
    values = await services.read_values([node.properties[name] for node, name in wanted])
    properties: dict[ua.NodeId, dict[str, object]] = {}
    for (node, name), value in zip(wanted, values, strict=True):
        if value is not None:
            properties.setdefault(node.id, {})[name] = value
    return properties


def _point(node: Node, description: str | None, stated: Mapping[str, object]) -> Point:
    false, true = _text(stated.get("FalseState")), _text(stated.get("TrueState"))
    return Point(
        path=pointer(*node.path),
        name=node.name,
        description=description,
        unit=unit_of(stated.get("EngineeringUnits") or stated.get("EngUnit")),
        states=(false, true) if false and true else None,
    )


def _labels(stated: Mapping[str, object]) -> dict[int, str] | None:
    if isinstance(values := stated.get("EnumValues"), list):
        entries = [one for one in values if isinstance(one, ua.EnumValueType)]
        return {one.Value: _text(one.DisplayName) or f"state {one.Value}" for one in entries}
    if isinstance(texts := stated.get("EnumStrings"), list):
        return {number: _text(text) or f"state {number}" for number, text in enumerate(texts)}
    return None


def _text(value: object) -> str | None:
    text = value.Text if isinstance(value, ua.LocalizedText) else value
    return (text.strip() or None) if isinstance(text, str) else None


def _value(variant: ua.Variant | None, labels: Mapping[int, str] | None) -> Value:
    """None for anything but a number, a truth value or text."""
    if variant is None:
        return None
    value = variant.Value
    if isinstance(value, float):
        return shorten_float32(value) if variant.VariantType == ua.VariantType.Float else value
    if isinstance(value, int):
        # An enumeration's number is no measurement, so the state's name stands in its place.
        return value if labels is None else labels.get(value, f"state {value}")
    return _text(value)
