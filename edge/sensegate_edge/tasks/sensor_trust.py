"""The sensor-trust task: learn together what a faulty sensor looks like."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from sensegate_edge.pipeline.score import Scorer
from sensegate_edge.readings import Message
from sensegate_edge.site import Site
from sensegate_edge.tasks import Task, TaskSettings
from sensegate_edge.tasks.participant import Description, Split, split
from sensegate_edge.tasks.site_task import Model, SiteTask
from sensegate_models.federation.columns import Encoding
from sensegate_models.federation.fedem import Examples
from sensegate_models.federation.scores import confusion
from sensegate_models.network import Floats, sigmoid
from sensegate_models.sensor_trust import bundled_network
from sensegate_models.sensor_trust.memory import FEATURES


@dataclass(frozen=True, kw_only=True)
class SensorTrustSettings(TaskSettings):
    name: ClassVar[str] = "sensor-trust"

    @property
    def sends(self) -> str:
        return (
            f"A row describes one sensor's window, with or without a made-up fault. {super().sends}"
        )

    def open(self, site: Site, scorer: Scorer) -> Task:
        return SensorTrust(self, site, scorer)


class SensorTrust(SiteTask):
    def __init__(self, settings: SensorTrustSettings, site: Site, scorer: Scorer) -> None:
        self._scorer = scorer
        self._opted_out = settings.opted_out()
        super().__init__(settings, site)

    def take(self, message: Message) -> bool:
        return False  # it learns from the readings that the scorer sees anyway

    def use(self, model: Model | None) -> None:
        if model and model.design.shape.inputs != FEATURES:
            raise ValueError("it was trained on the features of another version of SenseGate")
        self._scorer.use_model(model.predict if model else None)

    async def describe(self) -> Description:
        labels = self._rows().training.labels
        return Description(len(labels), int(np.count_nonzero(labels)))

    async def examples(self, encoding: Encoding) -> Split[Examples]:
        training, held_out, _ = self._rows()
        predict = self.model.predict if self.model else _bundled_chances
        errors = confusion(predict(held_out.features), held_out.labels).errors
        return Split(training, held_out, errors)

    def _rows(self) -> Split[Examples]:
        return split(*self._scorer.training_rows(self._opted_out))


def _bundled_chances(rows: Floats) -> Floats:
    return sigmoid(bundled_network().logits(rows))[:, 0]
