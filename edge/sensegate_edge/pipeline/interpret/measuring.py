"""Chooses a point's unit and scale, once its attribute is known. A unit can veto the attribute."""

import re
from collections.abc import Callable
from typing import NamedTuple

from sensegate_edge.pipeline.interpret.conventions import USUAL, Setting, guess_unit
from sensegate_edge.pipeline.interpret.names import read_name, split_levels
from sensegate_edge.pipeline.interpret.points import Point
from sensegate_edge.pipeline.interpret.stated import spelled
from sensegate_models.attributes.units import Unit, converter, parse_unit
from sensegate_models.attributes.vocabulary import Attribute, Vocabulary

# A name often leaves open which of two it is, and the unit tells.
_BY_DIMENSION = {
    ("battery_level", "voltage"): "battery_voltage",
    ("battery_voltage", "fraction"): "battery_level",
    ("power", "energy"): "energy",
    ("energy", "power"): "power",
    ("energy", "volume"): "volume",
    ("volume", "energy"): "energy",
    ("current", "power"): "power",
}
_KEEPS_ITS_UNIT = {("voc", "density"), ("rssi", "fraction")}
_LOOSELY = {
    ("degC", "deg"): "degC", ("dBm", "dB"): "dBm", ("dB", "dBm"): "dB", ("m/s", "ms"): "m/s",
}  # fmt: skip
_COUNTS = re.compile(r"count|p(eople|ersons?|ersonen|ax)|bool(ean)?|#|pcs|state|on/off|/", re.I)
_TRACES = ("ppm", "ppb")
_RAIN_RATES = ("mm/h", "in/h", "mm/min", "mm/s")
_COLDEST_KELVIN = 60  # less than this is a difference of temperatures


class Measure(NamedTuple):
    attribute: str
    unit: str | None  # that the device sends
    factor: float = 1.0  # from its name, its unit or its size
    choice: int = 0  # among the factors that the message states
    guessed: bool = False
    why: str = ""


class MisfitError(Exception):
    """The value cannot be given in the attribute's unit."""


def dimension_of(attribute: Attribute) -> str | None:
    unit = parse_unit(attribute.unit or "")
    return unit.dimension if unit else None


def told_apart(attribute: str, spelling: str) -> str:
    unit = parse_unit(spelling)
    return _BY_DIMENSION.get((attribute, unit.dimension), attribute) if unit else attribute


def stated_measure(point: Point, attribute: Attribute, vocabulary: Vocabulary) -> Measure | None:
    """The unit that the message gives, nearest first. Raises MisfitError if it does not fit."""
    dimension = dimension_of(attribute)
    if point.unit and point.unit == attribute.unit:
        return Measure(attribute.name, point.unit, why="the message states the unit")
    if point.unit and point.unit.lower() not in ("metric", "imperial", "si", "us"):
        spelling = spelled(point.unit)
        if attribute.unit is None and (_COUNTS.fullmatch(point.unit) or not spelling):
            return Measure(attribute.name, None)
        if spelling and (unit := parse_unit(spelling.unit)):
            return _fit(attribute, unit, spelling.factor, "the message states the unit", vocabulary)
        if attribute.name == "voc":  # an index
            return Measure("voc", None, why="the message states an index")
        raise MisfitError(f"its unit {point.unit!r} is unknown")
    for name in point.names[:2]:
        named = read_name(split_levels(name)[1], dimension)
        if named.unit is None and attribute.name == "battery_level":
            named = read_name(name, "voltage")
        if named.unit:
            return _fit(attribute, named.unit, named.factor, "its name gives the unit", vocabulary)
    for parent in reversed(point.parents):
        named = read_name(parent, dimension)
        if named.unit and len(named.unit.symbol) > 1 and _suits(attribute, named.unit):
            return Measure(attribute.name, named.unit.symbol, why="its parent gives the unit")
    said = " ".join((*point.parents, point.name, attribute.name)).lower()
    for stem, text in point.hints:
        spelling = spelled(text)
        unit = parse_unit(spelling.unit) if spelling else None
        if spelling and unit and _suits(attribute, unit):
            is_for_all = not stem and (
                unit.dimension != "fraction" or unit.symbol == attribute.unit
            )
            if is_for_all or (stem and stem[:4] in said) or dimension in ("temperature", "speed"):
                why = "the message states the unit"
                return Measure(attribute.name, unit.symbol, spelling.factor, why=why)
    return None


def guessed_measure(point: Point, attribute: Attribute, value: float, setting: Setting) -> Measure:
    """Raises MisfitError if no convention fits the value."""
    factor = read_name(point.name, None).factor
    if point.scale or factor != 1:  # it is scaled already, so only the unit is open
        value = float(value * factor * (point.scale.likeliest(value) if point.scale else 1))
    name, canonical = attribute.name, attribute.unit
    if name == "battery_level" and 1500 <= value <= 15_000:
        name, canonical = "battery_voltage", "V"
    guess = guess_unit(name, canonical, value, setting)
    if guess is None:
        raise MisfitError(f"no unit is stated, and {value:g} suggests none")
    unit, scale = guess
    is_plain = (unit, scale) == (canonical, 1)
    why = "the usual unit is assumed" if is_plain else "the unit is guessed from the values"
    return Measure(name, unit, factor * scale, 0, unit is not None, why if canonical else "")


def choose_factor(point: Point, measure: Measure, attribute: Attribute, value: float) -> Measure:
    """Of the ways to read a stated scale factor, the first that gives a usual value."""
    if (
        measure.unit == "K"
        and not point.scale
        and 0 < abs(value) * measure.factor < _COLDEST_KELVIN
    ):
        raise MisfitError("in kelvin, so small a value is a difference of temperatures")
    if point.scale is None or len(factors := point.scale.factors) < 2:
        return measure
    if point.scale.is_moot(value):
        return measure._replace(choice=len(factors) - 1)
    low, high = USUAL.get(attribute.unit or "", (attribute.minimum, attribute.maximum))
    _, convert = conversion(measure.unit, attribute)
    usual = (
        choice
        for choice, factor in enumerate(factors)
        if low <= convert(value * factor * measure.factor) <= high
    )
    is_guess = measure.guessed or factors[-1] != 1 or point.scale.is_shared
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
    if attribute.unit == "%" and unit.symbol in _TRACES:
        return False
    return unit.dimension == dimension_of(attribute) and unit.symbol not in (
        _RAIN_RATES if attribute.name == "wind_speed" else ()
    )


def _fit(
    attribute: Attribute, unit: Unit, factor: float, why: str, vocabulary: Vocabulary
) -> Measure:
    attribute = vocabulary[told_apart(attribute.name, unit.symbol)]
    if _suits(attribute, unit) or (attribute.name, unit.dimension) in _KEEPS_ITS_UNIT:
        return Measure(attribute.name, unit.symbol, factor, why=why)
    if meant := _LOOSELY.get((attribute.unit or "", unit.symbol)):
        return Measure(attribute.name, meant, factor, guessed=unit.symbol == "deg", why=why)
    raise MisfitError(f"{unit.symbol} is no unit of {attribute.name}")
