"""Decodes JSON objects and arrays.

A structure lists the document's nodes in order: an object as the tuple of its keys, an array
as its length, and a value as None. Those at its end may be left out.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, repeat
from typing import Any

import orjson

from sensegate_edge.core.readings import BadMessageError, Value
from sensegate_edge.formats.document import (
    MAX_DEPTH,
    TOO_DEEP,
    Decoder,
    Document,
    Leaf,
    Structure,
    pointer,
)

# Firmware prints these for a failed sensor. They are no reason to lose the other fields.
_NOT_A_NUMBER = re.compile(r'("(?:[^"\\]|\\.)*+"?)|-?\b(?:nan|inf|infinity)\b', re.IGNORECASE)
_BACKSLASH, _BRACKET, _BRACE = b"\\[{"  # as numbers, which are found far faster than bytes
starts_as_object = re.compile(r'[\s\[]*\{\s*"').match


def decode_plain_object(payload: bytes) -> Document | None:
    """The fast path for most messages. None if this one needs `decode`."""
    if _BACKSLASH in payload:
        return None
    try:
        root = orjson.loads(payload)
    except orjson.JSONDecodeError:
        return None
    if root and _BRACKET not in payload and not payload.rfind(_BRACE):
        return _leaves, (tuple(root),), [*root.values()]
    return flatten(root)


def recognises(text: str) -> bool:
    return text[0] in "{["


def decode(text: str) -> Document:
    """NaN and Infinity are read as null."""
    try:
        root = orjson.loads(text)
    except orjson.JSONDecodeError as error:
        if (fixed := _NOT_A_NUMBER.sub(lambda found: found[1] or "null", text)) != text:
            return decode(fixed)
        too_deep = "depth" in error.msg or "recursion" in error.msg
        raise BadMessageError(TOO_DEEP if too_deep else f"malformed JSON: {error}") from None
    return flatten(unwrap(root) if '\\"' in text else root)


def unwrap(value: Any, depth: int = 0) -> Any:
    """Parses JSON that was sent as text within a message, as cloud platforms pass a body on."""
    if depth > MAX_DEPTH:
        raise BadMessageError(TOO_DEEP)
    if isinstance(value, str) and starts_as_object(value):
        with suppress(orjson.JSONDecodeError):
            value = orjson.loads(value)
    if isinstance(value, dict):
        return {key: unwrap(child, depth + 1) for key, child in value.items()}
    return [unwrap(child, depth + 1) for child in value] if isinstance(value, list) else value


def flatten(root: dict[str, Any] | list[Any]) -> Document:
    """The document of a parsed object or array."""
    if not root:
        raise BadMessageError("empty message: it has no fields")
    nodes: list[object] = []
    values: list[Value] = []
    _flatten(root, nodes, values, 1)
    return _leaves, tuple(nodes), values


def _flatten(container: Any, nodes: list[object], values: list[Value], depth: int) -> None:
    if depth > MAX_DEPTH:
        raise BadMessageError(TOO_DEEP)
    if type(container) is dict:
        nodes.append(tuple(container))
        container = container.values()
    else:
        nodes.append(len(container))
    for child in container:
        if type(child) is dict or type(child) is list:
            if child:
                _flatten(child, nodes, values, depth + 1)
                continue
            child = None  # an empty container is a field with no value
        nodes.append(None)
        values.append(child)


def _leaves(structure: Structure) -> Iterator[Leaf]:
    return _descend(chain(structure, repeat(None)), "", ("",))


def _descend(nodes: Iterator[Any], path: str, keys: tuple[str | int, ...]) -> Iterator[Leaf]:
    node = next(nodes)
    if node is None:
        yield Leaf(path, keys)
        return
    for key in range(node) if isinstance(node, int) else node:
        yield from _descend(nodes, path + pointer(key), (*keys, key))


DECODER = Decoder(recognises, decode)
