"""Decodes XML.

A structure lists the document's events in order: a tag opens an element, "@name" is an
attribute, and two markers close an element with or without a value.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from html.entities import name2codepoint
from typing import NoReturn
from xml.parsers import expat

from sensegate_edge.core.readings import BadMessageError, Value
from sensegate_edge.formats.document import (
    MAX_DEPTH,
    OWN_TEXT,
    TOO_DEEP,
    Decoder,
    Document,
    Leaf,
    Structure,
)

# How XML that is not UTF-8 starts: with a declaration, or with a UTF-16 byte order mark.
DECLARES_ENCODING = (b"<?xml", b"\xff\xfe<\x00", b"\xfe\xff\x00<")
_CLOSE, _CLOSE_WITH_VALUE = "/", "="
# Firmware writes HTML's entities, such as &deg;, although XML defines only these five.
_ENTITY = re.compile(r"&(?!(?:amp|lt|gt|quot|apos);)(\w{2,8});")


def recognises(text: str) -> bool:
    return text[0] == "<"


def decode(text: str | bytes) -> Document:
    """Bytes are read in the encoding that they declare."""
    events: list[str] = []
    values: list[Value] = []
    open_texts: list[list[str]] = []

    def start(tag: str, attributes: dict[str, str]) -> None:
        if len(open_texts) == MAX_DEPTH:
            raise BadMessageError(TOO_DEEP)
        open_texts.append([])
        events.append(tag)
        for name, value in attributes.items():
            if name != "xmlns" and not name.startswith("xmlns:"):
                events.append("@" + name)
                values.append(value)

    def end(tag: str) -> None:
        content = "".join(open_texts.pop()).strip()
        if content or events[-1] == tag:  # an element with nothing in it is still a field
            events.append(_CLOSE_WITH_VALUE)
            values.append(content or None)
        else:
            events.append(_CLOSE)

    parser = expat.ParserCreate()
    parser.buffer_text = True
    parser.StartElementHandler = start
    parser.EndElementHandler = end
    parser.CharacterDataHandler = lambda piece: open_texts[-1].append(piece)
    # Either kind of declaration lets a small message expand without bound.
    parser.EntityDeclHandler = parser.SkippedEntityHandler = _refuse_declarations
    parser.AttlistDeclHandler = _refuse_declarations
    try:
        parser.Parse(_ENTITY.sub(_character, text) if isinstance(text, str) else text, True)
    except (expat.ExpatError, LookupError, ValueError) as error:  # or an unknown encoding
        raise BadMessageError(f"malformed XML: {error}") from None
    return _leaves, tuple(events), values


def _character(entity: re.Match[str]) -> str:
    return chr(name2codepoint[entity[1]]) if entity[1] in name2codepoint else entity[0]


def _refuse_declarations(*_: object) -> NoReturn:
    raise BadMessageError("XML with entity declarations or attribute declarations is refused")


@dataclass(slots=True)
class _Element:
    tag: str
    # Its attributes, children and text in order. None stands for the text.
    contents: list["_Element | str | None"] = field(default_factory=list)


def _leaves(structure: Structure) -> Iterator[Leaf]:
    root = _Element(str(structure[0]))
    opened = [root]
    for event in map(str, structure[1:]):
        contents = opened[-1].contents
        if event == _CLOSE_WITH_VALUE:
            contents.append(None)
        if event in (_CLOSE, _CLOSE_WITH_VALUE):
            opened.pop()
        elif event.startswith("@"):
            contents.append(event)
        else:
            opened.append(_Element(event))
            contents.append(opened[-1])
    return _descend(root, f"/{root.tag}", (_local(root.tag),))


def _descend(element: _Element, path: str, keys: tuple[str | int, ...]) -> Iterator[Leaf]:
    totals = Counter(child.tag for child in element.contents if isinstance(child, _Element))
    seen: Counter[str] = Counter()
    for child in element.contents:
        if child is None:
            yield Leaf(path, keys if len(element.contents) == 1 else (*keys, OWN_TEXT))
        elif isinstance(child, str):
            yield Leaf(f"{path}/{child}", (*keys, _local(child[1:])))
        elif totals[child.tag] == 1:
            yield from _descend(child, f"{path}/{child.tag}", (*keys, _local(child.tag)))
        else:
            position = seen[child.tag]
            seen[child.tag] += 1
            step = f"{child.tag}[{position + 1}]"
            yield from _descend(child, f"{path}/{step}", (*keys, _local(child.tag), position))


def _local(name: str) -> str:
    return name.rpartition(":")[2]


DECODER = Decoder(recognises, decode)
