"""Reads SenML packs (RFC 8428) for schema inference.

Base fields such as `bn` and `bt` apply to all the records after them. `resolve` applies them.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from sensegate_edge.core.readings import BadMessageError, Value
from sensegate_edge.pipeline.interpret.device_and_time import looks_like_id
from sensegate_edge.pipeline.interpret.payload_times import TimeSource
from sensegate_edge.pipeline.interpret.tree import Node, ValueReader
from sensegate_edge.pipeline.interpret.unit_codes import is_lwm2m_path
from sensegate_edge.pipeline.interpret.value_types import as_number

VALUES = frozenset(("v", "vs", "vb", "vd", "s", "sv", "bv"))
_BASES = frozenset(("bn", "bt", "bu", "bv", "bs"))
_KEYS = VALUES | _BASES | {"n", "u", "t", "ut", "l", "bver", "ver"}
# A version is a bitmap of features (RFC 9100). RFC 8428 is 10, and secondary units add 16.
_VERSIONS = frozenset((*range(1, 11), 26))
_MAX_NAME_LENGTH = 512
_LAST_PART = re.compile(r"(.*)[:/;]([^:/;]+)")


class Entry(NamedTuple):
    """A resolved SenML record."""

    record: Node
    device: str
    name: str
    unit: str | None
    time: TimeSource | None
    offsets: dict[str, float]  # by the key of the value that each is added to


def check_usable(holder: Node, records: list[Node], reader: ValueReader) -> None:
    """Raise BadMessageError for a pack that RFC 8428, section 4.4, forbids a reader to use.

    An unknown version, or a label that ends in an underscore, may change what the values mean.
    """
    if not any(record.members for record in records):
        return
    labels = {key for record in records for key in record.members}
    is_senml = not labels.isdisjoint(("bn", "bver")) or (
        "n" in labels and records[0].key in ("", "senml")
    )
    if labels.isdisjoint(VALUES) or not (is_senml or is_pack(holder, records)):
        return
    if unknown := sorted(label for label in labels if label.endswith("_")):
        raise BadMessageError(
            f"SenML with the label {unknown[0][:50]!r}, which must be understood and is unknown"
        )
    versions = {
        as_number(reader.value(node)) if node.is_leaf else None
        for record in records
        for node in record.members.get("bver", ())
    }
    if not versions <= _VERSIONS:
        raise BadMessageError("SenML of an unknown version: bver must be 26, or from 1 to 10")
    if len(versions) > 1:
        raise BadMessageError("SenML whose records differ in bver")


def is_pack(holder: Node, records: list[Node]) -> bool:
    """Whether a list's items are SenML records. `holder` is the object that has the list."""
    if not records[0].members:
        return False
    keys = {key for record in records for key in record.members}
    if keys.isdisjoint(VALUES) or not all(
        record.members and all(child.is_leaf for child in record.children()) for record in records
    ):
        return False
    has_base = not keys.union(holder.members).isdisjoint(("bn", "bt", "bu"))
    return has_base or ("n" in keys and keys <= _KEYS)


def resolve(holder: Node, records: list[Node], reader: ValueReader) -> Iterator[Entry]:
    """Apply the base fields. Drafts before the RFC put them in `holder`, the enclosing object."""
    bases = {key: group[0] for key, group in holder.members.items() if key in _BASES}
    for record in records:
        bases |= {key: group[0] for key, group in record.members.items() if key in _BASES}
        fields = {key: group[0] for key, group in record.members.items()} | bases
        said: dict[str, Value] = {
            key: reader.value(fields[key]) or ""
            for key in ("bn", "n", "u", "bu", "bv", "bs")
            if key in fields and fields[key].is_leaf
        }
        times = tuple(fields[key].index for key in ("bt", "t") if key in fields)
        is_sum = all(fields[key].is_numeric for key in ("bt", "t") if key in fields)
        yield Entry(
            record,
            *_split(str(said.get("bn", "")), str(said.get("n", ""))),
            str(said.get("u") or said.get("bu") or "") or None,
            TimeSource(times if is_sum else times[-1:], form="sum" if is_sum else "plain")
            if times
            else None,
            {key: as_number(said.get("b" + key)) or 0 for key in "vs"},
        )


def _split(base: str, name: str) -> tuple[str, str]:
    """The device and the quantity, which SenML joins into one name."""
    base, name = base[-_MAX_NAME_LENGTH:], name[-_MAX_NAME_LENGTH:]
    whole = base + name
    if is_lwm2m_path(whole):
        device, *path = whole.rsplit("/", 3)
        return (device, "/".join(path)) if len(path) == 3 else ("", whole)
    if base and name:
        return base.rstrip(":/._-;"), name
    if whole.endswith((":", "/")):
        return whole.rstrip(":/"), ""
    match = _LAST_PART.fullmatch(whole[-256:])
    if looks_like_id(match[2] if match else whole):
        return whole, ""
    if match and (base or looks_like_id(match[1])):
        return match[1], match[2]
    return "", whole
