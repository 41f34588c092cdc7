"""The traffic-trust task's labelled tables: flow records with any columns, and a label.

Labelled records are stored for training. Once the fleet has made a model of their columns, every
record that has those columns is scored by it.
"""

import asyncio
import logging
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from sensegate_edge.core.readings import Message
from sensegate_edge.store.flow_counts import FlowCounts
from sensegate_edge.tasks.base import DataStats, PersonalisedModel
from sensegate_edge.tasks.device_trust import DeviceTrust
from sensegate_edge.tasks.flow_store import FlowStore
from sensegate_edge.tasks.training_session import DataSplit
from sensegate_models.federation import column_statistics, label_leakage
from sensegate_models.federation.column_statistics import ColumnStats
from sensegate_models.federation.feature_encoding import CompactDataset, FeatureEncoder
from sensegate_models.federation.fedem import Dataset
from sensegate_models.federation.frames import Frame, Record, concatenate_frames, frame_from_records
from sensegate_models.network import Floats

log = logging.getLogger(__name__)

_SCORING_BATCH_ROWS = 250
_MAX_UNSCORED_BYTES = 1 << 20
_MAX_CELLS = 8_000_000  # of the training data, which then takes 16 MB
_MAX_EXPANDED_FEATURES = 100_000  # up to here, features are computed once, not for each batch
_LEAKAGE_SAMPLE_ROWS = 2000


class FlowTables:
    """Supplies the stored flows for training, and scores records in batches.

    Args:
        max_rows: Training uses this many of the newest.
    """

    def __init__(self, store: FlowStore, max_rows: int, counts: FlowCounts) -> None:
        self.store = store
        self.model: PersonalisedModel | None = None
        self.devices = DeviceTrust()
        self._max_rows, self._counts = max_rows, counts
        self._usual_columns: frozenset[str] = frozenset()
        self._unscored: list[tuple[Record, str, Message]] = []
        self._unscored_bytes = 0

    def use_model(self, model: PersonalisedModel | None) -> None:
        """Score the waiting records with the model that was in use when they came, and switch."""
        self.score_batch()
        self.model = model
        if model:
            encoder = model.spec.encoder
            optional = {column.name for column in encoder.numeric if column.has_missing}
            self._usual_columns = frozenset(set(encoder.names) - optional or encoder.names)

    def can_score(self, record: Record) -> bool:
        """Whether there is a model, and the record has over half of the columns that it expects."""
        usual = self._usual_columns
        return bool(self.model) and 2 * len(usual.intersection(record)) > len(usual)

    def refusal(self, record: Record) -> str:
        """Why the model cannot score a record."""
        missing = sorted(self._usual_columns.difference(record))
        return (
            f"the fleet's model was trained on other columns: this lacks {len(missing)} of them, "
            f"such as {', '.join(missing[:3])}. Send the same columns, or train again"
        )

    def score_later(self, record: Record, device: str, message: Message) -> None:
        """Add a record that `can_score` to the next batch."""
        if not self._unscored or self._unscored[-1][2] is not message:
            self._unscored_bytes += len(message.payload)
        self._unscored.append((record, device, message))
        if len(self._unscored) >= _SCORING_BATCH_ROWS or self._unscored_bytes > _MAX_UNSCORED_BYTES:
            self.score_batch()

    async def describe(self) -> DataStats:
        """Statistics of the stored flows' columns, and the columns that leak the label."""
        rows = positives = 0
        stats: list[ColumnStats] = []
        sample: list[tuple[Frame, NDArray[np.bool_]]] = []
        stride = min(self.store.total, self._max_rows) // _LEAKAGE_SAMPLE_ROWS + 1
        async for frame, labels, held_out in self.store.batches(self._max_rows):
            training = np.flatnonzero(~held_out)
            rows, positives = rows + len(training), positives + int(labels[training].sum())
            sample.append((frame.select(training[::stride]), labels[training[::stride]]))
            more = await asyncio.to_thread(column_statistics.column_stats, frame.select(training))
            stats = column_statistics.merge_stats([*stats, *more])
        leaking = await asyncio.to_thread(_leaking_columns, sample, stats) if sample else []
        if leaking:
            log.warning("%s", label_leakage.leakage_warning(leaking))
        return DataStats(rows, positives, tuple(stats), tuple(leaking))

    async def load_data(self, encoder: FeatureEncoder) -> DataSplit[Dataset]:
        """Encode the newest stored flows, as training rows and held-out rows."""
        model, width = self.model, len(encoder.names)
        newest = min(self._max_rows, self.store.total, _MAX_CELLS // max(width, 1))
        # Training rows fill it from the front and held-out rows from the back, so none is copied.
        values, attacks = np.empty((newest, width), np.int16), np.empty(newest, np.float32)
        current = np.zeros(newest, np.float32)  # the probabilities by the model in use
        front, back = 0, newest
        async for frame, labels, held_out in self.store.batches(newest):
            compact = await asyncio.to_thread(encoder.compact, frame)
            held_count = int(held_out.sum())
            targets = np.empty(len(labels), int)
            targets[~held_out] = np.arange(front, front := front + len(labels) - held_count)
            targets[held_out] = np.arange(back - held_count, back)
            values[targets], attacks[targets], back = compact, labels, back - held_count
            if model:
                current[targets[held_out]] = await asyncio.to_thread(
                    _attack_probabilities, model, frame.select(held_out)
                )
        datasets: list[Dataset] = [
            CompactDataset(encoder, values[side], attacks[side])
            for side in (slice(front), slice(back, None))
        ]
        if newest * encoder.width <= _MAX_EXPANDED_FEATURES:
            datasets = [side.select(slice(None)) for side in datasets]
        return DataSplit(datasets[0], datasets[1], current[back:] if model else None)

    def score_batch(self) -> None:
        """Score the waiting records together, which is far cheaper than one at a time."""
        batch, self._unscored, self._unscored_bytes = self._unscored, [], 0
        if self.model and batch:
            records, names = [record for record, _, _ in batch], self.model.spec.encoder.names
            probabilities = _attack_probabilities(self.model, frame_from_records(records, names))
            self._counts.scored += len(probabilities)
            self._counts.suspect += int((probabilities > 0.5).sum())
            for (_, device, message), probability in zip(
                batch, probabilities.tolist(), strict=True
            ):
                self.devices.observe(device, probability, message)


def _leaking_columns(
    sample: list[tuple[Frame, NDArray[np.bool_]]], stats: Sequence[ColumnStats]
) -> list[str]:
    names = [column.name for column in stats]
    frame = concatenate_frames([frame.with_columns(names) for frame, _ in sample])
    return label_leakage.find_leaking_columns(
        frame, np.concatenate([labels for _, labels in sample])
    )


def _attack_probabilities(model: PersonalisedModel, frame: Frame) -> Floats:
    return model.predict_proba(model.spec.encoder.encode(frame))
