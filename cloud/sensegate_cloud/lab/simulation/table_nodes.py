"""The simulated nodes of a table emulation, grouped in shards that can live in other processes.

In `sensegate emulate table`, each node stands for a gateway, and trains a federated model on its
own part of one labelled table of network flows.
"""

from collections.abc import Mapping
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from sensegate_cloud.lab.simulation.table_loading import LabelledTable
from sensegate_edge.tasks.base import DataStats, FederatedTask
from sensegate_edge.tasks.state import TaskState
from sensegate_edge.tasks.training_session import (
    HOLD_OUT_ONE_IN,
    DataSplit,
    TrainingSession,
    split_examples,
)
from sensegate_models.federation import column_statistics, fedem
from sensegate_models.federation.aggregation import MIN_ROWS
from sensegate_models.federation.feature_encoding import FeatureEncoder
from sensegate_models.federation.fedem import Examples, Personalisation
from sensegate_models.federation.metrics import ConfusionMatrix, confusion_matrix
from sensegate_models.federation.model_spec import ModelSpec
from sensegate_models.network import Floats
from sensegate_proto.v1 import training_pb2 as wire

Rows = NDArray[np.int64]
Fault = Literal["mislabel", "scale", "reverse"]

_MAX_QUIET_ATTACK_RATE = 0.02  # a node is "quiet" if fewer of its training rows are attacks


class _ScalingSession(TrainingSession):
    """That of a faulty node, whose training gives updates that are ten times too long."""

    factor = 10

    def local_update(self, step: wire.TrainStep) -> Floats:
        return super().local_update(step) * np.float32(self.factor)


class _ReversingSession(_ScalingSession):
    factor = -10


_FAULTY_SESSIONS = {"scale": _ScalingSession, "reverse": _ReversingSession}


class TableNode(FederatedTask):
    """A node that trains on some rows of a table, and holds out every tenth.

    Args:
        fault: Whether it flips all of its labels, or multiplies its updates by 10 or -10.
    """

    def __init__(
        self, table: LabelledTable, rows: Rows, state: TaskState, fault: Fault | None
    ) -> None:
        super().__init__(state)
        self.session_class = _FAULTY_SESSIONS.get(fault or "", TrainingSession)
        self._frame = table.frame.select(rows)
        self._labels = table.labels[rows] ^ (fault == "mislabel")
        self._held_out = np.arange(1, len(rows) + 1) % HOLD_OUT_ONE_IN == 0
        self._encoded: tuple[FeatureEncoder, DataSplit[Examples]] | None = None

    async def describe(self) -> DataStats:
        labels = self._labels[~self._held_out]
        if len(labels) < MIN_ROWS:
            return DataStats(0, 0)
        stats = column_statistics.column_stats(self._frame.select(~self._held_out))
        return DataStats(len(labels), int(labels.sum()), tuple(stats))

    async def load_data(self, encoder: FeatureEncoder) -> DataSplit[Examples]:
        return self.encoded(encoder)

    def encoded(self, encoder: FeatureEncoder) -> DataSplit[Examples]:
        """Its rows as features. They are cached for the last encoder."""
        if self._encoded is None or self._encoded[0] != encoder:
            rows = split_examples(encoder.encode(self._frame), self._labels, self._held_out)
            self._encoded = encoder, rows
        return self._encoded[1]


class Shard:
    """Some nodes with their test rows, by node number.

    Methods return lists, which a fleet joins. No result depends on how nodes are grouped in shards.
    """

    def __init__(self, nodes: Mapping[int, TableNode], tests: Mapping[int, LabelledTable]) -> None:
        self.nodes, self._test_rows = nodes, tests

    def split(self, count: int) -> list["Shard"]:
        """Divide the nodes evenly into `count` shards."""
        return [
            Shard(
                {index: self.nodes[index] for index in part},
                {index: self._test_rows[index] for index in part},
            )
            for part in (each.tolist() for each in np.array_split(list(self.nodes), count))
        ]

    def encode(self, spec: wire.ModelSpec) -> list[None]:
        """Encode all rows for a run's model. The methods below need this first."""
        self._spec = ModelSpec.from_message(spec)
        encoder = self._spec.encoder
        self._training = {
            index: node.encoded(encoder).training for index, node in self.nodes.items()
        }
        self._tests = {
            index: Examples(encoder.encode(frame), labels.astype(np.float32))
            for index, (frame, labels, _) in self._test_rows.items()
        }
        return []

    def training_rows(self) -> list[Examples]:
        return list(self._training.values())

    def test_rows(self) -> list[Examples]:
        return list(self._tests.values())

    def test_attacks(self) -> list[Floats]:
        """The features of all test rows that are attacks, as a list of one array."""
        return [np.vstack([features[labels > 0] for features, labels in self._tests.values()])]

    def test(
        self, quantized: bytes, counted: NDArray[np.bool_], delivered: bool
    ) -> list[ConfusionMatrix]:
        """The confusion matrix of some weights on the test rows of each node in the mask `counted`.

        With `delivered`, a node uses the personalisation that it has stored. Otherwise it fits one
        now.
        """
        mixture, matrices = self._spec.mixture(quantized), []
        for index, (features, labels) in self._tests.items():
            if counted[index]:
                if delivered:
                    personalisation = self._personalisation(index)
                else:
                    kept = self.nodes[index].state.mixture_weights.weights
                    start = np.array(kept, np.float32) if kept else None
                    rows, rate = self._training[index], self._spec.positive_rate
                    personalisation, _ = fedem.personalise(mixture, rows, rate, start)
                matrices.append(
                    confusion_matrix(
                        personalisation.predict_proba(mixture.logits(features)), labels
                    )
                )
        return matrices

    def quiet_recalls(
        self, quantized: bytes, counted: NDArray[np.bool_], attacks: Floats
    ) -> list[float]:
        """The fraction of `attacks` that is detected, by each node that has seen hardly any."""
        logits = self._spec.mixture(quantized).logits(attacks)
        return [
            float((self._personalisation(index).predict_proba(logits) > 0.5).mean())
            for index, (_, labels) in self._training.items()
            if counted[index] and len(labels) >= MIN_ROWS and labels.mean() < _MAX_QUIET_ATTACK_RATE
        ]

    def _personalisation(self, index: int) -> Personalisation:
        stored = self.nodes[index].state.current
        return Personalisation(np.array(stored.mixture_weights, np.float32), stored.logit_offset)
