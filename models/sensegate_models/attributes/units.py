"""Units of measurement: reading their many spellings, and converting between them."""

import re
import unicodedata
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from sensegate_models.attributes.unit_tables import CODES, OFFSETS, UNITS, WORDS

_MAX_SPELLING_LENGTH = 100
# As in obix:units/celsius, unit:DEG_C, unitEnumSet.degF and
# http://qudt.org/vocab/unit/DEG_C.
_NAMESPACE = re.compile(
    r"^(https?://.*[/#]|\w+:(units?/)?|unit(s|EnumSet)?[._](?=\w))", re.IGNORECASE
)
_WORD = re.compile(r"[^\W\d_]+")
_PUNCTUATION = re.compile(r"[\s_\-.·*^()\[\]{}]")
_MILLI_OR_MEGA = re.compile(r"m(W[ .·*-]?h|W|Pa|J|V|VA|var|Ah|A|Hz|l|m|cal)(/.+)?", re.IGNORECASE)
_INVERSE = re.compile(r"[ ._·]([a-zA-Z]+)\^?[-−](?:1|([23]))$")  # m s-1, W.m-2


class Unit(NamedTuple):
    """A unit of measurement."""

    symbol: str  # the canonical spelling
    dimension: str
    # A value times the factor, plus the offset, is in the dimension's base unit.
    factor: float = 1.0
    offset: float = 0.0


def parse_unit(text: str) -> Unit | None:
    """The unit that the text spells: a symbol, a name, or a SenML, UN/CEFACT or BACnet term."""
    return _parse(text.strip()) if len(text) <= _MAX_SPELLING_LENGTH else None


def converter(from_unit: str, to_unit: str, scale: float = 1.0) -> Callable[[float], float]:
    """A function that multiplies by `scale` and converts. Raises ValueError if it cannot."""
    factor, offset = scale, 0.0
    if from_unit != to_unit:
        source, target = _known(from_unit), _known(to_unit)
        if source.dimension != target.dimension:
            raise ValueError(
                f"{from_unit} measures {source.dimension} and {to_unit} measures "
                f"{target.dimension}, so one cannot be converted to the other"
            )
        factor *= source.factor / target.factor
        offset = (source.offset - target.offset) / target.factor
    # Rounding removes floating-point error, as in 21.500000000000004.
    if offset:
        return lambda value: round(value * factor + offset, 10) + 0.0
    if factor == 1:
        return lambda value: value
    return lambda value: float(f"{value * factor:.14g}")


def _known(text: str) -> Unit:
    unit = parse_unit(text)
    if unit is None:
        raise ValueError(f"{text!r} is not a known unit. Spell it like degF, kPa, Wh or km/h")
    return unit


@lru_cache(maxsize=2048)
def _parse(text: str) -> Unit | None:
    text = _NAMESPACE.sub("", text)
    bare = text.strip("[]() ")
    if unit := _EXACT.get(text) or _EXACT.get(bare):
        return unit
    folded = _fold(text)
    # Only letter case tells milli from mega, so an unknown unit is better than the other one.
    # Text in lower case says nothing of its prefix, and nor does MM.
    if _MILLI_OR_MEGA.fullmatch(bare) and not (bare.islower() or bare.startswith("MM")):
        return _BY_PREFIX.get((bare[0], folded))
    return _FOLDED.get(folded)


def _fold(text: str) -> str:
    """One key for "Degrees Celsius", "degrees-celsius" and "degreesCelsius"."""
    text = unicodedata.normalize("NFKD", text.replace("º", "°").replace("˚", "°"))
    text = "".join(letter for letter in text if not unicodedata.combining(letter))
    text = _INVERSE.sub(r"/\1\2", text.replace("μ", "u"))
    text = re.sub(r"(?:(?<=[a-z]{3})|(?<=Per)|(?<=Of))(?=[A-Z][a-z])", " ", text).lower()
    return _PUNCTUATION.sub("", _WORD.sub(lambda word: _fold_word(word[0]), text))


def _fold_word(word: str) -> str:
    singular = word[:-1] if len(word) > 4 and word.endswith("s") else word
    return WORDS.get(word) or WORDS.get(singular) or singular


def _index() -> tuple[dict[str, Unit], dict[str, Unit]]:
    exact: dict[str, Unit] = {}
    folded: dict[str, Unit] = {}
    for dimension, units in UNITS.items():
        for spellings, factor in units.items():
            symbol, *others = spellings.split()
            unit = exact[symbol] = Unit(symbol, dimension, factor, OFFSETS.get(symbol, 0.0))
            for spelling in (symbol, *others):
                exact.setdefault(spelling, unit)
                folded.setdefault(_fold(spelling), unit)
    return {code: exact[symbol] for code, symbol in CODES.items()} | exact, folded


_EXACT, _FOLDED = _index()
_BY_PREFIX = {(spelling[0], _fold(spelling)): unit for spelling, unit in _EXACT.items()}
