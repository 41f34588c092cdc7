"""What a decoder gives: a message split into its structure and its values.

A device's messages usually share one structure, so the Interpret stage caches its work by that.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from sensegate_edge.core.readings import Value

MAX_BYTES = 1024 * 1024
MAX_DEPTH = 64
OWN_TEXT = "#text"  # the key of an XML element's text, where it has more than text
TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep"

Structure = tuple[object, ...]
"""A message without its values. Only the format that made it knows how to read it."""


class Leaf(NamedTuple):
    """Where a value stood."""

    path: str  # a JSON Pointer or a plain XPath
    keys: tuple[str | int, ...]  # the root's name, then names and positions in lists


Document = tuple[Callable[[Structure], Iterator[Leaf]], Structure, list[Value]]
"""A function that lists the leaves of a structure, the structure, and one value for each leaf.

Only a new structure needs its leaves listed, so that work is left to the caller.
"""


class Decoder(NamedTuple):
    """One message format. Both functions take the payload as text, trimmed and not empty."""

    recognises: Callable[[str], bool]  # a quick look, which need not show that it is well formed
    decode: Callable[[str], Document]  # raises BadMessageError


def pointer(*keys: object) -> str:
    """The JSON Pointer of some keys (RFC 6901)."""
    return "".join(["/" + str(key).replace("~", "~0").replace("/", "~1") for key in keys])
