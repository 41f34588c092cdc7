"""Finds the fields that repeat or qualify another, so that one measurement gives one reading.

They are a value's raw form, its display text, its uncertainty and its limits. Each is given a role
in the tree, which makes it `other`. Display text can also give the value its unit.
"""

import re
from collections.abc import Iterable

from sensegate_edge.core.readings import Value
from sensegate_edge.pipeline.interpret import key_patterns, keywords
from sensegate_edge.pipeline.interpret.tree import Node, ValueReader
from sensegate_edge.pipeline.interpret.value_types import FLAG, TEXT, as_number
from sensegate_models.attributes.units import parse_unit
from sensegate_models.attributes.vocabulary import OTHER

DESCRIPTION_ROLE = (OTHER, "it describes another field")
_REPEAT_ROLE = (OTHER, "another field gives the same measurement")
_HALF_ROLE = (OTHER, "it is one half of a 64-bit integer")

_REPEATS = "raw|str|string|text|txt|formatted|display"
_split_companion = re.compile(
    rf"(.+?)(?:({_REPEATS})|uncertainty|unc|err|error|sigma|sd|std|stddev|stdev|variance|accuracy|"
    r"precision|tolerance|confidence|resolution)"
).fullmatch
_UNIT_SYSTEMS = (("imperial", "metric"), ("usvalue", "sivalue"))
# Two sensors seldom differ fourfold in these, so a second number that small is an uncertainty.
_is_steady = re.compile("temp|humid|pressure|co2|dew|oxygen").search
_EXTREMES = frozenset(("min", "max", "minimum", "maximum", "minvalue", "maxvalue"))
_MEANS = frozenset(("avg", "mean", "average", "avgvalue", "meanvalue", "averagevalue"))
_PREFIX_FACTORS = (1.0, 1e-3, 1e3, 1e-6)  # as between 1234 and "1.2 kW"
_DECIMALS = re.compile(r"[.,](\d+)")


def mark_by_key(node: Node, reader: ValueReader) -> None:
    """Mark members such as `temp_raw` beside `temp`, and `imperial` beside `metric`."""
    singles = node.singles()
    for tag, child in singles.items():
        if not child.is_numeric or not (match := _split_companion(tag)):
            continue
        value = singles.get(match[1])
        if value and value.is_numeric and not key_patterns.is_value(value.tag):
            child.role = _REPEAT_ROLE if match[2] else DESCRIPTION_ROLE
            if child.kind[1:] and reader.compare(value, child, _factor_between) == 1:
                value.unit = value.unit or child.kind[1:]
    if singles.keys() == {"low", "high", "unsigned"}:
        singles["low"].role = singles["high"].role = _HALF_ROLE
    for imperial, metric in _UNIT_SYSTEMS:
        if imperial in singles and metric in singles and singles[imperial].kind != FLAG:
            singles[imperial].role = _REPEAT_ROLE
    _mark_uncertainties(node, reader)


def choose_form(
    value: Node, members: Iterable[Node], unit: str | None, reader: ValueReader
) -> tuple[Node, str | None, float | None]:
    """Of a value and its other forms, the one to read. The others are marked.

    Also gives its unit, and a factor if display text shows which one the value needs.
    """
    forms = [one for one in members if one is not value and one.is_numeric and _is_form(one)]
    shown = next((one for one in forms if one.kind[1:]), None)
    chosen, factor = value, None
    if shown and value.is_numeric and not value.kind[1:]:
        declared = parse_unit(unit or "")
        is_converted = declared and declared != parse_unit(shown.kind[1:])
        if key_patterns.is_raw(value.tag) or not is_converted:
            # The number is more exact than the text, but may be scaled in some unknown way.
            found = reader.compare(value, shown, _factor_between)
            chosen, factor = (value, found) if isinstance(found, float) else (shown, 1.0)
            unit = shown.kind[1:]
    for one in (value, *forms):
        if one is not chosen:
            one.role = _REPEAT_ROLE
    return chosen, unit, factor


def mark_qualifiers(node: Node, value: Node, reader: ValueReader) -> None:
    """Mark the limits, uncertainties and codes in the object of a value."""
    singles = node.singles()
    for tag, child in singles.items():
        if child is value or child.role:
            continue
        if tag in keywords.DESCRIPTIONS or tag.endswith("description"):
            for inner in child.children():
                if inner.is_numeric and key_patterns.is_qualifier(inner.key):
                    inner.role = DESCRIPTION_ROLE
        elif tag in _EXTREMES and child.is_leaf:
            # Measured extremes come with a mean, or have decimals. Limits are round.
            is_range = value.tag in ("val", "presentvalue", "text")
            if is_range or (_MEANS.isdisjoint(singles) and not reader.holds(child, _has_fraction)):
                child.role = DESCRIPTION_ROLE
        elif (child.is_leaf and tag in keywords.REMARKS) or (
            child.kind != TEXT and key_patterns.is_qualifier(child.key)
        ):
            child.role = DESCRIPTION_ROLE


def _mark_uncertainties(node: Node, reader: ValueReader) -> None:
    """As in {"co2": [640, 69], "humidity": [41, 3.9]}."""
    pairs = [
        group
        for group in node.members.values()
        if len(group) == 2 and group[0].is_numeric and group[1].is_numeric
    ]
    steady = [pair for pair in pairs if _is_steady(pair[0].tag)]
    small = sum(bool(reader.compare(one, other, _could_be_uncertainty)) for one, other in steady)
    if small >= 2 and 2 * small > len(steady):
        for value, uncertainty in pairs:
            value.position, uncertainty.role = None, DESCRIPTION_ROLE


def _could_be_uncertainty(value: Value, other: Value) -> bool:
    return 0 < 4 * (as_number(other) or 0) < abs(as_number(value) or 0)


def _is_form(leaf: Node) -> bool:
    tag = leaf.tag
    if tag in ("state", "data"):  # without a unit, these are often codes
        return bool(leaf.kind[1:])
    is_typed = key_patterns.is_value(tag) and not key_patterns.unit_of_value(tag)
    return bool(is_typed or key_patterns.is_raw(tag) or key_patterns.is_display(tag))


def _has_fraction(value: Value) -> bool:
    return bool((as_number(value) or 0) % 0.5)


def _factor_between(value: Value, text: Value) -> float | None:
    """The factor by which a value rounds to its display text. Zero shows none."""
    number, shown = as_number(value), as_number(text)
    if not number or not shown:
        return None
    decimals = _DECIMALS.search(str(text))
    rounding = 0.51 * 10.0 ** -(len(decimals[1]) if decimals else 0)
    return next((one for one in _PREFIX_FACTORS if abs(number * one - shown) <= rounding), None)
