"""Recognises compound keys, such as `measurementValue`, `parameterName` and `upperThreshold`.

`keywords` lists whole keys. Vendors also join such words freely, which these patterns cover.
Functions that take a `tag` expect a normalised key.
"""

import re
from collections.abc import Iterable
from functools import lru_cache

from sensegate_edge.pipeline.interpret import keywords
from sensegate_edge.pipeline.interpret.tree import normalise_key
from sensegate_models.attributes.lexicon import terms
from sensegate_models.attributes.units import parse_unit
from sensegate_models.attributes.words import MAX_NAME_LENGTH, words

_SUBJECT = (
    "parameter|param|sensor|data|datapoint|dp|variable|var|point|item|channel|measurement|measure|"
    "meas|metric|property|prop|attribute|attr|register|reg|quantity|tag|object|series|feed|"
    "probe|field|observation|obs|sample|mess|element"
)
_PRESENT = (
    "current|curr|cur|actual|act|last|latest|present|measured|live|instant|instantaneous|new|"
    "scaled|converted|calculated|calibrated|process|eng|engineering|aktueller|numeric|number|num|"
    "real|float|double|integer|int|long|decimal|analog|localized"
)
_VALUE = "value|val|reading|wert"
_TEXT = "display|displayed|formatted|str|string|text|txt|pretty|human|fmt"
_MAX_UNIT_LENGTH = 20
QUANTITY_CONCEPTS = ("topic.", "foreign.")  # families in the lexicon

_split_value = re.compile(
    rf"(?:{_SUBJECT}|{_PRESENT}|{_TEXT}|raw){{0,2}}(?:{_VALUE})(?:as)?(?:{_PRESENT}|{_TEXT}|raw)?"
    rf"(.{{0,{_MAX_UNIT_LENGTH}}})"
).fullmatch
_is_other_value = re.compile(
    rf"(?:{_PRESENT})(?:measurement|observation|sample)|as(?:double|float|int)"
).fullmatch
is_raw = re.compile(rf"raw(?:{_VALUE}|data)?|\w*(?:{_VALUE})raw").fullmatch
is_display = re.compile(
    rf"(?:{_TEXT})(?:{_VALUE}|state|{_TEXT})?|(?:{_VALUE}|state)(?:as)?(?:{_TEXT})|state|data"
).fullmatch
is_phase = re.compile(r"l[123]n?|phase[_-]?[123abc]", re.IGNORECASE).fullmatch
is_name = re.compile(
    rf"(?:{_SUBJECT}|{_VALUE}|signal|input|display|short|long|full|nice|custom|user|localized){{1,2}}"
    r"(?:name|type|class|label|description|descr|desc|title|key|code|kind)"
    r"|(?:parameter|param|variable|datapoint|point|channel|measurement|metric|element|tag)id"
    r"|oid|par|fld|descr|feature|caption|attribute|capability|characteristic|phenomenon|pollutant|designation|"
    r"naam|omschrijving|nome|descrizione|namn|navn|nazev|nazwa"
).fullmatch
# As in "ReadingUnits" and "unitsAbbreviation": the rest of the key names no other field.
is_unit_stem = re.compile(
    rf"{_SUBJECT}|{_VALUE}|{_TEXT}|custom|physical|native|abbreviation|abbr|abbrev|label|short|"
    "shortname|description|desc|type|id|name|symbol|of(?:value|measures)|"
).fullmatch

# Words for a limit, an uncertainty or a code of a value.
_QUALIFIERS = keywords.unordered(
    "min max minimum maximum low high lo hi lolo hihi upper lower limit limits threshold thresh "
    "warn warning alarm alert critical crit fatal caution error err range default step stepping "
    "hyst hys hysteresis deadband nominal rated raw prec precision uncertainty unc sigma std sd "
    "stddev stdev deviation variance tolerance accuracy confidence id type code number index "
    "decimals places writable writeable recordable float operations"
)
_FILLERS = keywords.unordered(f"{_SUBJECT}|{_VALUE}|non|of|nr|standard|dev".replace("|", " "))
# Keys of objects that hold no measurements, by their last word or their first.
_LAST_OF_SETTINGS = keywords.unordered(
    "config configs configuration cfg settings thresholds limits calibration constraints commands "
    "defaults schedule schedules forecast forecasts prediction predictions prognose vorhersage "
    "tomorrow nameplate ratings precision accuracy uncertainty range almanac normals "
    "standards"
)
_FIRST_OF_SETTINGS = keywords.unordered("forecast predicted rated nominal next scheduled")
_SUMMARIES = keywords.unordered("minutely minutely15 hourly daily")
_PRESENT_WEATHER = keywords.unordered("current currently currentweather currentconditions")
_words = lru_cache(maxsize=256)(words)  # the items of a list repeat their keys


def names_quantity(name: str) -> bool:
    """Whether any word of a name says what is measured."""
    return any(term.concept.startswith(QUANTITY_CONCEPTS) for term in terms(name))


@lru_cache(maxsize=512)
def is_value(tag: str) -> bool:
    """Whether a key only says that it holds a value, and at most in which unit."""
    if match := _split_value(tag):
        return not match[1] or unit_of_value(tag) is not None
    return bool(_is_other_value(tag))


def unit_of_value(tag: str) -> str | None:
    """The unit in a key such as `ReadingCelsius`. A short suffix is ambiguous, and is ignored."""
    match = _split_value(tag)
    unit = parse_unit(match[1]) if match and len(match[1]) > 2 and match[1] != "min" else None
    return unit.symbol if unit else None


def is_qualifier(key: str) -> bool:
    """Whether a key, such as `minValue` or `measurementId`, can only be about another field."""
    rest = set(_words(key[-MAX_NAME_LENGTH:])) - _FILLERS
    return bool(rest) and rest <= _QUALIFIERS


def is_settings(key: str) -> bool:
    """Whether the key of an object says that it holds settings, limits or a forecast."""
    parts = [
        word for word in _words(key[-MAX_NAME_LENGTH:]) if word not in keywords.CONTAINERS
    ] or [""]
    return (
        normalise_key(key) in keywords.SETTINGS
        or parts[-1] in _LAST_OF_SETTINGS
        or parts[0] in _FIRST_OF_SETTINGS
    )


def is_forecast_beside(tag: str, siblings: Iterable[str]) -> bool:
    """Weather services send `hourly` and `daily` forecasts beside the `current` conditions."""
    return tag in _SUMMARIES and any(normalise_key(key) in _PRESENT_WEATHER for key in siblings)
