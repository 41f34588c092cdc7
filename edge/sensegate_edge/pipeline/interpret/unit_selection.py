"""Reads the unit and scale that a message declares for a field, once its attribute is known.

A unit of the wrong dimension shows that the attribute was wrong, and raises `UnitMismatchError`.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

from sensegate_edge.pipeline.interpret.declared_units import parse_unit_text
from sensegate_edge.pipeline.interpret.field_names import parse_name, split_levels
from sensegate_edge.pipeline.interpret.schema import FieldSchema
from sensegate_models.attributes.unit_tables import KEPT_DIMENSIONS
from sensegate_models.attributes.units import Unit, converter, parse_unit
from sensegate_models.attributes.vocabulary import Attribute, CustomAttribute, Vocabulary

_RAIN_RATES = ("mm/h", "cm/h", "in/h", "mm/d", "in/d", "mm/min")
# A name such as "battery" fits two attributes. The unit decides, by its symbol or its dimension.
_BY_UNIT = {
    ("battery_level", "voltage"): "battery_voltage",
    ("battery_voltage", "fraction"): "battery_level",
    ("power", "energy"): "energy",
    ("power", "apparent power"): "apparent_power",
    ("power", "reactive power"): "reactive_power",
    ("energy", "power"): "power",
    ("energy", "volume"): "volume",
    ("volume", "energy"): "energy",
    ("volume", "flow"): "flow_rate",
    ("flow_rate", "volume"): "volume",
    ("current", "power"): "power",
    ("fill_level", "length"): "distance",
    ("frequency", "rpm"): "rotation_speed",
    ("speed", "rpm"): "rotation_speed",
    ("rotation_speed", "Hz"): "frequency",
    ("rotation_speed", "%"): "position",
    **{("rain", symbol): "rain_rate" for symbol in _RAIN_RATES},
}
_LOOSE_SPELLINGS = {
    ("degC", "deg"): "degC", ("dBm", "dB"): "dBm", ("dB", "dBm"): "dB", ("m/s", "ms"): "m/s",
    ("mm/h", "mm"): "mm/h", ("mm/h", "in"): "in/h", ("var", "VA"): "var", ("var", "kVA"): "kvar",
}  # fmt: skip
_COUNTS = re.compile(r"count|p(eople|ersons?|ersonen|ax)|bool(ean)?|#|pcs|state|on/off|/", re.I)
_TRACE_GAS_UNITS = ("ppm", "ppb")
# The unit at the end of a name, by attribute, if it may be of another dimension than its own.
_SECOND_DIMENSIONS = {"battery_level": "voltage", "rain_rate": "length"}
# Capitals in a name that is otherwise not in capitals: MV may be medium voltage, or megavolts.
_has_capital_prefix = re.compile(r"[a-z].*[ _(\[]M[VA][)\]]?$").search
# Where most real values lie, to choose between readings of an ambiguous scale factor.
_TYPICAL_RANGES = {
    "degC": (-40, 125), "%": (0, 100), "hPa": (300, 30_000), "ppm": (300, 10_000),
    "V": (1, 1000), "A": (0, 500), "m/s": (0, 60), "deg": (-180, 360), "dB": (-30, 140),
}  # fmt: skip
_MIN_KELVIN = 60  # less than this is a difference of temperatures
_STATED = "the message states the unit"
_NAMED = "its name gives the unit"
_INHERITED = "its parent gives the unit"


class SourceUnit(NamedTuple):
    """How a device sends a field. Snapshots store these by position, so keep the order."""

    attribute: str
    unit: str | None  # that the device sends
    factor: float = 1.0  # from its name, its unit or its size
    choice: int = 0  # among the factors that the message states
    guessed: bool = False
    why: str = ""
    doubtful: bool = False  # another unit or scale is about as likely


class UnitMismatchError(Exception):
    """The value cannot be given in the attribute's unit."""


def dimension_of(attribute: Attribute) -> str | None:
    unit = parse_unit(attribute.unit or "")
    return unit.dimension if unit else None


def attribute_for_unit(attribute: Attribute, spelling: str, vocabulary: Vocabulary) -> Attribute:
    """The attribute, or its counterpart that has this unit: "power" in kWh is energy."""
    unit = parse_unit(spelling)
    if unit is None or isinstance(attribute, CustomAttribute):
        return attribute
    name = _BY_UNIT.get((attribute.name, unit.symbol)) or _BY_UNIT.get(
        (attribute.name, unit.dimension)
    )
    counterpart = vocabulary[name] if name else attribute
    return attribute if isinstance(counterpart, CustomAttribute) else counterpart


def declared_unit(
    field: FieldSchema, attribute: Attribute, vocabulary: Vocabulary
) -> SourceUnit | None:
    """The unit that the message gives, nearest first. Raises UnitMismatchError for a misfit."""
    dimension = dimension_of(attribute)
    if field.unit and field.unit == attribute.unit:
        return SourceUnit(attribute.name, field.unit, why=_STATED)
    if field.unit and field.unit.lower() not in ("metric", "imperial", "si", "us"):
        spelling = parse_unit_text(field.unit)
        if attribute.unit is None and (_COUNTS.fullmatch(field.unit) or not spelling):
            return SourceUnit(attribute.name, None)
        if spelling and (unit := parse_unit(spelling.unit)):
            return _fit(attribute, unit, spelling.factor, _STATED, vocabulary)
        if attribute.name == "voc":  # an index
            return SourceUnit("voc", None, why="the message states an index")
        raise UnitMismatchError(f"its unit {field.unit!r} is unknown")
    for name in field.names[:2]:
        named = parse_name(split_levels(name)[1], dimension)
        if named.unit is None and attribute.name in _SECOND_DIMENSIONS:
            named = parse_name(name, _SECOND_DIMENSIONS[attribute.name])
        if named.unit and _has_capital_prefix(name) and not attribute.name.startswith("battery"):
            raise UnitMismatchError("the unit in its name may be milli or mega")
        if named.unit:
            return _fit(attribute, named.unit, named.factor, _NAMED, vocabulary)
    for parent in reversed(field.parents):
        named = parse_name(parent, dimension)
        if named.unit and len(named.unit.symbol) > 1 and _suits(attribute, named.unit):
            return SourceUnit(attribute.name, named.unit.symbol, why=_INHERITED)
    said = " ".join((*field.parents, field.name, attribute.name)).lower()
    for stem, text in field.hints:
        spelling = parse_unit_text(text)
        unit = parse_unit(spelling.unit) if spelling else None
        if spelling and unit and _suits(attribute, unit):
            is_for_all = not stem and (
                unit.dimension != "fraction" or unit.symbol == attribute.unit
            )
            if is_for_all or (stem and stem[:4] in said) or dimension in ("temperature", "speed"):
                return SourceUnit(attribute.name, unit.symbol, spelling.factor, why=_STATED)
    return None


def choose_factor(
    field: FieldSchema, measure: SourceUnit, attribute: Attribute, value: float
) -> SourceUnit:
    """Of the ways to read a stated scale factor, the first that gives a usual value."""
    if measure.unit == "K" and not field.scale and 0 < abs(value) * measure.factor < _MIN_KELVIN:
        raise UnitMismatchError("in kelvin, so small a value is a difference of temperatures")
    if field.scale is None or len(factors := field.scale.factors) < 2:
        return measure
    if field.scale.may_not_apply(value):
        return measure._replace(choice=len(factors) - 1)
    low, high = _TYPICAL_RANGES.get(attribute.unit or "", (attribute.minimum, attribute.maximum))
    _, convert = conversion(measure.unit, attribute)
    usual = (
        choice
        for choice, factor in enumerate(factors)
        if low <= convert(value * factor * measure.factor) <= high
    )
    is_guess = measure.guessed or factors[-1] != 1 or field.scale.is_shared
    return measure._replace(choice=next(usual, 0), guessed=is_guess)


def conversion(
    unit: str | None, attribute: Attribute, scale: float = 1.0
) -> tuple[str | None, Callable[[float], float]]:
    """The reading's unit, and how to get there. One that cannot be converted is kept."""
    try:
        if unit and attribute.unit:
            return attribute.unit, converter(unit, attribute.unit, scale)
    except ValueError:
        pass
    return unit, converter("", "", scale)


def _suits(attribute: Attribute, unit: Unit) -> bool:
    if attribute.unit == "%" and unit.symbol in _TRACE_GAS_UNITS:
        return False
    if attribute.unit == "m/s" and unit.symbol in _RAIN_RATES:
        return False
    if attribute.unit == "mm/h" and unit.symbol not in (*_RAIN_RATES, "mm/s"):
        return False
    return unit.dimension == dimension_of(attribute)


def _fit(
    attribute: Attribute, unit: Unit, factor: float, why: str, vocabulary: Vocabulary
) -> SourceUnit:
    """Accept a declared unit for the attribute, or raise UnitMismatchError."""
    attribute = attribute_for_unit(attribute, unit.symbol, vocabulary)
    if _suits(attribute, unit) or KEPT_DIMENSIONS.get(attribute.name) == unit.dimension:
        return SourceUnit(attribute.name, unit.symbol, factor, why=why)
    if (attribute.name, unit.symbol) == ("power_factor", "%"):
        return SourceUnit(attribute.name, None, factor * 0.01, why=why)
    if meant := _LOOSE_SPELLINGS.get((attribute.unit or "", unit.symbol)):
        return SourceUnit(attribute.name, meant, factor, guessed=unit.symbol == "deg", why=why)
    raise UnitMismatchError(f"{unit.symbol} is no unit of {attribute.name}")
