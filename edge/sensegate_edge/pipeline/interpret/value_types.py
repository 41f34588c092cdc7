"""Tells the type of each value, and parses the numbers, states and bearings that come as text.

The types are part of a message's cache key, so `kinds_of` runs for every message.
"""

import html
import re
from functools import lru_cache
from typing import Any, NamedTuple

from sensegate_edge.core.readings import Value
from sensegate_edge.formats.numbers import DecimalMark, possible_numbers
from sensegate_models.attributes.sentinels import (
    COUNTER_SENTINELS,
    SENTINELS,
    TEMPERATURE_SENTINELS,
)
from sensegate_models.attributes.units import parse_unit
from sensegate_models.attributes.vocabulary import Attribute

# A numeral is a number sent as text. If it has a unit, as "25 C" does, its type is "dC".
NUMBER, NUMERAL, TEXT, FLAG, NULL = "n", "d", "t", "f", "-"
_KINDS = {float: NUMBER, int: NUMBER, type(None): NULL, str: ""}  # a text must be read

_is_plain = re.compile(r"[-+]?\d{1,18}(\.\d{1,20})?([eE][-+]?\d\d?)?", re.ASCII).fullmatch
# Also "1.234,5 kWh", "1 234 W", "3.1V(low)", a meter's "(0012.3*kWh)" and Haystack's "n:72 °F".
_split_quantity = re.compile(
    r"(?:n:|\(|\s+)?(?P<sign>[-+−–] ?)?"
    r"(?P<digits>\d{1,3}(?:[ '’\u00a0\u202f]\d{3})+(?!\d)[\d.,]{0,12}+|\.?\d[\d.,]{0,24}+)"
    r"(?P<exponent>[eE][-+]?\d\d?(?=\s))?[\s*]*+"
    r"(?P<unit>[^\d\s:+(),-][^()]{0,23})?(?:\((?P<remark>.{0,20}))?\)?"
).fullmatch
# What becomes of a degree sign in the wrong encoding.
_BROKEN_DEGREE = re.compile(r"(?:Â°|(?<![^\d\s])(?:[?\ufffd]{1,2}|ï¿½))(?=[CF]$)")
_KELVINS = range(200, 400)  # "293 k" may be a temperature, and not 293,000
_MAX_QUANTITY_LENGTH = 96

_ERROR_CODES = TEMPERATURE_SENTINELS | {-(2**31)}
_ON = (
    "true on yes y active detected open opened occupied motion presence present movement wet leak "
    "leaking leakage flood alarm an ein ja offen belegt oui ouvert occupe si abierto ocupado "
    "trigger triggered motiondetected leakdetected besetzt"
)
_OFF = (
    "false off no n inactive clear closed close unoccupied vacant free nomotion absent notpresent "
    "notoccupied notdetected idle dry noleak normal ok aus nein zu geschlossen frei non ferme "
    "fermé libre cerrado"
)
_STATES = dict.fromkeys(_ON.split(), True) | dict.fromkeys(_OFF.split(), False)
_COMPASS = "N NNE NE ENE E ESE SE SSE S SSW SW WSW W WNW NW NNW"
_BEARINGS = {point: 22.5 * step for step, point in enumerate(_COMPASS.split())}


def kinds_of(values: list[Value]) -> tuple[str, ...]:
    """The type of each value: NUMBER, NUMERAL, TEXT, FLAG or NULL."""
    return tuple([_KINDS.get(type(value), FLAG) or _kind_of_text(value) for value in values])


def is_numeric(kind: str) -> bool:
    return kind[0] in (NUMBER, NUMERAL)


def as_number(value: Value) -> float | None:
    """The number that a value is or spells, without any unit, or else None."""
    if not isinstance(value, str):
        return None if isinstance(value, bool) else value
    if plain := _is_plain(value):
        return float(value) if plain.lastindex else int(value)  # by its fraction or exponent
    quantity = split_quantity(value)
    return quantity and quantity.number()


class Quantity(NamedTuple):
    """A number and its unit, as a text spells them."""

    numbers: dict[DecimalMark, float]  # under each decimal mark that fits
    unit: str
    has_comma: bool

    @property
    def is_ambiguous(self) -> bool:
        """Whether it is like 1,234 and 1.234, whose mark may also separate thousands."""
        return len(set(self.numbers.values())) > 1

    def number(self) -> float | None:
        """An ambiguous point is a decimal point. With an ambiguous comma there is no number."""
        if self.is_ambiguous:
            return None if self.has_comma else self.numbers["."]
        return next(iter(self.numbers.values()))


def split_quantity(text: str) -> Quantity | None:
    """None unless the text is a number, with a known unit or none."""
    return _parse_quantity(text) if len(text) <= _MAX_QUANTITY_LENGTH else None


@lru_cache(maxsize=256)  # a message's text is read for its type, and again for its value
def _parse_quantity(text: str) -> Quantity | None:
    match = _split_quantity(repair_text(text))
    if not match:
        return None
    digits, unit = match["digits"], (match["unit"] or "").rstrip(" ~")
    sign = "-" if (match["sign"] or "+")[0] != "+" else ""
    numbers = possible_numbers(sign + digits + (match["exponent"] or ""))
    if unit == "k":
        if any(int(number) in _KELVINS for number in numbers.values()):
            return None
        numbers, unit = {mark: round(1000 * one, 6) for mark, one in numbers.items()}, ""
    elif not unit and " " in digits and digits[-4] == " ":
        return None  # "120 240" may be two numbers
    elif not unit and parse_unit(remark := (match["remark"] or "").rstrip(")")):
        unit = remark
    is_known = numbers and (not unit or parse_unit(unit))
    return Quantity(numbers, unit, "," in digits) if is_known else None


def repair_text(text: str) -> str:
    """Text without HTML entities, and with a damaged degree sign restored."""
    if "&" in text:
        text = html.unescape(text)
    return _BROKEN_DEGREE.sub("°", text) if "?" in text or not text.isascii() else text


def is_informative(value: Value) -> bool:
    """Whether a number says anything of its unit. Zero does not, nor does an error code."""
    number = as_number(value)
    return bool(number) and number not in _ERROR_CODES


def error_codes(attribute: Attribute, scale: float) -> frozenset[float]:
    """The numbers that stand for no reading. In tenths of a degree, -127 is a reading."""
    codes = COUNTER_SENTINELS if attribute.kind == "meter" else SENTINELS
    if attribute.unit == "degC" and scale == 1:
        codes = TEMPERATURE_SENTINELS
    return codes | {-(2**31)}


def as_state(value: Value) -> Value:
    """True or false for words such as "open" and "vacant". Others stay as they are."""
    letters = "".join(str(value).split()).replace("_", "").replace("-", "")
    return _STATES.get(letters.lower(), value)


def as_bearing(value: Value) -> Value:
    """Degrees for a point of the compass. Other text stays as it is."""
    return _BEARINGS.get(str(value).strip().upper(), value)


def _kind_of_text(text: Any) -> str:
    if text[:2].isalpha():  # most text is an identifier or a time
        return TEXT
    if _is_plain(text):
        return NUMERAL
    quantity = split_quantity(text) if text[4:5] != "-" else None
    return TEXT if quantity is None or quantity.number() is None else NUMERAL + quantity.unit
