"""Reads flow records: flat JSON objects with numeric and text columns."""

import zlib
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray

from sensegate_edge.readings import BadMessageError
from sensegate_models.federation.columns import MAX_COLUMNS, Cell, Record

MAX_RECORD_BYTES = 65536
_HOLD_OUT_ONE_IN = 5
_LABELS = {
    **dict.fromkeys(("0", "0.0", "false", "no", "benign", "normal"), False),
    **dict.fromkeys(("1", "1.0", "true", "yes", "malicious", "attack"), True),
}


class LabelledFlows(NamedTuple):
    records: list[Record]
    labels: NDArray[np.bool_]
    held_out: NDArray[np.bool_]


def column_name(name: str) -> str:
    return name.strip().lower()


def parse_flow(payload: bytes) -> dict[str, Cell]:
    if len(payload) > MAX_RECORD_BYTES:
        raise BadMessageError(f"a flow record may have at most {MAX_RECORD_BYTES} bytes")
    try:
        record = orjson.loads(payload)
    except orjson.JSONDecodeError as error:
        raise BadMessageError(f"a flow record must be JSON: {error}") from None
    if not isinstance(record, dict) or not {dict, list}.isdisjoint(map(type, record.values())):
        raise BadMessageError("a flow record must be one flat JSON object")
    if len(record) > MAX_COLUMNS:
        raise BadMessageError(f"a flow record may have at most {MAX_COLUMNS} columns")
    return {column_name(name): cell for name, cell in record.items()}


def read_label(cell: Cell) -> bool | None:
    """Whether the flow is an attack, or None if it has no label."""
    text = "" if cell is None else str(cell).strip().lower()
    if text and text not in _LABELS:
        raise BadMessageError(
            f"the label {text[:40]!r} is unknown. Use 0, false, benign or normal, "
            "and 1, true, malicious or attack"
        )
    return _LABELS.get(text)


def labelled_flows(lines: Sequence[bytes], label: str, drop: Collection[str]) -> LabelledFlows:
    """Kept records, ready to learn from.

    A record's own content decides whether it is held out. So it stays on its side for ever, and
    its twins, which are common in traffic, cannot leak into training here or on another node.
    """
    records: list[Record] = []
    labels, held_out = [], []
    for record in map(orjson.loads, lines):
        # The label's column may have been changed since the record was kept.
        attack = _LABELS.get(str(record.pop(label, "")).strip().lower())
        if attack is None:
            continue
        for name in drop:
            record.pop(name, None)
        content = zlib.crc32(orjson.dumps(record, option=orjson.OPT_SORT_KEYS))
        records.append(record)
        labels.append(attack)
        held_out.append(content % _HOLD_OUT_ONE_IN == 0)
    return LabelledFlows(records, np.array(labels, bool), np.array(held_out, bool))
