"""A message's schema: what its structure says about each value, before any meaning is chosen.

`schema_inference` makes it, and it is reused for every message of that structure.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

from sensegate_edge.pipeline.interpret import keywords
from sensegate_edge.pipeline.interpret.declared_units import Scale
from sensegate_edge.pipeline.interpret.descriptions import FieldDescription
from sensegate_edge.pipeline.interpret.device_and_time import DeviceSource
from sensegate_edge.pipeline.interpret.payload_times import TimeSource
from sensegate_edge.pipeline.interpret.quality_flags import QualityFlag
from sensegate_edge.pipeline.interpret.shared_topics import (
    Member,
    SensorLabels,
    find_labels,
    may_have_labels,
)
from sensegate_edge.pipeline.interpret.tree import Node, normalise_key

_BYTES_PER_FIELD = 500
_is_sure = attrgetter("is_sure")

Hints = tuple[tuple[str, str], ...]
"""Units declared elsewhere, nearest first. Each is a prefix of the names it is for, and a unit."""


class FieldSchema(NamedTuple):
    """A value's names, and any declared unit or scale. The like items of a list share it."""

    kind: str  # its value's type, as in value_types.py
    names: tuple[str, ...]  # what might say what it is, best first
    parents: tuple[str, ...]  # the meaningful names above it, outermost first
    stable_path: str  # its place in the message, leaving out what only counts samples or devices
    siblings: tuple[str, ...] = ()
    unit: str | None = None  # declared for this value alone
    hints: Hints = ()
    scale: Scale | None = None
    role: tuple[str, str] | None = None  # an attribute that its place decides, and why
    in_envelope: bool = False  # it describes the network that carried the message

    @property
    def name(self) -> str:
        return self.names[0] if self.names else ""


FieldGroup = tuple[DeviceSource, tuple[TimeSource, ...], tuple[FieldSchema, ...], list[Node]]
"""A device, its time sources, some of its fields at that time, and the leaf of each field."""


@dataclass(slots=True, eq=False)
class RecordSchema:
    """The fields of a message that share a device and a time. It becomes one sample."""

    device: DeviceSource
    times: tuple[TimeSource, ...]
    fields: tuple[FieldSchema, ...]
    indexes: tuple[int, ...]  # of each field among the message's values, in ascending order
    paths: tuple[str, ...]  # of each field
    claims_time: bool  # it has a field that can only be a time
    size_bytes: int  # an estimate, for the caches
    # Each of the source's own flags, with the indexes of the values here that it covers.
    quality_flags: tuple[tuple[QualityFlag, list[int]], ...] = ()
    labels: tuple[SensorLabels | None, SensorLabels | None] = (None, None)  # see `find_labels`
    as_forecast: "RecordSchema | None" = None  # a copy whose fields are all `other`
    descriptions: tuple[FieldDescription, ...] = ()  # of each field, if they are typed points


def group_records(
    groups: Iterable[FieldGroup], flags: Mapping[int, tuple[QualityFlag, ...]]
) -> tuple[RecordSchema, ...]:
    """One record for each device and time, with its fields in the order of the message."""
    found: dict[tuple[DeviceSource, tuple[TimeSource, ...]], list[tuple[int, str, FieldSchema]]]
    found = {}
    for device, times, fields, leaves in groups:
        entries = found.setdefault((device, times), [])
        for field, leaf in zip(fields, leaves, strict=True):
            entries.append((leaf.index, leaf.path, field))
    records = []
    for (device, times), entries in found.items():
        entries.sort()
        size_bytes = 0
        for _, path, field in entries:
            size_bytes += _BYTES_PER_FIELD + 2 * len(path) + len(field.stable_path)
        indexes, paths, fields = zip(*entries, strict=True)
        claims_time = any(map(_is_sure, times))
        covered: dict[QualityFlag, list[int]] = {}
        for index in indexes if flags else ():
            for flag in flags.get(index, ()):
                covered.setdefault(flag, []).append(index)
        record = RecordSchema(device, times, fields, indexes, paths, claims_time, size_bytes)
        record.quality_flags = tuple(covered.items())
        if may_have_labels(field.name for field in fields):
            record.labels = find_labels([_member(*entry) for entry in entries], device)
        records.append(record)
    return tuple(records)


def _member(index: int, path: str, field: FieldSchema) -> Member:
    is_at_top = path.count("/") == 1 and normalise_key(field.name) not in keywords.LABELS
    is_free = not (field.role or field.in_envelope) and (is_at_top or not field.parents)
    return Member(index, field.name, field.kind, is_free)
