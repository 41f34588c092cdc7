"""Finds the flags by which a source says that its own values are bad, such as "quality": "BAD".

`find_quality_flags` picks the fields once for each schema, with a test for each. The tests run on
every message, and pass only what surely means a fault.
"""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from sensegate_edge.core.readings import Value
from sensegate_edge.pipeline.interpret import key_patterns, keywords
from sensegate_edge.pipeline.interpret.tree import Node
from sensegate_edge.pipeline.interpret.value_types import FLAG, TEXT, as_number

_MAX_FLAGS = 4  # for one value
_MAX_TEXT_LENGTH = 64
OPC_DA_GOOD = 192
_OPC_DA_BAD = range(0, 36, 4)  # bad, with each of its reasons
_OPC_UA_BAD = 0x8000_0000  # the highest bit of a status code
_BACNET_FAULT = 1  # the position of that bit among the status flags

_split_flag = re.compile(
    r"(.*?)(quality|qualitycode|validity|valid|good|statuscode|statusflags|status|reliability|"
    r"fault|^q)"
).fullmatch
_OWN_STEMS = frozenset(("", "is", "cur", "data", "sensor", "value", "measurement", "reading"))
_is_bad_word = re.compile(
    r"\W*(bad(?![a-z])|(?-i:Bad[A-Z])|invalid|(sensor\W?_?)?(fault|faulty|fail|failed|failure|error)\W*$"
    r"|stale|down$|disconnected|unreliable)",
    re.IGNORECASE,
).match
# As in "air quality", the quality of these is a measurement, and no flag on the sensor.
_is_rated = re.compile("air|co2|voc|pm[12]|aq|radon|signal|rssi|link|wifi|sleep|water|ph$").search
_is_coordinate = re.compile("lat|lon|lng|alt|speed|course").match
_NO_FAULT = re.compile(r"no[\W_]?fault|reliable$|none$|ok$|$", re.IGNORECASE)


class QualityFlag(NamedTuple):
    """A field that says whether other values are valid."""

    at: int  # the index of its value
    is_bad: Callable[[Value], bool]
    may_be_opc_da: bool = False  # then 0 is bad, but only from a source that sends 192 for good


def find_quality_flags(root: Node) -> dict[int, tuple[QualityFlag, ...]]:
    """The flags that cover each value, by the value's index."""
    covered: dict[int, tuple[QualityFlag, ...]] = {}
    objects = [root]
    while objects:
        node = objects.pop()
        for group in node.members.values():
            objects += [child for child in group if child.members]
            if split := _stem_and_word(group[0].tag):
                _cover(node, group, *split, covered)
    return covered


def is_opc_da_bad(value: Value) -> bool:
    return as_number(value) in _OPC_DA_BAD


@lru_cache(maxsize=256)
def _stem_and_word(tag: str) -> tuple[str, str] | None:
    match = _split_flag(tag)
    return (match[1], match[2]) if match else None


def _cover(
    node: Node, group: list[Node], stem: str, word: str, covered: dict[int, tuple[QualityFlag, ...]]
) -> None:
    """Note which members of `node` a flag is about, if it surely is a flag."""
    if stem not in _OWN_STEMS:  # as in temp_valid
        members = node.members.get(group[0].key[: -len(word)].rstrip("_-. "), [])
        is_of_one = not (word == "quality" and _is_rated(stem))
    else:
        members = [child for child in node.children() if _holds_value(child)]
        is_of_one = bool(members)
        members = members or _members_in_doubt(node, group[0], stem, word)
    if not members or not (flag := _flag(group, word, is_of_one)):
        return
    for member in members:
        for leaf in member.leaves():
            flags = covered.get(leaf.index, ())
            is_reading = leaf.is_numeric or (is_of_one and leaf is member)
            if is_reading and leaf.index != flag.at and len(flags) < _MAX_FLAGS:
                covered[leaf.index] = (*flags, flag)


def _holds_value(child: Node) -> bool:
    if child.tag == "v":
        return child.is_leaf
    is_value = child.tag in keywords.SURE_VALUES or key_patterns.is_value(child.tag)
    return is_value and child.inner() is not None


def _members_in_doubt(node: Node, flag: Node, stem: str, word: str) -> list[Node]:
    """What a flag covers in an object whose values have their own names."""
    members = [child for child in node.children() if child is not flag]
    if word in ("valid", "validity"):
        if any(child.tag in ("lat", "latitude") for child in members):  # it is about the fix
            return [child for child in members if _is_coordinate(child.tag)]
        return members
    if word == "quality":
        return [] if any(_is_rated(one.tag) for one in (node, *members)) else members
    # A machine that reports a fault of its own may still measure well.
    numbers = [one for one in members if one.is_numeric and one.tag not in keywords.TIMES]
    return numbers if word == "status" and (stem == "sensor" or len(numbers) == 1) else []


def _flag(group: list[Node], word: str, is_of_one: bool) -> QualityFlag | None:
    """The leaf to test, and its test. `is_of_one` is true for the flag of a single value."""
    if word == "statusflags":
        return _status_flags(group)
    leaf = group[0].inner(("code", "symbol", "value", "name")) if len(group) == 1 else None
    if leaf is None:
        return None
    if word == "reliability":  # BACnet's; a number may be a percentage
        return QualityFlag(leaf.index, _is_unreliable) if is_of_one and leaf.kind == TEXT else None
    if word == "fault":
        return QualityFlag(leaf.index, _is_true) if is_of_one else None
    if word in ("valid", "good"):
        return QualityFlag(leaf.index, _is_false)
    if leaf.kind in (TEXT, FLAG):
        is_state = word == "status" and leaf.kind == FLAG  # on or off
        return None if is_state else QualityFlag(leaf.index, _is_bad_text)
    if leaf.is_numeric and word != "validity":
        return QualityFlag(leaf.index, _is_opc_ua_bad, word.startswith("q"))
    return None


def _status_flags(group: list[Node]) -> QualityFlag | None:
    """BACnet's four bits, as a list, an object or text."""
    if len(group) == 4 and group[_BACNET_FAULT].is_leaf and group[0].kind != TEXT:
        return QualityFlag(group[_BACNET_FAULT].index, _is_true)
    if fault := group[0].singles().get("fault"):
        return QualityFlag(fault.index, _is_true) if fault.is_leaf else None
    leaf = group[min(len(group) - 1, _BACNET_FAULT)]
    return QualityFlag(leaf.index, _has_fault_bit) if leaf.is_leaf else None


def _is_true(value: Value) -> bool:
    return value in (True, "true", "True", "1")


def _is_false(value: Value) -> bool:
    return value in (False, "false", "False", "0", "no")


def _is_opc_ua_bad(value: Value) -> bool:
    """A bad status code, unsigned or signed. Those up to 0x81FF are defined."""
    code = as_number(value) or 0
    return abs(code) < 2**32 and int(code) % 2**32 >> 25 == _OPC_UA_BAD >> 25


def _is_bad_text(value: Value) -> bool:
    if not isinstance(value, str):
        return value is False
    is_code = value.startswith(("0x80", "0x81")) and len(value) == len("0x80000000")
    return is_code or value == "false" or bool(_is_bad_word(value[:_MAX_TEXT_LENGTH]))


def _is_unreliable(value: Value) -> bool:
    text = str(value)[:_MAX_TEXT_LENGTH]
    return not _NO_FAULT.match(text) and bool(
        re.search("sensor|range|loop|fa[iu]l|unrel", text, re.I)
    )


def _has_fault_bit(value: Value) -> bool:
    """For text such as "0100", "{false,true,false,false}" and "in-alarm, fault"."""
    text = value[:_MAX_TEXT_LENGTH].lower() if isinstance(value, str) else ""
    bits = re.findall(r"true|false|\b[tf]\b|[01]", text)
    if len(bits) == 4:
        return bits[_BACNET_FAULT] in ("true", "t", "1")
    return bool(re.search(r"(?<!no.)\bfault\b(?!\W*(false|0))", text))
