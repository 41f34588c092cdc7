"""What the tasks of a real gateway share: the last good model, kept and in use."""

import logging
from abc import abstractmethod
from collections.abc import Callable

import numpy as np

from sensegate_edge.readings import Sample
from sensegate_edge.site import Site
from sensegate_edge.tasks.participant import Participant, Trainee, read_model
from sensegate_models.federation.columns import Encoding
from sensegate_models.federation.fedem import probability
from sensegate_models.network import Floats
from sensegate_proto.v1 import training_pb2 as wire

Predict = Callable[[Floats], Floats]
"""From feature rows to the chance that each one's label is 1."""

log = logging.getLogger(__name__)


class SiteTask(Trainee):
    def __init__(self, name: str, site: Site) -> None:
        self._site = site
        self._key = f"model/{name}"
        self._participant = Participant(self)
        if kept := site.journal.load(self._key):
            try:
                self._load(wire.PersonalModel.FromString(kept.data))
            except ValueError as error:
                log.warning("The kept %s model is not used: %s. Train a new one.", name, error)
                site.journal.counters[self._key] = 0

    @abstractmethod
    def use(self, predict: Predict, encoding: Encoding, inputs: int) -> None:
        """Score with this model from now on. Raises ValueError if it does not fit."""

    def collect(self, now: float) -> list[Sample]:
        return []

    async def answer(self, request: wire.TrainingRequest) -> wire.TrainingReply:
        return await self._participant.answer(request)

    async def adopt(self, personal: wire.PersonalModel) -> None:
        self._load(personal)
        self._site.journal.save(self._key, personal.SerializeToString())
        await self._site.journal.commit()

    def _load(self, personal: wire.PersonalModel) -> None:
        mixture, encoding = read_model(personal.model)
        forward = self._site.runtime.load(mixture.fused())
        shares = np.array(personal.shares, np.float32)
        self.use(lambda rows: probability(forward(rows), shares), encoding, mixture.shape.inputs)
        self._site.journal.counters[self._key] = personal.version
