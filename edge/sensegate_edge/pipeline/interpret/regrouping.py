"""Rewrites objects whose names stand apart from their values, so that the walk can pair them.

It handles numbered keys such as `name1`, `value1` and `unit1`, LwM2M's numbered objects, and
legends such as {"field1": "Temperature"}.
"""

import re
from itertools import islice

from sensegate_edge.pipeline.interpret.field_names import is_opaque
from sensegate_edge.pipeline.interpret.tree import Node, ValueReader
from sensegate_edge.pipeline.interpret.value_types import TEXT

_MAX_LEGEND_ENTRIES = 256
_split_part = re.compile(r"(.*?)(name|label|desc|description|value|val|units?|uom|)(\d*)").fullmatch
_PARTS = {
    "label": "name", "desc": "name", "description": "name", "val": "value", "": "value",
    "units": "unit", "uom": "unit",
}  # fmt: skip
_LEGENDS = frozenset(("channel", "names", "labels", "legend", "descriptions", "meta", "metadata"))
_is_lwm2m_object = re.compile(r"33\d\d").fullmatch
_LWM2M_VALUE, _LWM2M_UNIT = "5700", "5701"


def group_numbered_keys(node: Node) -> None:
    """Turn `ch1_name`, `ch1_value` and `ch1_unit` into one object, `ch1`."""
    if not any("name" in tag or "label" in tag or "desc" in tag for tag in node.singles()):
        return
    groups: dict[str, dict[str, Node]] = {}
    for tag, child in node.singles().items():
        if child.is_leaf and (match := _split_part(tag)):
            stem = match[1] + match[3]
            if stem[-1:].isdigit() and is_opaque(stem):
                groups.setdefault(stem, {}).setdefault(_PARTS.get(match[2], match[2]), child)
    for stem, parts in groups.items():
        if "value" in parts and "name" in parts and parts["name"].kind == TEXT:
            for child in parts.values():
                del node.members[child.key]
            members = {part: [child.renamed(part, child.unit)] for part, child in parts.items()}
            node.members.setdefault(stem, []).append(Node(stem, members=members))


def name_lwm2m_resources(node: Node, reader: ValueReader) -> None:
    """Give the value in {"3303": {"0": {"5700": 21.5}}} its whole path as its name."""
    if not _is_lwm2m_object(node.key):
        return
    for instance in node.children():
        singles = instance.singles()
        value, unit = singles.get(_LWM2M_VALUE), singles.get(_LWM2M_UNIT)
        if value and value.is_leaf and instance.key.isdigit():
            name = f"{node.key}/{instance.key}/{_LWM2M_VALUE}"
            del instance.members[value.key]
            instance.members[name] = [value.renamed(name, reader.text(unit) if unit else None)]


def read_legend(node: Node, reader: ValueReader) -> dict[str, str]:
    """The names that an object lists for numbered keys elsewhere, by the tags of those keys."""
    return {
        tag: reader.text(entry)
        for holder in node.singles().values()
        if holder.tag in _LEGENDS
        for tag, entry in islice(holder.singles().items(), _MAX_LEGEND_ENTRIES)
        if entry.kind == TEXT and tag[-1:].isdigit() and is_opaque(entry.key)
    }
