"""The base class of every federated task, on a real gateway and in an emulation.

A subclass says what rows it has and how it uses a model. This class does the rest: it answers the
cloud's training requests (training.proto), and stores and reloads the model.
"""

import asyncio
import logging
from abc import abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from sensegate_edge.core.readings import Message, Sample
from sensegate_edge.pipeline.task import Task
from sensegate_edge.tasks.state import ResultT, TaskState
from sensegate_edge.tasks.training_session import DataSplit, TrainingSession
from sensegate_models.federation import column_statistics, feature_encoding
from sensegate_models.federation.aggregation import MIN_ROWS
from sensegate_models.federation.cohort_sums import Summand
from sensegate_models.federation.column_statistics import ColumnStats
from sensegate_models.federation.feature_encoding import FeatureEncoder
from sensegate_models.federation.fedem import Dataset, Personalisation
from sensegate_models.federation.model_spec import ModelSpec
from sensegate_models.federation.summaries import SharedColumns, rounded_summary
from sensegate_models.network import Floats
from sensegate_proto.v1 import training_pb2 as wire

if TYPE_CHECKING:
    from sensegate_edge.tasks.cohort import Membership

log = logging.getLogger(__name__)

_MAX_INLINE_SECONDS = 0.002  # work this short delays readings no more than a thread would
_MAX_REASON_LENGTH = 400
_NOMINAL_ROWS = 200  # what a gateway reports when its true counts are private


class DataStats(NamedTuple):
    """Statistics of a task's training rows.

    Attributes:
        positives: How many of the rows have label 1.
        columns: Of a tabular task: the statistics of each column.
        leaking_columns: Of a tabular task: the columns that predict the label alone.
    """

    rows: int
    positives: int
    columns: tuple[ColumnStats, ...] = ()
    leaking_columns: tuple[str, ...] = ()


class PersonalisedModel(NamedTuple):
    """A federated model, personalised for this gateway and loaded for inference."""

    predict_proba: Callable[[Floats], Floats]  # from feature rows to the probability of label 1
    spec: ModelSpec


class FederatedTask(Task):
    """A gateway's side of federated training.

    A subclass implements `describe` and `load_data`. It overrides `use_model` to check a new model
    or hand it on, `take` to receive messages of its own, and `collect` to publish readings.
    `__init__` calls `use_model` with the stored model, so a subclass calls `__init__` last.
    """

    session_class = TrainingSession

    def __init__(self, state: TaskState) -> None:
        self.state = state
        self.model: PersonalisedModel | None = None
        self._session: TrainingSession | None = None
        self._stats: DataStats | None = None  # from `introduce` until `describe`
        self._membership: Membership | None = None  # only if the gateway masks its updates
        self._lock = asyncio.Lock()
        try:
            if stored := state.load_model():
                self._activate(stored)
        except (ValueError, DecodeError) as error:
            log.warning("The stored %s model is not used: %s.", state.name, error)
            state.set_current(wire.PersonalModel())

    @abstractmethod
    async def describe(self) -> DataStats:
        """Statistics of the rows that are there to train on."""

    @abstractmethod
    async def load_data(self, encoder: FeatureEncoder) -> DataSplit[Dataset]:
        """The training and held-out rows. A tabular task makes their features with `encoder`."""

    def use_model(self, model: PersonalisedModel | None) -> None:
        """Called just before `self.model` changes. Raises ValueError to refuse the new model."""

    def on_personalised(self) -> None:
        """Called when a model has been personalised and is in use, just before it is stored."""

    def take(self, message: Message) -> bool:
        """Keep a message that is meant for this task, and return whether it was."""
        return False

    def collect(self, now: float) -> list[Sample]:
        """The readings that the task has made since the last call."""
        return []

    async def answer(self, request: wire.TrainingRequest) -> wire.TrainingReply:
        """Handle one step of a training run. A ValueError becomes an error in the reply."""
        async with self._lock:
            try:
                return await self._dispatch(request)
            except ValueError as error:
                if not request.HasField("adopt"):
                    self.state.set_status(f"does not train: {error}")
                return wire.TrainingReply(error=str(error))

    async def personalise_again(self) -> None:
        """Personalise the model in use for the rows that are there now."""
        async with self._lock:
            if (model := self.state.current.model).version:
                await self._install(model, await self._open_session(model.spec))

    async def _dispatch(self, request: wire.TrainingRequest) -> wire.TrainingReply:
        match request.WhichOneof("step"):
            case "introduce":
                return wire.TrainingReply(introduction=await self._introduce())
            case "join" if self._masks_updates:
                if not (self._membership and self._stats):
                    return wire.TrainingReply(lacks_model=True)
                return await self._membership.join(request.join, _offered(self._stats).items())
            case "standby":
                reason = "".join(filter(str.isprintable, request.standby[:_MAX_REASON_LENGTH]))
                self.state.set_status(f"does not train: {reason}")
                return wire.TrainingReply()
            case "describe" | "prepare" | "train" | "evaluate" if self._masks_updates and not (
                self._membership and self._membership.size
            ):
                if request.HasField("mask"):  # it has restarted since it joined its cohort
                    return wire.TrainingReply(lacks_model=True)
                raise ValueError("the gateway sends only masked sums, and has no cohort")
            case "describe":
                return await self._describe(request)
            case "prepare":
                await self._prepare(request.prepare)
                return wire.TrainingReply()
            case "train":
                if not 0 < request.train.learning_rate_scale <= 1:
                    raise ValueError("the learning rate's scale must be above 0 and at most 1")
                return await self._evaluate_and_train(request, request.train)
            case "evaluate":
                return await self._evaluate_and_train(request, None)
            case "adopt":
                return await self._adopt(request.adopt, request.mid_run)
        raise ValueError("the gateway does not know this training step; upgrade it")

    @property
    def _masks_updates(self) -> bool:
        return self.state.is_masked and not self.state.is_private

    async def _introduce(self) -> wire.Introduction:
        """Say how the gateway trains, or nothing if it has too few rows."""
        stats, self._stats, self._session = await self.describe(), None, None
        if stats.rows < MIN_ROWS:
            self.state.set_status(f"does not train: it had under {MIN_ROWS} rows at the last run")
            return wire.Introduction()
        self._stats, has_table = stats, bool(stats.columns)
        if not self._masks_updates:
            self.state.set_status("")
            kind = wire.Introduction.NOISED if self.state.is_private else wire.Introduction.PLAIN
            return wire.Introduction(updates=kind, has_table=has_table)
        # Imported only now, because `cryptography` takes much memory.
        from sensegate_edge.tasks.cohort import Membership

        self._membership = self._membership or Membership(self.state)
        return await self._membership.introduce(has_table)

    async def _describe(self, request: wire.TrainingRequest) -> wire.TrainingReply:
        """As much of the rows' statistics as may leave the site."""
        stats, self._stats = self._stats or await self.describe(), None
        if stats.rows < MIN_ROWS:
            return wire.TrainingReply()
        if self._membership:
            names = list(request.describe.columns)
            if not set(names).issubset(_offered(stats).numeric):
                raise ValueError("the cloud asked about a column that the gateway has not offered")
            by_name = {column.name: column for column in stats.columns}
            secret = self._membership.secret
            figures = rounded_summary(stats.rows, stats.positives, by_name, names, secret)
            return await self._membership.masked(Summand.of(figures), request)
        columns = column_statistics.suppress_small_counts(stats.columns)
        if self.state.is_private:
            stats = DataStats(_NOMINAL_ROWS, _NOMINAL_ROWS // 2)
            columns = feature_encoding.names_and_types_only(columns)
        if self.state.is_masked:
            columns = [column for column in columns if column.name in self.state.public_columns]
        summary = wire.DataSummary(
            rows=stats.rows,
            positives=stats.positives,
            columns=[wire.DataSummary.Column(**column.message_fields()) for column in columns],
            leaking_columns=stats.leaking_columns,
        )
        return wire.TrainingReply(summary=summary)

    async def _prepare(self, message: wire.ModelSpec) -> None:
        """Load the rows to train on. Only a session that is made here ever answers the cloud."""
        self._session = None  # so that two sets of rows are never in memory together
        session = await self._open_session(message)
        if len(session.data.training.labels) < MIN_ROWS:
            raise ValueError(f"it has under {MIN_ROWS} rows of the kind that this model takes")
        if membership := self._membership:
            await self.state.compute(lambda: session.hide_rows(membership.secret))
        elif self.state.is_masked:
            session.hide_columns(self.state.public_columns)
        self._session = session

    async def _open_session(self, message: wire.ModelSpec) -> TrainingSession:
        spec = ModelSpec.from_message(message)
        data = await self.load_data(spec.encoder)
        if (width := data.training.select(slice(0)).features.shape[1]) != spec.shape.inputs:
            raise ValueError(
                f"the model takes {spec.shape.inputs} features and this gateway makes {width}. "
                "Run the same version of SenseGate on the cloud and the gateway"
            )
        return self.session_class(message, spec, data, self.state.mixture_weights)

    async def _evaluate_and_train(
        self, request: wire.TrainingRequest, step: wire.TrainStep | None
    ) -> wire.TrainingReply:
        """Without a step, only evaluate. A private gateway never sends an evaluation."""
        session = self._session
        if session is None or not session.set_weights(step.start if step else request.evaluate):
            return wire.TrainingReply(lacks_model=True)
        if self.state.is_private:
            if step is None:
                return wire.TrainingReply()
            rho = await self.state.spend_privacy_budget()
            return await self.state.compute(lambda: session.noised_reply(step, rho))

        async def run(work: Callable[[], ResultT]) -> ResultT:
            is_quick = session.last_training_seconds < _MAX_INLINE_SECONDS
            result = work() if is_quick else await self.state.compute(work)
            self.state.set_mixture_weights(session.kept)
            return result

        if membership := self._membership:
            summand = await run(lambda: session.summand(step, membership.size))
            return await membership.masked(summand, request)
        return await run(lambda: session.plain_reply(step))

    async def _adopt(self, step: wire.AdoptStep, mid_run: bool) -> wire.TrainingReply:
        """Switch to the model that the cloud names, or ask for it if it is not here."""
        current, session = self.state.current.model, self._session
        if (current.version, current.weights.digest) == (step.version, step.weights.digest):
            if mid_run:
                return wire.TrainingReply()
        elif not step.version:
            self._activate(wire.PersonalModel())
            await self.state.save_model()
        else:
            if not mid_run:
                self._session = None
            if step.HasField("spec"):
                if session is None or session.spec_message != step.spec or mid_run:
                    session = await self._open_session(step.spec)
            elif mid_run or not (session and session.set_weights(step.weights)):
                self._session = session
                return wire.TrainingReply(lacks_model=True)
            await self._install(step, session)
        self._session = None
        return wire.TrainingReply()

    async def _install(self, step: wire.AdoptStep, session: TrainingSession) -> None:
        """Personalise a model on the session's rows, use it, and store it."""
        if not session.set_weights(step.weights):
            raise ValueError("the model came without its weights")
        is_optional = step.unless_worse and step.version > self.state.current.model.version
        if is_optional and await self.state.compute(session.is_worse_than_current):
            raise ValueError(
                "it makes more errors on the gateway's own rows than the model in use. "
                "`sensegate models use` overrides this"
            )
        self._activate(await self.state.compute(lambda: session.personal_model(step.version)))
        self.on_personalised()
        await self.state.save_model()

    def _activate(self, personal: wire.PersonalModel) -> None:
        """Start to use a model, or none if its version is 0. On ValueError, nothing changes."""
        model = None
        if personal.model.version:
            spec = ModelSpec.from_message(personal.model.spec)
            forward = self.state.load_network(
                spec.mixture(personal.model.weights.quantized).fused()
            )
            own = Personalisation(
                np.array(personal.mixture_weights, np.float32), personal.logit_offset
            )
            model = PersonalisedModel(lambda rows: own.predict_proba(forward(rows).T), spec)
        self.use_model(model)
        self.model = model
        self.state.set_current(personal)


def _offered(stats: DataStats) -> SharedColumns:
    return SharedColumns.offered(stats.columns, stats.leaking_columns)
