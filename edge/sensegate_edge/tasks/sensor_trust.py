"""The sensor-trust task: gateways train the sensor fault detector together.

It needs no labels. The scorer supplies feature rows of its own sensors' time windows, as they were
(label 0) and with synthetic faults injected (label 1), and it is given the resulting model.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from sensegate_edge.pipeline.context import AgentContext
from sensegate_edge.pipeline.places import PlaceRule
from sensegate_edge.pipeline.score import Scorer
from sensegate_edge.pipeline.task import Task
from sensegate_edge.tasks import TaskSettings, opt_out_filter
from sensegate_edge.tasks.base import DataStats, FederatedTask, PersonalisedModel
from sensegate_edge.tasks.state import GatewayTaskState, TaskState
from sensegate_edge.tasks.training_session import DataSplit, split_examples
from sensegate_models.federation.feature_encoding import FeatureEncoder
from sensegate_models.federation.fedem import Examples
from sensegate_models.network import Floats, sigmoid
from sensegate_models.sensor_trust import bundled_network
from sensegate_models.sensor_trust.verdict_replay import VerdictReplay


@dataclass(frozen=True, kw_only=True)
class SensorTrustSettings(TaskSettings):
    """Train the sensor fault detector with the fleet, on this gateway's own history."""

    name: ClassVar[str] = "sensor-trust"

    @property
    def sends(self) -> str:
        return (
            f"A row describes one sensor's window, with or without a made-up fault. {super().sends}"
        )

    def open(self, context: AgentContext, scorer: Scorer, places: Sequence[PlaceRule]) -> Task:
        return SensorTrustTask(GatewayTaskState(self, context), scorer, places)


class SensorTrustTask(FederatedTask):
    """Connects the scorer's training rows and its shared model to federated training."""

    def __init__(self, state: TaskState, scorer: Scorer, places: Sequence[PlaceRule] = ()) -> None:
        self._scorer = scorer
        self._is_opted_out = opt_out_filter(places)
        super().__init__(state)

    def use_model(self, model: PersonalisedModel | None) -> None:
        """Give the scorer the new model. Raises ValueError if its features differ from ours."""
        if model and model.spec.shape.inputs != len(bundled_network().hidden_weights):
            raise ValueError("it was trained on the features of another version of SenseGate")
        self._scorer.use_model(model.predict_proba if model else None)

    async def describe(self) -> DataStats:
        """Count the training rows, and those with a fault."""
        _, labels, held_out = self._scorer.training_rows(self._is_opted_out)
        return DataStats(int(np.count_nonzero(~held_out)), int(np.count_nonzero(labels[~held_out])))

    async def load_data(self, encoder: FeatureEncoder) -> DataSplit[Examples]:
        """The scorer's rows, and the final verdicts on the held-out ones."""
        features, labels, held_out = self._scorer.training_rows(self._is_opted_out)
        margins, weight = self._scorer.training_margins(self._is_opted_out)
        shared = (self.model.predict_proba if self.model else _bundled_predict_proba)(features)
        examples = Examples(features, labels.astype(np.float32))
        replay = VerdictReplay.of(examples, held_out, margins, shared, weight)
        return split_examples(features, labels, held_out)._replace(
            current=replay.verdicts(shared[held_out]), replay=replay
        )


def _bundled_predict_proba(rows: Floats) -> Floats:
    """The probability of a fault by the bundled model, which is used until a federated one is."""
    return sigmoid(bundled_network().logits(rows))[:, 0]
