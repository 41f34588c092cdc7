"""A message as a tree of nodes, which is the same whether it came as JSON or as XML.

Schema inference walks the tree, and reads values only through a `ValueReader`.
"""

import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from sensegate_edge.core.readings import Value
from sensegate_edge.formats.document import OWN_TEXT, Leaf
from sensegate_edge.pipeline.interpret import keywords
from sensegate_edge.pipeline.interpret.limits import MAX_OBJECTS, MAX_PATH_BYTES, over_limit
from sensegate_edge.pipeline.interpret.value_types import TEXT, as_number, is_numeric, repair_text
from sensegate_models.attributes.words import MAX_NAME_LENGTH

_BYTES_PER_STEP = 8
_PUNCTUATION = re.compile(r"[\W_]")
# The keys that converters from XML to JSON give to an element's text and its attributes.
TEXT_KEYS = frozenset((OWN_TEXT, "_", "_text", "$t"))
_XML_AS_JSON = {"$": "attributes", **dict.fromkeys(TEXT_KEYS, "text")}


def normalise_key(key: str) -> str:
    """One spelling for device_id, deviceId and Device-ID."""
    return _normalise(key[-MAX_NAME_LENGTH:])


@lru_cache(maxsize=256)  # the items of a list repeat their keys
def _normalise(key: str) -> str:
    return _PUNCTUATION.sub("", key).lower()


@dataclass(slots=True, eq=False)
class Node:
    """A value, or an object. A list is its parent's several members of one key."""

    key: str
    position: int | None = None  # in its list
    index: int = -1  # among the message's values, if this is one
    path: str = ""
    kind: str = ""
    members: dict[str, list["Node"]] = field(default_factory=dict)
    unit: str | None = None  # from its column's header
    delay: float | None = None  # seconds after the first sample of its series
    timed_by: int | None = None  # the index of its time, in a list of times further up
    role: tuple[str, str] | None = None  # an attribute that the fields beside it decide, and why
    tag: str = field(init=False)  # the normalised key

    def __post_init__(self) -> None:
        self.tag = _XML_AS_JSON.get(self.key) or normalise_key(self.key)

    @property
    def is_leaf(self) -> bool:
        return self.index >= 0

    @property
    def is_numeric(self) -> bool:
        return self.is_leaf and is_numeric(self.kind)

    def renamed(self, key: str, unit: str | None) -> "Node":
        """This value as the only member under another key."""
        return Node(key, None, self.index, self.path, self.kind, {}, unit)

    def children(self) -> Iterator["Node"]:
        return (child for group in self.members.values() for child in group)

    def leaves(self) -> Iterator["Node"]:
        """This value, or all those below this object."""
        if self.is_leaf:
            yield self
        for child in self.children():
            yield from child.leaves()

    def singles(self) -> dict[str, "Node"]:
        """The members that are not lists of several, by tag."""
        return {group[0].tag: group[0] for group in self.members.values() if len(group) == 1}

    def inner(self, tags: Sequence[str] = keywords.VALUES) -> "Node | None":
        """This value, or the one that it wraps."""
        if self.is_leaf:
            return self
        singles = self.singles()
        return next((singles[tag].inner(tags) for tag in tags if tag in singles), None)


Query = Callable[[Node], Hashable]
"""Something that schema inference wants to know about a leaf."""


class ValueReader:
    """Gives schema inference a message's values and topic, and notes which ones it used.

    A cached schema is reused only for messages in which those are equal.
    """

    def __init__(self, values: list[Value], topic: str) -> None:
        self._values, self._topic = values, topic
        self.indexes: set[int] = set()
        self.read_topic = False
        self.asked: list[tuple[int, Query]] = []  # in order, each with the index of its leaf
        self._queries: dict[Hashable, Query] = {}  # one for each test

    def ask(self, leaf: Node, query: Query) -> Hashable:
        """Answer a query, and note it, so that it can be put to the like items of a list."""
        self.asked.append((leaf.index, query))
        return query(leaf)

    def value(self, leaf: Node) -> Value:
        self.ask(leaf, self._use)
        return self._values[leaf.index]

    def text(self, node: Node, tags: Sequence[str] = keywords.SPELLINGS) -> str:
        """The text that the node holds or wraps, if any."""
        leaf = node.inner(tags)
        if leaf is None or leaf.kind != TEXT:
            return ""
        return repair_text(str(self.value(leaf)).strip().removeprefix("s:")[-MAX_NAME_LENGTH:])

    def topic(self) -> str:
        self.read_topic = True
        return self._topic

    def has_fraction(self, leaf: Node) -> bool:
        """Whether a number has decimals in this message. Nothing is noted."""
        return leaf.is_numeric and bool((as_number(self._values[leaf.index]) or 0) % 1)

    def holds(self, leaf: Node, test: Callable[[Value], bool]) -> bool:
        """Tests a trait that a device's messages all share, such as counting in milliseconds."""
        query = self._queries.setdefault(test, lambda one: test(self._values[one.index]))
        return bool(self.ask(leaf, query))

    def compare(self, leaf: Node, other: Node, test: Callable[[Value, Value], Hashable]) -> object:
        """Like `holds`, for a relation between two values of one object."""
        values, offset = self._values, other.index - leaf.index
        query = self._queries.setdefault(
            (test, offset), lambda one: test(values[one.index], values[one.index + offset])
        )
        return self.ask(leaf, query)

    def _use(self, leaf: Node) -> Value:
        self.indexes.add(leaf.index)
        return self._values[leaf.index]


def build_tree(leaves: Iterable[Leaf], kinds: Sequence[str]) -> Node:
    """The root of a document's tree. `kinds` has the type of each leaf's value."""
    top, path_bytes, objects = Node(""), 0, 0
    for index, (path, keys) in enumerate(leaves):
        path_bytes += len(path) + _BYTES_PER_STEP * len(keys)
        if path_bytes > MAX_PATH_BYTES:
            raise over_limit(MAX_PATH_BYTES, "bytes of field paths")
        *steps, (key, position) = _steps(keys)
        node = top
        for step in steps:
            group = node.members.setdefault(step[0], [])
            if not group or group[-1].is_leaf or group[-1].position != step[1]:
                group.append(Node(*step))
                if (objects := objects + 1) > MAX_OBJECTS:
                    raise over_limit(MAX_OBJECTS, "objects")
            node = group[-1]
        node.members.setdefault(key, []).append(Node(key, position, index, path, kinds[index]))
    return next(top.children())


def _steps(keys: tuple[str | int, ...]) -> list[tuple[str, int | None]]:
    """A leaf's keys as pairs of a key and a position in that key's list."""
    steps: list[tuple[str, int | None]] = []
    for key in keys:
        if isinstance(key, str):
            steps.append((key, None))
        elif len(steps) > 1 and steps[-1][1] is None:
            steps[-1] = (steps[-1][0], key)
        else:
            steps.append(("", key))  # a list at the root, or in a list
    return steps
