"""Decodes JSON objects and arrays.

A structure lists the document's nodes in order: an object as the tuple of its keys, an array
as its length, and a value as None.
"""

from collections.abc import Iterator
from typing import Any

import orjson

from sensegate_edge.formats.document import MAX_DEPTH, TOO_DEEP, Document, Leaf, Structure
from sensegate_edge.readings import BadMessageError, Value


def decode_json(text: str) -> Document:
    try:
        root = orjson.loads(text)
    except orjson.JSONDecodeError as error:
        too_deep = "depth" in error.msg or "recursion" in error.msg
        raise BadMessageError(TOO_DEEP if too_deep else f"malformed JSON: {error}") from None
    return flatten(root)


def flatten(root: dict[str, Any] | list[Any]) -> Document:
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
    return _descend(iter(structure), "", ("",))


def _descend(nodes: Iterator[Any], path: str, keys: tuple[str | int, ...]) -> Iterator[Leaf]:
    node = next(nodes)
    if node is None:
        yield Leaf(path, keys)
        return
    for key in range(node) if isinstance(node, int) else node:
        step = str(key).replace("~", "~0").replace("/", "~1")  # RFC 6901
        yield from _descend(nodes, f"{path}/{step}", (*keys, key))
