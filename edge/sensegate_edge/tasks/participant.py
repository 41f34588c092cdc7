"""A gateway's side of a training run, whatever the task."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable
from math import inf
from time import thread_time
from typing import Generic, NamedTuple, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from sensegate_models.federation import columns, fedem, noise
from sensegate_models.federation.aggregation import MIN_ROWS, clipped
from sensegate_models.federation.columns import ColumnSummary, Encoding, Scale
from sensegate_models.federation.fedem import Examples, ExampleSource, Personal
from sensegate_models.federation.mixture import Mixture, Shape, checked_shape
from sensegate_models.federation.packing import MODEL_BITS, UPDATE_BITS, pack, unpack
from sensegate_models.federation.scores import confusion, pooled
from sensegate_models.network import Floats
from sensegate_proto.v1 import training_pb2 as wire

Result = TypeVar("Result")
Source = TypeVar("Source", bound=ExampleSource, covariant=True)

HOLD_OUT_ONE_IN = 10
_BRIEF_SECONDS = 0.002  # such work delays readings no more than a thread would, and costs less
_GOLDEN_JUMP = 0x9E3779B97F4A7C15F39CC0605CEDC835  # what PCG64 itself sets streams apart by
_NOMINAL_ROWS = 200  # what a gateway claims when its counts are private


class Split(NamedTuple, Generic[Source]):
    training: Source
    held_out: Source
    errors_in_use: int | None = None  # of the model in use, on the held-out rows


def split(
    features: Floats, labels: NDArray[np.generic], held_out: NDArray[np.bool_]
) -> Split[Examples]:
    examples = Examples(np.asarray(features, np.float32), labels.astype(np.float32))
    return Split(examples.where(~held_out), examples.where(held_out))


class Description(NamedTuple):
    rows: int
    positives: int
    columns: tuple[ColumnSummary, ...] = ()
    giveaways: tuple[str, ...] = ()


class Design(NamedTuple):
    shape: Shape
    encoding: Encoding
    fleet_rate: float | None

    @classmethod
    def read(cls, sent: wire.Design) -> "Design":
        """Raises ValueError unless it is whole and finite."""
        shape = checked_shape(sent.components, sent.inputs, sent.hidden, sent.activation)
        numeric = [Scale(c.name, c.mean, c.spread, c.has_gaps) for c in sent.numeric_columns]
        encoding = Encoding(tuple(numeric), tuple(sent.text_columns))
        rate = sent.fleet_rate if sent.HasField("fleet_rate") else None
        if (rate is not None and not 0 < rate < 1) or encoding.width not in (0, shape.inputs):
            raise ValueError("the model's design contradicts itself")
        if not 0 <= sent.weight_decay <= 1:
            raise ValueError("the weight decay must be from 0 to 1")
        return cls(shape, encoding, rate)

    def mixture(self, packed: bytes) -> Mixture:
        return Mixture(self.shape, unpack(packed, MODEL_BITS, self.shape.size))


class Trainee(ABC):
    """What a task brings to a run."""

    is_private = False  # then noisy updates are all that it sends of its rows

    @abstractmethod
    async def describe(self) -> Description:
        """The rows that are there to train on."""

    @abstractmethod
    async def examples(self, encoding: Encoding) -> Split[ExampleSource]: ...

    @abstractmethod
    def model_in_use(self) -> wire.AdoptStep: ...

    @abstractmethod
    async def adopt(self, personal: wire.PersonalModel) -> None:
        """Put a finished model to use, and keep it."""

    async def spend(self) -> float:
        """Take one update's rho from the privacy budget. Raises ValueError if it is used up."""
        raise NotImplementedError

    async def compute(self, work: Callable[[], Result]) -> Result:
        """In a thread, so that readings keep flowing."""
        return await asyncio.to_thread(work)


class _Session:
    """What is held from the start of a run to its end."""

    def __init__(self, sent: wire.Design, design: Design, rows: Split[ExampleSource]) -> None:
        self.sent, self.design, self.rows = sent, design, rows
        self.digest, self.packed = 0, b""
        self._rng = np.random.default_rng(0)
        self._first_state = self._rng.bit_generator.state
        self._recipe = fedem.IN_A_ROUND._replace(decay=sent.weight_decay)
        self.last_training = inf  # CPU seconds
        self._tested: tuple[Mixture, Personal, wire.Evaluation] | None = None

    def receive(self, weights: wire.Weights) -> bool:
        """Whether these weights are now held."""
        if packed := weights.packed:  # which protobuf copies each time that it is read
            self.digest, self.packed, self._tested = weights.digest, packed, None
        return bool(self.packed) and self.digest == weights.digest

    def personalised(self) -> tuple[Mixture, Personal, float]:
        mixture = self.design.mixture(self.packed)
        return mixture, *fedem.personalise(mixture, self.rows.training, self.design.fleet_rate)

    def tested(self) -> tuple[Mixture, Personal, wire.Evaluation]:
        """Kept, because the weights that end one round start the next."""
        if self._tested is None:
            mixture, personal, loss = self.personalised()
            _, held_out, errors = self.rows
            counts = pooled(
                confusion(personal.chances(mixture.logits(features)), labels)
                for features, labels in fedem.batches(held_out)
            )
            evaluation = wire.Evaluation(loss=loss, errors_in_use=errors, **counts._asdict())
            self._tested = mixture, personal, evaluation
        return self._tested

    def work(self, step: wire.TrainStep | None) -> wire.TrainingReply:
        """Test the weights, and with a step, train from them too."""
        began = thread_time()
        mixture, personal, evaluation = self.tested()
        if step is None:
            return wire.TrainingReply(evaluation=evaluation)
        rng = self._rng
        rng.bit_generator.state = self._first_state  # a new generator would cost ten times as much
        cast(np.random.PCG64, rng.bit_generator).advance(step.seed * _GOLDEN_JUMP)
        recipe, (shares, offset) = self._recipe, personal
        change = clipped(
            fedem.local_update(mixture, shares, self.rows.training, step.pace, rng, recipe, offset)
        )
        packed = pack(change, UPDATE_BITS, rng)
        self.last_training = thread_time() - began
        return wire.TrainingReply(evaluation=evaluation, change=packed)

    def work_privately(self, pace: float, rho: float) -> wire.TrainingReply:
        rng = np.random.default_rng()  # never the cloud's seed, which would undo the noise
        mixture = self.design.mixture(self.packed)
        change = clipped(noise.private_update(mixture, self.rows.training, pace, rho, rng))
        return wire.TrainingReply(change=pack(change, UPDATE_BITS, rng))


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

    async def personalise_again(self) -> None:
        """Fit the model in use to the rows that are there now."""
        async with self._one_at_a_time:
            if (model := self._trainee.model_in_use()).version:
                await self._put_to_use(model.version, model.weights, await self._open(model.design))

    async def _answer(self, request: wire.TrainingRequest) -> wire.TrainingReply:
        match request.WhichOneof("step"):
            case "describe":
                return wire.TrainingReply(summary=self._summary(await self._trainee.describe()))
            case "prepare":
                self._session = None  # so that two sets of rows are never held
                self._session = await self._open(request.prepare)
                return wire.TrainingReply()
            case "train":
                if not 0 < request.train.pace <= 1:
                    raise ValueError("the pace must be above 0 and at most 1")
                return await self._work(request.train.start, request.train)
            case "check":
                return await self._work(request.check, None)
            case "adopt":
                return await self._adopt(request.adopt, request.mid_run)
        raise ValueError("the gateway does not know this training step; upgrade it")

    def _summary(self, found: Description) -> wire.DataSummary | None:
        if found.rows < MIN_ROWS:
            return None
        shared = columns.shareable(found.columns)
        if self._trainee.is_private:
            found, shared = (
                Description(_NOMINAL_ROWS, _NOMINAL_ROWS // 2),
                columns.kinds_only(shared),
            )
        return wire.DataSummary(
            rows=found.rows,
            positives=found.positives,
            columns=[wire.DataSummary.Column(**each._asdict()) for each in shared],
            giveaways=found.giveaways,
        )

    async def _open(self, sent: wire.Design) -> _Session:
        design = Design.read(sent)
        rows = await self._trainee.examples(design.encoding)
        if (width := rows.training.where(slice(0)).features.shape[1]) != design.shape.inputs:
            raise ValueError(
                f"the model takes {design.shape.inputs} features and this gateway makes {width}. "
                "Run the same version of SenseGate on the cloud and the gateway"
            )
        return _Session(sent, design, rows)

    async def _work(self, weights: wire.Weights, step: wire.TrainStep | None) -> wire.TrainingReply:
        session = self._session
        if session is None or not session.receive(weights):
            return wire.TrainingReply(lacks_model=True)
        if len(session.rows.training.labels) < MIN_ROWS:
            return wire.TrainingReply()
        if not self._trainee.is_private:
            if session.last_training < _BRIEF_SECONDS:
                return session.work(step)
            return await self._trainee.compute(lambda: session.work(step))
        if step is None:
            return wire.TrainingReply()
        rho = await self._trainee.spend()
        return await self._trainee.compute(lambda: session.work_privately(step.pace, rho))

    async def _adopt(self, step: wire.AdoptStep, mid_run: bool) -> wire.TrainingReply:
        held, session = self._trainee.model_in_use(), self._session
        if (held.version, held.weights.digest) == (step.version, step.weights.digest):
            if mid_run:
                return wire.TrainingReply()
        elif not step.version:
            await self._trainee.adopt(wire.PersonalModel())
        elif step.HasField("design"):
            if session is None or session.sent != step.design:
                session = await self._open(step.design)
            await self._put_to_use(step.version, step.weights, session)
        elif session and session.receive(step.weights):
            await self._put_to_use(step.version, step.weights, session)
        else:
            return wire.TrainingReply(lacks_model=True)
        self._session = None
        return wire.TrainingReply()

    async def _put_to_use(self, version: int, weights: wire.Weights, session: _Session) -> None:
        if not session.receive(weights):
            raise ValueError("the model came without its weights")
        _, (shares, offset), _ = await self._trainee.compute(session.personalised)
        held = wire.Weights(digest=session.digest, packed=session.packed)
        model = wire.AdoptStep(version=version, weights=held, design=session.sent)
        await self._trainee.adopt(
            wire.PersonalModel(model=model, shares=shares.tolist(), offset=offset)
        )
