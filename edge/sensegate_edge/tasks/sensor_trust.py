"""The sensor-trust task: learn together what a faulty sensor looks like."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from sensegate_edge.pipeline.score import Scorer
from sensegate_edge.readings import Message
from sensegate_edge.site import Site
from sensegate_edge.tasks import Task, TaskSettings
from sensegate_edge.tasks.participant import Split, split
from sensegate_edge.tasks.site_task import Predict, SiteTask
from sensegate_models.federation.columns import Encoding
from sensegate_models.sensor_trust import bundled_network
from sensegate_proto.v1.training_pb2 import DataSummary


@dataclass(frozen=True, kw_only=True)
class SensorTrustSettings(TaskSettings):
    name: ClassVar[str] = "sensor-trust"

    def open(self, site: Site, scorer: Scorer) -> Task:
        return SensorTrust(site, scorer)


class SensorTrust(SiteTask):
    def __init__(self, site: Site, scorer: Scorer) -> None:
        self._scorer = scorer
        super().__init__(SensorTrustSettings.name, site)

    def take(self, message: Message) -> bool:
        return False  # it learns from the readings that the scorer sees anyway

    def use(self, predict: Predict, encoding: Encoding, inputs: int) -> None:
        if inputs != len(bundled_network().hidden_weights):
            raise ValueError("it was trained on the features of another version of SenseGate")
        self._scorer.use_model(predict)

    async def summarise(self) -> DataSummary:
        labels = (await self.examples(Encoding())).training.labels
        return DataSummary(rows=len(labels), positives=int(np.count_nonzero(labels)))

    async def examples(self, encoding: Encoding) -> Split:
        return split(*self._scorer.training_rows())
