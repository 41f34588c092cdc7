"""Reads files of labelled product messages, which are model-written and model-labelled.

Each line has a `product`, a `format` (json or xml) and a `message`. A key `name>attribute` is a
measurement, `name>attribute=21.5` also gives its value in the attribute's unit, and
`name>attribute=?` has a scale that only the vendor knows. A key `name>?` is not scored, and any
other key is no measurement. In XML, a key `@name` is an attribute of its element.
"""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

from sensegate_models.attributes.field_context import FieldContext
from sensegate_models.attributes.vocabulary import OTHER

UNKNOWN = "?"
_LEADING_NUMBER = re.compile(r"-?[\d.]+(e[-+]\d+)?")


class LabelledValue(NamedTuple):
    context: FieldContext
    label: str
    converted: str  # the value in the attribute's unit, if it differs from the message's

    @property
    def expected(self) -> float | None:
        """A measurement's value in its attribute's unit, or None if that cannot be known."""
        number = _LEADING_NUMBER.match(self.converted or str(self.context.value))
        return float(number[0]) if number else None


class ProductMessage(NamedTuple):
    product: str
    payload: str  # as the device sends it
    fields: list[LabelledValue]


def read_messages(path: Path) -> Iterator[ProductMessage]:
    for line in path.read_text("utf-8").splitlines():
        entry = json.loads(line)
        plain = _without_labels(entry["message"])
        if entry["format"] == "xml":
            [(tag, content)] = plain.items()
            payload = tostring(_filled(Element(tag), content), encoding="unicode")
        else:
            payload = json.dumps(plain)
        yield ProductMessage(entry["product"], payload, list(_fields(entry["message"], ())))


def _without_labels(node: Any) -> Any:
    if isinstance(node, list):
        return [_without_labels(item) for item in node]
    if isinstance(node, dict):
        return {key.partition(">")[0]: _without_labels(value) for key, value in node.items()}
    return node


def _filled(element: Element, content: Any) -> Element:
    if not isinstance(content, dict):
        element.text = str(content)
        return element
    for key, value in content.items():
        if key.startswith("@"):
            element.set(key[1:], str(value))
        else:
            for item in value if isinstance(value, list) else [value]:
                _filled(SubElement(element, key), item)
    return element


def _fields(node: Any, parents: tuple[str, ...]) -> Iterator[LabelledValue]:
    if isinstance(node, list):
        for item in node:
            yield from _fields(item, parents)
    elif isinstance(node, dict):
        names = tuple(key.partition(">")[0].lstrip("@") for key in node)
        for name, (key, value) in zip(names, node.items(), strict=True):
            if isinstance(value, dict | list):
                yield from _fields(value, (*parents, name))
            else:
                label, _, converted = key.partition(">")[2].partition("=")
                context = FieldContext(name, value, parents, names)
                yield LabelledValue(context, label or OTHER, converted)
