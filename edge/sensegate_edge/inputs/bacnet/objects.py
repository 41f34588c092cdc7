"""Finds a device's objects, describes each as a point, and turns its properties into a value."""

import math
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from bacpypes3.basetypes import EngineeringUnits
from bacpypes3.primitivedata import TagClass, TagNumber

from sensegate_common.errors import UserError
from sensegate_edge.core.points import MAX_POINTS, Point
from sensegate_edge.core.readings import Value
from sensegate_edge.inputs.bacnet.reader import Reader
from sensegate_edge.inputs.bacnet.services import (
    ObjectId,
    Property,
    Reference,
    Results,
    Selection,
    ServiceError,
    primitive,
)
from sensegate_edge.pipeline.interpret.unit_codes import BACNET_UNITS
from sensegate_models.attributes.units import parse_unit
from sensegate_models.attributes.vocabulary import OTHER

MAX_OBJECTS = 50_000  # of every type, in one device
MAX_STATES = 256

# About how much of a ReadPropertyMultiple answer these take, in bytes.
_IDENTIFIER_BYTES, _TEXT_BYTES, _DESCRIPTION_BYTES = 18, 40, 120

_FAULT, _OUT_OF_SERVICE = 0x40, 0x10  # of the status flags; an alarm or an override is a true value
_NO_UNITS = 95
_ATTRIBUTE_OF_UNITS = {15: "power_factor", 234: "ph"}
_NAME, _DESCRIPTION, _VALUE, _FLAGS, _RELIABILITY, _UNITS, _SCALE, _INACTIVE, _ACTIVE = (
    Reference(Property.OBJECT_NAME),
    Reference(Property.DESCRIPTION),
    Reference(Property.PRESENT_VALUE),
    Reference(Property.STATUS_FLAGS),
    Reference(Property.RELIABILITY),
    Reference(Property.UNITS),
    Reference(Property.SCALE),
    Reference(Property.INACTIVE_TEXT),
    Reference(Property.ACTIVE_TEXT),
)


class Kind(Enum):
    """How an object's present value is understood."""

    NUMBER = auto()
    COUNT = auto()  # a number that is multiplied by the object's scale
    BINARY = auto()
    MULTI_STATE = auto()


_KINDS = {  # by BACnetObjectType
    # Analog input, output and value; pulse converter; integer, large analog and positive integer.
    **dict.fromkeys((0, 1, 2, 24, 45, 46, 48), Kind.NUMBER),
    23: Kind.COUNT,  # accumulator
    **dict.fromkeys((3, 4, 5), Kind.BINARY),
    **dict.fromkeys((13, 14, 19), Kind.MULTI_STATE),
}
_DESCRIBED_BY = {
    Kind.NUMBER: (_UNITS,),
    Kind.COUNT: (_UNITS, _SCALE),
    Kind.BINARY: (_INACTIVE, _ACTIVE),
    Kind.MULTI_STATE: (),
}


class State(NamedTuple):
    """An object's present value, which is None if it is missing, and whether it is bad."""

    value: Value
    is_bad: bool = False


@dataclass(slots=True, eq=False)
class BacnetObject:
    """An object that holds a value."""

    id: ObjectId
    kind: Kind
    point: Point
    references: tuple[Reference, ...]  # what each poll reads
    units: int | None = None
    scale: float = 1
    state_texts: tuple[str, ...] = ()
    # Its reliability names a fault that its flags do not. A notification has only the flags.
    has_unflagged_fault: bool = False

    def selection(self, with_units: bool) -> Selection:
        has_units = with_units and _UNITS in _DESCRIBED_BY[self.kind]
        return self.id, (*self.references, _UNITS) if has_units else self.references

    def units_differ(self, results: Results) -> bool:
        """Whether the results show other units than the point has."""
        units = primitive(results.get((self.id, _UNITS)))
        return isinstance(units, int) and units != self.units

    def state(self, results: Results) -> State:
        """The state that a poll's or a notification's results give."""
        flags = primitive(results.get((self.id, _FLAGS)))
        if _FLAGS in self.references and not (flags and isinstance(flags, bytes)):
            return State(None)  # its quality is unknown
        bits = flags[0] if flags and isinstance(flags, bytes) else 0
        if isinstance(reliability := primitive(results.get((self.id, _RELIABILITY))), int):
            self.has_unflagged_fault = reliability != 0 and not bits & _FAULT
        is_bad = self.has_unflagged_fault or bool(bits & (_FAULT | _OUT_OF_SERVICE))
        return State(self._value(results), is_bad)

    def problem(self, results: Results) -> str:
        """Why the results hold no value."""
        found = (results.get((self.id, reference)) for reference in self.references)
        reasons = (each.reason for each in found if isinstance(each, ServiceError))
        return f"{self.id}: {next(reasons, 'not a valid value')}"

    def _value(self, results: Results) -> Value:
        value = primitive(results.get((self.id, _VALUE)))
        if not isinstance(value, int | float) or not math.isfinite(value):
            return None
        if self.kind is Kind.BINARY:
            return bool(value) if value in (0, 1) else None
        if self.state_texts:
            is_known = isinstance(value, int) and 1 <= value <= len(self.state_texts)
            return self.state_texts[int(value) - 1] if is_known else None
        return value if self.scale == 1 else float(f"{value * self.scale:.15g}")


async def discover(reader: Reader) -> tuple[list[BacnetObject], str | None]:
    """The device's objects that hold a value, and a warning if some are left out."""
    try:
        listed = await reader.read_array(
            reader.device, Property.OBJECT_LIST, _IDENTIFIER_BYTES, MAX_OBJECTS
        )
    except ServiceError as error:
        raise UserError(f"Its object list cannot be read. {error}") from None
    except OverflowError as error:
        raise UserError(f"It has {error} objects, and the limit is {MAX_OBJECTS}.") from None
    identifiers = [each for each in listed if isinstance(each, ObjectId)]
    wanted = list(dict.fromkeys(each for each in identifiers if each.type in _KINDS))
    warning = None
    if len(wanted) > MAX_POINTS:
        warning = f"Only the first {MAX_POINTS} of its {len(wanted)} points are read."
    elif len(identifiers) < len(listed):
        warning = f"{len(listed) - len(identifiers)} entries of its object list cannot be read."
    objects = []
    for part in reader.parts(wanted[:MAX_POINTS]):
        selections = [
            (each, (_NAME, _DESCRIPTION, _FLAGS, _RELIABILITY, *_DESCRIBED_BY[_KINDS[each.type]]))
            for each in part
        ]
        results = await reader.read(selections, _DESCRIPTION_BYTES)
        objects += [await _describe(reader, each, results) for each in part]
    return objects, warning


async def _describe(reader: Reader, object_id: ObjectId, results: Results) -> BacnetObject:
    def text(reference: Reference) -> str | None:
        value = primitive(results.get((object_id, reference)))
        return value if value and isinstance(value, str) else None

    def exists(reference: Reference) -> bool:
        result = results.get((object_id, reference))
        return isinstance(result, list) or (result is not None and result.is_transient)

    path, kind = str(object_id), _KINDS[object_id.type]
    point = Point(path, text(_NAME) or path, text(_DESCRIPTION))
    made = BacnetObject(object_id, kind, point, (_VALUE, *filter(exists, (_FLAGS, _RELIABILITY))))
    if kind is Kind.BINARY:
        if (inactive := text(_INACTIVE)) and (active := text(_ACTIVE)):
            made.point = point._replace(states=(inactive, active))
    elif kind is Kind.MULTI_STATE:
        made.state_texts = await _state_texts(reader, object_id)
        if len(made.state_texts) != 2:  # it is neither a quantity nor on and off
            made.point = point._replace(attribute=OTHER)
    else:
        units = primitive(results.get((object_id, _UNITS)))
        made.units = units if isinstance(units, int) else None
        scale = _scale(results, object_id) if kind is Kind.COUNT else 1
        if scale is None or (made.units is None and exists(_UNITS)):
            made.point = point._replace(attribute=OTHER)  # a guess could be off by any factor
        else:
            made.scale, made.point = scale, _with_units(point, made.units)
    return made


def _with_units(point: Point, units: int | None) -> Point:
    """A unit that the pipeline cannot convert, such as a temperature difference, means `other`."""
    if units is None or units == _NO_UNITS:
        return point
    if units in _ATTRIBUTE_OF_UNITS:
        return point._replace(attribute=_ATTRIBUTE_OF_UNITS[units])
    name = str(EngineeringUnits(units))
    unit = BACNET_UNITS.get(units) or (f"unit number {name}" if name.isdecimal() else name)
    return point._replace(unit=unit, attribute=None if parse_unit(unit) else OTHER)


def _scale(results: Results, object_id: ObjectId) -> float | None:
    """An accumulator's scale is a choice of a factor, with tag 0, or a power of ten, with tag 1."""
    tags = results.get((object_id, _SCALE))
    if not isinstance(tags, list) or len(tags) != 1 or tags[0].tag_class != TagClass.context:
        return None
    is_factor = tags[0].tag_number == 0
    number = primitive([tags[0].context_to_app(TagNumber.real if is_factor else TagNumber.integer)])
    if not isinstance(number, int | float):
        return None
    if is_factor:
        return number if number and math.isfinite(number) else None
    return 10.0**number if abs(number) <= 30 else None


async def _state_texts(reader: Reader, object_id: ObjectId) -> tuple[str, ...]:
    try:
        texts = await reader.read_array(object_id, Property.STATE_TEXT, _TEXT_BYTES, MAX_STATES)
    except (ServiceError, OverflowError):
        return ()
    if not any(texts):
        return ()
    return tuple(str(text or f"state {number}") for number, text in enumerate(texts, 1))
