"""Lets schema inference walk the like items of a list once, and not each of them.

A batch upload has thousands of items that differ only in their values, devices and times. The
first is walked, and its fields are reused for each later item that has the same shape and agrees
in every value that the walk looked at, such as a name or a unit.
"""

from collections.abc import Hashable, Sequence
from operator import attrgetter
from typing import NamedTuple

from sensegate_edge.pipeline.interpret.device_and_time import DeviceSource
from sensegate_edge.pipeline.interpret.payload_times import TimeSource
from sensegate_edge.pipeline.interpret.schema import FieldGroup, FieldSchema
from sensegate_edge.pipeline.interpret.tree import Node, Query, ValueReader

MAX_TIME_SOURCES = 8
_index_of = attrgetter("index")

# Each query comes with the position of its leaf among the leaves of the item.
_Queries = tuple[tuple[int, Query], ...]


class Item(NamedTuple):
    """An object that may repeat an earlier one."""

    shape: Hashable  # all that can change its schema, apart from its values
    leaves: list[Node]
    device: DeviceSource  # that it has unless it states its own
    times: tuple[TimeSource, ...]  # that come after any that it states


class _Template(NamedTuple):
    """The walk of one item, with positions among its leaves in place of indexes of values."""

    fields: tuple[FieldSchema, ...]
    positions: tuple[int, ...]  # of the fields
    device: DeviceSource | None  # None if it is inherited
    own_times: tuple[TimeSource, ...]


class ItemTemplates:
    """The schemas of the items of one object that have been walked so far.

    `device` and `times` are the object's own. They may stand in one of its items, which then
    differs from the rest and is always walked.
    """

    def __init__(
        self, reader: ValueReader, device: DeviceSource, times: tuple[TimeSource, ...]
    ) -> None:
        self._reader = reader
        self._inherited = {device.at, *(at for source in times for at in source.indexes)}
        self._by_shape: dict[Hashable, tuple[_Queries, dict[Hashable, _Template]]] = {}

    def apply(self, item: Item) -> FieldGroup | None:
        """The item's fields, if one like it has been walked."""
        shape, leaves, device, times = item
        queries, templates = self._by_shape.get(shape) or ((), {})
        template = templates.get(queries and self._answers(queries, leaves))
        if template is None or not self._inherited.isdisjoint(map(_index_of, leaves)):
            return None
        if own := template.device:
            device = own if own.at is None else DeviceSource(leaves[own.at].index, *own[1:])
        if template.own_times:
            own_times = [
                TimeSource(tuple([leaves[at].index for at in source.indexes]), *source[1:])
                for source in template.own_times
            ]
            times = (*own_times, *times)[:MAX_TIME_SOURCES]
        return device, times, template.fields, [leaves[at] for at in template.positions]

    def add(
        self, item: Item, groups: Sequence[FieldGroup], asked: Sequence[tuple[int, Query]]
    ) -> None:
        """Remember what the walk of an item found, and the queries that it made of the reader."""
        positions = {leaf.index: position for position, leaf in enumerate(item.leaves)}
        if self._inherited.isdisjoint(positions) and (
            template := _template(item, groups, positions)
        ):
            queries = tuple(
                dict.fromkeys((positions[at], query) for at, query in asked if at in positions)
            )
            earlier, templates = self._by_shape.get(item.shape) or ((), {})
            if not set(queries) <= set(earlier):
                earlier, templates = queries, {}
            templates[self._answers(earlier, item.leaves)] = template
            self._by_shape[item.shape] = earlier, templates

    def _answers(self, queries: _Queries, leaves: list[Node]) -> Hashable:
        return tuple([self._reader.ask(leaves[at], query) for at, query in queries])


def shape_of(node: Node, leaves: list[Node]) -> Hashable:
    """The keys and types of all that an object holds. Its leaves are added to `leaves`."""
    shape: list[Hashable] = []
    for group in node.members.values():
        for child in group:
            if child.members:
                shape += child.key, child.position, shape_of(child, leaves)
            else:
                shape += child.key, child.position, child.kind, child.unit
                leaves.append(child)
    return tuple(shape)


def _template(
    item: Item, groups: Sequence[FieldGroup], positions: dict[int, int]
) -> _Template | None:
    """None unless all the fields share a device and a time that are the item's or inherited."""
    if len({group[:2] for group in groups}) != 1:
        return None
    device, times, *_ = groups[0]
    own_times = [source for source in times if source not in item.times]
    is_own = all(at in positions for source in own_times for at in source.indexes)
    if not is_own or times != (*own_times, *item.times)[:MAX_TIME_SOURCES]:
        return None
    own_device = None
    if device != item.device:
        own_device = device if device.at is None else device._replace(at=positions[device.at])
    return _Template(
        tuple(field for _, _, fields, _ in groups for field in fields),
        tuple(positions[leaf.index] for *_, leaves in groups for leaf in leaves),
        own_device,
        tuple(
            source._replace(indexes=tuple(positions[at] for at in source.indexes))
            for source in own_times
        ),
    )
