"""Stores labelled flow records in the agent's journal, and reads them back for training."""

import asyncio
import zlib
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray

from sensegate_common.buffers import trimmed
from sensegate_edge.core.readings import Matches, Place
from sensegate_edge.store.journal import Journal
from sensegate_edge.store.log import Codec
from sensegate_edge.store.names import FLOWS_LOG
from sensegate_edge.tasks.flow_labels import LabelParser
from sensegate_edge.tasks.flow_records import Flow
from sensegate_edge.tasks.training_session import HOLD_OUT_ONE_IN
from sensegate_models.federation.column_statistics import MAX_COLUMNS
from sensegate_models.federation.frames import Frame, concatenate_frames, frame_from_records

_JSON_LINES = Codec[bytes](b"\n".join, bytes.splitlines)
_BATCH_ROWS = 500
_MAX_PARSED_ROWS = 125  # at once, since a record takes ten times more memory as a dict
# The key under which a record's device, topic and place are stored, for `opt_out` and `erase`.
# It never reaches a model. Column names are lower case, so none can clash with it.
_ORIGIN = "Origin"


class FlowBatch(NamedTuple):
    """Some records, and for each whether it is an attack and whether it is held out."""

    frame: Frame
    labels: NDArray[np.bool_]
    held_out: NDArray[np.bool_]


class FlowStore:
    """The journal's log of labelled flows.

    Records are stored whole, and the settings are applied as they are read, so that a change of
    settings also covers the older ones.

    Args:
        label: The name of the label column.
        drop: The names of columns to leave out.
        is_opted_out: Tells which records to leave out.
    """

    def __init__(
        self,
        journal: Journal,
        label: str,
        label_parser: LabelParser,
        drop: Sequence[str],
        is_opted_out: Matches,
    ) -> None:
        self._log = journal.log(FLOWS_LOG, _JSON_LINES)
        self._label, self._is_attack = label, label_parser.is_attack
        self._drop, self._is_opted_out = drop, is_opted_out

    @property
    def total(self) -> int:
        """How many records were ever stored, with those that the journal has since dropped."""
        return self._log.head

    def has_label(self, record: Flow) -> bool:
        """Whether a record says that it is benign, or that it is an attack."""
        return self._is_attack(record.get(self._label)) is not None

    def add_if_labelled(self, record: Flow, device: str, topic: str, place: Place) -> bool:
        """Store a record if it has a label, and return whether it has."""
        if not self.has_label(record):
            return False
        self._log.append([trimmed(orjson.dumps({**record, _ORIGIN: (device, topic, *place)}))])
        return True

    async def batches(self, newest: int) -> AsyncIterator[FlowBatch]:
        """The `newest` records, in batches that are parsed in a thread and need little memory."""
        after, end = max(self._log.head - newest, 0), self._log.head
        lines: list[bytes] = []
        while after < end or lines:
            while after < end and len(lines) < _BATCH_ROWS:
                after, group = self._log.read(after, end)
                after += len(group)
                lines += group
            if batch := lines[:_BATCH_ROWS]:
                del lines[:_BATCH_ROWS]
                yield await asyncio.to_thread(self._parse, batch)

    def _parse(self, lines: Sequence[bytes]) -> FlowBatch:
        frames, attacks, held_out = [], [], []
        name_counts = Counter[str]()
        for start in range(0, len(lines), _MAX_PARSED_ROWS):
            records = []
            for record in map(orjson.loads, lines[start : start + _MAX_PARSED_ROWS]):
                attack = self._is_attack(record.pop(self._label, None))
                device, topic, *place = record.pop(_ORIGIN, ("", ""))
                if attack is None or self._is_opted_out(device, topic, Place(*place)):
                    continue
                for name in self._drop:
                    record.pop(name, None)
                # A hash of its content decides whether a record is held out. So it never changes
                # sides, and its duplicates, which are common in traffic, are on the same side on
                # every node.
                content_hash = zlib.crc32(orjson.dumps(record, option=orjson.OPT_SORT_KEYS))
                records.append(record)
                attacks.append(attack)
                held_out.append(content_hash % HOLD_OUT_ONE_IN == 0)
            counts = Counter(chain.from_iterable(records))
            frames.append(frame_from_records(records, _commonest(counts)))
            name_counts += counts
        names = _commonest(name_counts)
        frame = concatenate_frames([frame.with_columns(names) for frame in frames])
        return FlowBatch(frame, np.array(attacks, bool), np.array(held_out, bool))


def _commonest(name_counts: Counter[str]) -> list[str]:
    """The columns to keep. An odd record's many columns must not displace the usual ones."""
    return sorted(name for name, _ in name_counts.most_common(MAX_COLUMNS))
