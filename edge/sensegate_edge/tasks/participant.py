"""A gateway's side of a training run, whatever the task."""

import asyncio
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sensegate_models.federation import fedem
from sensegate_models.federation.aggregation import MIN_ROWS, clipped
from sensegate_models.federation.columns import Encoding, Scale
from sensegate_models.federation.fedem import Examples
from sensegate_models.federation.mixture import Mixture, checked_shape, pack, unpack
from sensegate_models.network import Floats
from sensegate_proto.v1 import training_pb2 as wire


class Split(NamedTuple):
    training: Examples
    held_out: Examples


def split(features: Floats, labels: NDArray[np.generic], held_out: NDArray[np.bool_]) -> Split:
    examples = Examples(np.asarray(features, np.float32), labels.astype(np.float32))
    return Split(examples.where(~held_out), examples.where(held_out))


def read_model(model: wire.Model) -> tuple[Mixture, Encoding]:
    """Raises ValueError unless the model is whole and finite."""
    shape = checked_shape(model.components, model.inputs, model.hidden, model.activation)
    numeric = tuple(Scale(each.name, each.mean, each.spread) for each in model.numeric_columns)
    encoding = Encoding(numeric, tuple(model.text_columns))
    return Mixture(shape, unpack(model.weights, shape)), encoding


class Trainee(ABC):
    """What a task brings to a run."""

    @abstractmethod
    async def summarise(self) -> wire.DataSummary:
        """Describe the rows that are there to train on."""

    @abstractmethod
    async def examples(self, encoding: Encoding) -> Split: ...

    @abstractmethod
    async def adopt(self, personal: wire.PersonalModel) -> None:
        """Put a finished model to use, and keep it."""


@dataclass
class _Session:
    """What is held from a run's first model to its last."""

    model: wire.Model
    mixture: Mixture
    shares: Floats
    rows: Split

    @property
    def may_send(self) -> bool:
        return len(self.rows.training.labels) >= MIN_ROWS

    def train(self, step: wire.TrainStep) -> wire.TrainingReply:
        if step.model != self.model.id:
            raise ValueError("the gateway does not hold the model of this round")
        if not 0 < step.pace <= 1:
            raise ValueError("the pace must be above 0 and at most 1")
        if not self.may_send:
            return wire.TrainingReply()
        rng = np.random.default_rng(step.seed)
        change = fedem.local_update(self.mixture, self.shares, self.rows.training, step.pace, rng)
        return wire.TrainingReply(update=wire.ModelUpdate(change=pack(clipped(change))))

    def evaluate(self) -> wire.TrainingReply:
        self.shares, loss = fedem.personalise(self.mixture, self.shares, self.rows.training)
        if not self.may_send:
            return wire.TrainingReply()
        counts = fedem.confusion(self.mixture, self.shares, self.rows.held_out)
        return wire.TrainingReply(evaluation=wire.Evaluation(loss=loss, **counts._asdict()))


class Participant:
    def __init__(self, trainee: Trainee) -> None:
        self._trainee = trainee
        self._session: _Session | None = None
        self._one_at_a_time = asyncio.Lock()

    async def answer(self, request: wire.TrainingRequest) -> wire.TrainingReply:
        async with self._one_at_a_time:
            try:
                return await self._answer(request)
            except ValueError as error:
                return wire.TrainingReply(error=str(error))

    async def _answer(self, request: wire.TrainingRequest) -> wire.TrainingReply:
        if request.HasField("describe"):
            self._session = None
            summary = await self._trainee.summarise()
            return wire.TrainingReply(summary=summary if summary.rows >= MIN_ROWS else None)
        if request.HasField("model"):
            self._session = await self._receive(request.model)
        if (session := self._session) is None:
            raise ValueError("the gateway does not hold the model of this round")
        if request.HasField("train"):
            return await asyncio.to_thread(session.train, request.train)
        if not request.HasField("evaluate"):
            raise ValueError("the gateway does not know this training step; upgrade it")
        reply = await asyncio.to_thread(session.evaluate)
        if version := request.evaluate.adopt_as_version:
            shares = session.shares.tolist()
            await self._trainee.adopt(
                wire.PersonalModel(model=session.model, shares=shares, version=version)
            )
            self._session = None
        return reply

    async def _receive(self, model: wire.Model) -> _Session:
        mixture, encoding = read_model(model)
        held = self._session
        if held and held.model.id.run == model.id.run and held.mixture.shape == mixture.shape:
            return _Session(model, mixture, held.shares, held.rows)
        rows = await self._trainee.examples(encoding)
        if (width := rows.training.features.shape[1]) != model.inputs:
            raise ValueError(
                f"the model takes {model.inputs} features and this gateway makes {width}. "
                "Run the same version of SenseGate on the cloud and the gateway"
            )
        return _Session(model, mixture, fedem.even_shares(mixture), rows)
