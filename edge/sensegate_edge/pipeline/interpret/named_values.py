"""Finds what names a value when its own key does not.

That is a sibling in an object such as {"type": "temp", "value": 21, "unit": "C"}.
"""

import re
from typing import NamedTuple

from sensegate_edge.core.readings import Value
from sensegate_edge.pipeline.interpret import key_patterns, keywords
from sensegate_edge.pipeline.interpret.companions import choose_form, mark_qualifiers
from sensegate_edge.pipeline.interpret.declared_units import DeclaredUnits, Scale, parse_unit_text
from sensegate_edge.pipeline.interpret.device_and_time import looks_like_id, looks_like_time
from sensegate_edge.pipeline.interpret.topic_names import is_quantity
from sensegate_edge.pipeline.interpret.tree import TEXT_KEYS, Node, ValueReader, normalise_key
from sensegate_edge.pipeline.interpret.value_types import TEXT
from sensegate_models.attributes.obis import obis_concept
from sensegate_models.attributes.units import parse_unit
from sensegate_models.attributes.words import MAX_NAME_LENGTH

TARGETS = keywords.unordered("target setpoint targetvalue soll sollwert consigne")
_MAX_NAMES = 4
_IDENTIFIERS = frozenset(("id", "sensorid", "sensor", "nodeid", "href", "address"))
_NOT_READINGS = keywords.REMARKS.union(
    keywords.TIMES, keywords.MAYBE_TIMES, keywords.UNITS, keywords.NAMES, keywords.LABELS,
    keywords.STEPS, keywords.DEVICES, keywords.NEAR_DEVICES,
)  # fmt: skip


_NOT_NAMES = _NOT_READINGS | {"text", "accessmode", "access", "mode"}
_NOT_VALUES = TARGETS | keywords.REMARKS
_VALUE_RANKS = {tag: rank for rank, tag in enumerate((*keywords.VALUES, *keywords.SERIES))}
_PRESENT = keywords.ordered("current now actual instant")
_BESIDE_PRESENT = keywords.STATISTICS | TARGETS | {"peak"}
_is_type = re.compile(r"\w*type|quantity|measurand|parameter|metric").fullmatch
# Under these, "current" means now. Under a battery or a motor it is in amperes.
_has_no_current = re.compile("temp|humid|press|co2|voc|level|speed|flow|position|power$").search
# Objects that say what the value beside them is.
_DESCRIPTORS = keywords.DESCRIPTIONS | keywords.unordered(
    "variable parameter metric measurand quantity statedescription definition"
)


class NamedValue(NamedTuple):
    """What an object says about the one value that it holds, if it holds one."""

    value: str | None  # the tag of the member that holds the value
    names: tuple[str, ...]
    unit: str | None
    taken: set[int]  # the indexes of the values that name it
    is_alone: bool  # nothing else in the object is a reading
    only_number: Node | None
    scale: Scale | None = None  # that its display text shows, whatever else is declared


def find_named_value(
    node: Node, declared: DeclaredUnits, reader: ValueReader, is_top: bool
) -> NamedValue:
    """Find an object's value and the texts that name it. `is_top` is true at the root."""
    members = {group[0].tag: group[0] for group in node.members.values()}
    numbers = [
        child
        for tag, child in members.items()
        if child.is_numeric and tag not in _NOT_READINGS and child not in declared.scale_fields
    ]
    only_number = numbers[0] if len(numbers) == 1 else None
    readings = [child for child in numbers if not key_patterns.is_qualifier(child.key)]
    held = _find_value(node, members, readings, declared, reader)
    is_typed = any(map(_is_type, members))
    has_statistics = bool(numbers) and 2 * sum(
        child.tag in keywords.STATISTICS or (is_typed and bool(key_patterns.is_phase(child.tag)))
        for child in numbers
    ) > len(numbers)
    if held is None and not has_statistics:
        return NamedValue(None, (), declared.unit, set(), False, only_number)
    described, unit, factor = node.singles(), declared.unit, None
    for tag in sorted(_DESCRIPTORS.intersection(described)):
        if not members[tag].is_leaf and members[tag] is not held:
            described = members[tag].singles() | described
            unit = unit or DeclaredUnits(members[tag], reader).unit
    if held:
        unit = key_patterns.unit_of_value(held.tag) or unit
        if held.is_leaf:
            held, unit, factor = choose_form(held, node.singles().values(), unit, reader)
        mark_qualifiers(node, held, reader)
    value = held.tag if held else None
    names, taken = _read_names(_name_tags(node, described, value), described, reader, is_top)
    if not unit and (spelled := [text for text in names[1:] if _is_surely_unit(text)]):
        unit = spelled[0]  # as in {"name": "Flow", "value": 12, "description": "l/min"}
        names.remove(unit)
    if unit and (spelling := parse_unit_text(unit)) and spelling.quantity:
        names.insert(0, spelling.quantity)
    is_alone = all(child is held or child.role for child in numbers)
    scale = Scale((factor,)) if factor else None
    return NamedValue(value, tuple(names[:_MAX_NAMES]), unit, taken, is_alone, only_number, scale)


def _name_tags(node: Node, described: dict[str, Node], value: str | None) -> list[str]:
    """The tags of the members that may name the value, best first."""
    tags = [tag for tag in keywords.NAMES if tag in described]
    compounds = [tag for tag in described if tag not in tags and key_patterns.is_name(tag)]
    tags = sorted(tags + compounds, key=_IDENTIFIERS.__contains__)
    if "datastream" in described:
        tags.append("datastream")
    tags = [tag for tag in tags if tag != value]
    if node.position is not None and all(tag in _IDENTIFIERS for tag in tags):
        # A key that is not known here, but is the only text that could name the value.
        unknown = [
            tag
            for tag, child in node.singles().items()
            if child.kind == TEXT and tag not in _NOT_NAMES and child.position is None
        ]
        if len(unknown) == 1 and value not in unknown:
            return unknown + tags
    return [*tags, "text"] if "text" in described and value not in (None, "text") else tags


def _read_names(
    tags: list[str], described: dict[str, Node], reader: ValueReader, is_top: bool
) -> tuple[list[str], set[int]]:
    """The names under those tags, and the indexes of the values that are nothing but names."""
    names: list[str] = []
    taken = set()
    for tag in tags:
        leaf = described[tag].inner(keywords.SPELLINGS)
        # An identifier is the device's, unless nothing else could name the value.
        if leaf is None or (tag in _IDENTIFIERS and names and tag != "sensor"):
            continue
        text = "" if reader.holds(leaf, _is_time) else reader.text(leaf)
        if text and not _is_data_type(text) and not _is_identifier(text):
            if text not in names:
                names.append(text)
            if not (is_top and tag in _IDENTIFIERS and tag != "sensor"):
                taken.add(leaf.index)
    return names, taken


def _is_surely_unit(text: str) -> bool:
    """Not a word such as "Meter", or a letter that may stand for a type."""
    return not text.isalpha() and bool(parse_unit(text))


def _is_data_type(text: str) -> bool:
    tag = normalise_key(text.rpartition(":")[2])
    return not keywords.DATA_TYPES.isdisjoint((tag, tag.removesuffix("value")))


def _is_time(value: Value) -> bool:
    return bool(looks_like_time(str(value)))


def _is_identifier(text: str) -> bool:
    return bool(looks_like_id(text)) and not text.startswith("urn:") and not obis_concept(text)


def _find_value(
    node: Node,
    members: dict[str, Node],
    readings: list[Node],
    declared: DeclaredUnits,
    reader: ValueReader,
) -> Node | None:
    """The member that holds the value, if one does. `readings` are the numbers that could be."""
    name_tags = {
        tag
        for tag, child in members.items()
        if (tag in keywords.NAMES or key_patterns.is_name(tag)) and child.inner(keywords.SPELLINGS)
    }
    is_named = bool(name_tags)
    # Where nothing else could name it, a key such as `currentReading` has to.
    has_other_name = bool(node.key or name_tags - _IDENTIFIERS)
    present = [
        child
        for tag, child in members.items()
        if tag in _VALUE_RANKS or (has_other_name and key_patterns.is_value(tag))
    ]
    for child in sorted(present, key=_rank):
        tag = child.tag
        if not child.is_leaf and not _holds_bare_values(child):
            continue
        if tag == "text" and child.key not in TEXT_KEYS:
            continue
        if (
            tag == "v"
            and not (is_named or declared.unit)
            and any(m.members for m in members.values())
        ):
            continue  # a version
        is_sure = tag in keywords.SURE_VALUES or (is_named and key_patterns.is_value(tag))
        is_alone = all(number is child for number in readings)
        if is_sure or is_alone or (declared.unit and (is_named or tag == "v")):
            return child
    status = members.get("status")
    if is_named and status and status.is_numeric and reader.holds(status, _has_point):
        return status  # a whole number would be a code
    if readings:
        return _present_value(node, readings, declared)
    wrappers = [child for child in members.values() if _wraps_value(child)]
    if not is_named or len(wrappers) != 1 or _has_own_meaning(wrappers[0]):
        return None
    types = (reader.text(child) for tag, child in members.items() if _is_type(tag))
    return wrappers[0] if declared.unit or any(map(is_quantity, types)) else None


def _wraps_value(node: Node) -> bool:
    """Whether an object holds a value that has no name, itself or in nothing but containers."""
    return any(
        child.tag in keywords.VALUES or key_patterns.is_value(child.tag)
        if child.is_leaf
        else child.tag in keywords.CONTAINERS and _wraps_value(child)
        for child in (group[0] for group in node.members.values())
    )


def _has_own_meaning(node: Node) -> bool:
    key = node.key
    return node.tag not in keywords.CONTAINERS and (
        key_patterns.names_quantity(key)
        or key_patterns.is_qualifier(key)
        or node.tag in _NOT_VALUES
    )


def _is_short(value: Value) -> bool:
    return len(str(value)) <= len("ch12")


def _has_point(value: Value) -> bool:
    return "." in str(value)


def _rank(child: Node) -> tuple[bool, bool, bool, int]:
    """Numbers come before text, and the value itself before its display text or its raw form."""
    tag = child.tag
    is_display = tag not in _VALUE_RANKS and bool(key_patterns.is_display(tag))
    is_raw = bool(key_patterns.is_raw(tag))
    return child.kind == TEXT, is_raw, is_display, _VALUE_RANKS.get(tag, len(keywords.SURE_VALUES))


def _present_value(node: Node, readings: list[Node], declared: DeclaredUnits) -> Node | None:
    """The member `current` or `actual`, if only its statistics and its target are beside it."""
    others = [one for one in readings if one.tag not in _BESIDE_PRESENT]
    if len(others) != 1 or others[0].tag not in _PRESENT:
        return None
    unit = parse_unit(others[0].kind[1:] or declared.unit or "")
    is_amperes = unit.dimension == "current" if unit else not _has_no_current(node.tag)
    return None if others[0].tag == "current" and is_amperes else others[0]


def _holds_bare_values(node: Node) -> bool:
    """Whether its members need a name from outside, as {"ts": 1, "value": 2} does."""
    tags = {group[0].tag for group in node.members.values()}
    return "" in tags or not (
        tags.isdisjoint(keywords.VALUES) and tags.isdisjoint(keywords.STATISTICS)
    )


def label_of(
    node: Node,
    named_value: NamedValue,
    reader: ValueReader,
    list_length: int,
    is_distinct: bool,
    in_envelope: bool,
    is_root: bool,
) -> tuple[str, ...]:
    """What tells the object from others like it: its phase, tariff or name."""
    is_item = node.position is not None
    if in_envelope or not (is_item or is_root or named_value.value or "name" in node.members):
        return ()
    singles = {
        tag: child
        for tag, child in node.singles().items()
        if child.is_leaf and child.index not in named_value.taken
    }
    found = [
        singles[tag] for tag in keywords.LABELS if tag in singles and (is_item or named_value.value)
    ]
    # Beside a device's id, a channel is one of its sensors, unless it is the radio's.
    is_sensor = (
        is_root and is_distinct and ("model" in singles or keywords.RADIO.isdisjoint(singles))
    )
    if is_sensor and not found and (channel := singles.get("channel")):
        found = [channel] if reader.holds(channel, _is_short) else []
    if list_length > 1 and not is_distinct:
        found += [singles[tag] for tag in keywords.ITEM_NAMES if tag in singles and tag != "id"][:1]
    labels = [(leaf, str(reader.value(leaf) or "")[:MAX_NAME_LENGTH]) for leaf in found]
    return tuple(
        text if leaf.kind == TEXT or leaf.tag in ("channel", "ch") else f"{leaf.key} {text}"
        for leaf, text in labels
        if text and text != "0"
    )
