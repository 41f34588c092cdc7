"""What a federated task needs of its host: storage, a privacy account, a clock and CPU."""

import asyncio
import logging
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

import orjson
from google.protobuf.message import DecodeError

from sensegate_edge.pipeline.context import AgentContext
from sensegate_edge.store.counters import ModelInUse, stored_as
from sensegate_edge.store.journal import Journal
from sensegate_edge.store.names import TRAINING_SNAPSHOT
from sensegate_edge.tasks import TaskSettings
from sensegate_models.federation.cohort_sums import MIN_COHORT
from sensegate_models.federation.differential_privacy import PrivacyBudget, epsilon_from_rho
from sensegate_models.network import Floats, Network
from sensegate_proto.v1.training_pb2 import MixtureWeights, PersonalModel, StoredCohort

log = logging.getLogger(__name__)

ResultT = TypeVar("ResultT")

COHORT_SNAPSHOT = "cohort/"  # followed by the task's name
_NO_COHORT_YET = f"has no cohort yet, and trains only in one of {MIN_COHORT} or more gateways"
_RHO_UNITS = 1e12  # counters hold integers, so rho is stored in these fractions


@dataclass(slots=True)
class PrivacySpent:
    """How much of its zCDP budget a task has spent. The counter's key is the task's name."""

    rho_units: int = stored_as("privacy-spent")


def assume_trained_until(
    journal: Journal, task: str, epsilon: float | None, stopped: float
) -> None:
    """After a restore, assume that the replaced gateway trained all that it could.

    So its privacy budget counts as spent, and its cohort as used up to the time `stopped`.
    """
    if epsilon:
        account = journal.counters.get(PrivacySpent, task)
        whole = math.floor(PrivacyBudget(epsilon, 1).rho * _RHO_UNITS)
        account.rho_units = max(account.rho_units, whole)
    saved = journal.load(COHORT_SNAPSHOT + task)
    cohort = StoredCohort.FromString(saved.data if saved else b"")
    cohort.last_used = max(cohort.last_used, stopped)
    journal.save(COHORT_SNAPSHOT + task, cohort.SerializeToString())


class TaskState:
    """The state of an emulated node, which is only in memory. `GatewayTaskState` extends it.

    Args:
        secret: Random bytes that only this node knows, from which its key is derived.
        is_masked: Whether it hides anything. It then sends only masked or noised numbers.
    """

    name = "emulated"
    is_private = False  # if true, noisy updates are all that is sent about the rows
    public_columns: tuple[str, ...] = ()  # those that a private node may name, though it hides

    def __init__(self, secret: bytes = b"", is_masked: bool = False) -> None:
        self.secret, self.is_masked = secret, is_masked
        self.current = PersonalModel()  # the model in use; version 0 means none
        self.mixture_weights = MixtureWeights()  # those of the latest run

    def load_model(self) -> PersonalModel | None:
        """The model that was saved before the last restart. May raise DecodeError."""
        return None

    def set_current(self, model: PersonalModel) -> None:
        """Note which model is in use."""
        self.current = model

    async def save_model(self) -> None:
        """Make the current model survive a restart."""

    def set_mixture_weights(self, kept: MixtureWeights) -> None:
        """Keep the node's mixture weights for the run's next round, also across a restart."""
        self.mixture_weights = kept

    def load_cohort(self) -> StoredCohort:
        """The cohort that was saved before the last restart. It has no members if none was."""
        return StoredCohort()

    async def save_cohort(self, cohort: StoredCohort) -> None:
        """Make the node's cohort survive a restart."""

    def set_status(self, status: str) -> None:
        """Note how the node trains, or why it does not, for the operators of both sides."""

    def now(self) -> float:
        """The time, in Unix seconds."""
        return 0

    async def spend_privacy_budget(self) -> float:
        """Debit one update's rho, and return it. Raises ValueError if the budget is used up."""
        raise ValueError("the node has no privacy budget")

    def load_network(self, network: Network) -> Callable[[Floats], Floats]:
        """A function from feature rows to the network's logits."""
        return network.logits

    async def compute(self, work: Callable[[], ResultT]) -> ResultT:
        """Run a long computation."""
        return work()


class GatewayTaskState(TaskState):
    """The state of a task on a real gateway, which is stored in the agent's journal."""

    def __init__(self, settings: TaskSettings, context: AgentContext) -> None:
        super().__init__(context.journal.secret, settings.masked)
        self.name = settings.name
        self.is_private = settings.epsilon is not None
        self.public_columns = settings.public_columns
        self._journal, self._runtime, self._clock = context.journal, context.runtime, context.clock
        self._snapshot_key = f"model/{settings.name}"
        self._budget = PrivacyBudget(settings.epsilon or 0, settings.max_updates)
        self._cohort_key, self._updates = COHORT_SNAPSHOT + settings.name, settings.updates
        self._mixture_key = f"mixture/{settings.name}"
        if snapshot := self._journal.load(self._mixture_key):
            with suppress(DecodeError):  # they are then fitted afresh
                self.mixture_weights = MixtureWeights.FromString(snapshot.data)
        last = self._journal.load_json(TRAINING_SNAPSHOT, {}).get(self.name, "")
        if not last.startswith(self._updates):
            self.set_status(_NO_COHORT_YET if self._updates == "masked" else "")

    def load_model(self) -> PersonalModel | None:
        snapshot = self._journal.load(self._snapshot_key)
        return PersonalModel.FromString(snapshot.data) if snapshot else None

    def set_current(self, model: PersonalModel) -> None:
        super().set_current(model)
        self._journal.counters.get(ModelInUse, self.name).version = model.model.version

    async def save_model(self) -> None:
        self._journal.save(self._snapshot_key, self.current.SerializeToString())
        await self._journal.commit()

    def set_mixture_weights(self, kept: MixtureWeights) -> None:
        if kept != self.mixture_weights:
            super().set_mixture_weights(kept)
            self._journal.save(self._mixture_key, kept.SerializeToString())

    def load_cohort(self) -> StoredCohort:
        snapshot = self._journal.load(self._cohort_key)
        return StoredCohort.FromString(snapshot.data if snapshot else b"")

    async def save_cohort(self, cohort: StoredCohort) -> None:
        self._journal.save(self._cohort_key, cohort.SerializeToString())
        await self._journal.commit()

    def set_status(self, status: str) -> None:
        statuses = self._journal.load_json(TRAINING_SNAPSHOT, {})
        line = f"{self._updates} updates{status and '; '}{status}"
        if statuses.get(self.name) != line:
            self._journal.save(TRAINING_SNAPSHOT, orjson.dumps(statuses | {self.name: line}))

    def now(self) -> float:
        return self._clock.now()

    async def spend_privacy_budget(self) -> float:
        account = self._journal.counters.get(PrivacySpent, self.name)
        cost = math.floor(self._budget.rho_per_update * _RHO_UNITS)
        if not cost or account.rho_units + cost > self._budget.rho * _RHO_UNITS:
            raise ValueError(
                f"the gateway has spent its privacy budget, ε = {self._budget.epsilon:g}. "
                "It still takes models. Only its own config can raise `epsilon`"
            )
        account.rho_units += cost
        await self._journal.commit()  # before anything is sent, so that a crash cannot refund it
        spent = epsilon_from_rho(account.rho_units / _RHO_UNITS)
        log.info("%s has spent ε = %.2f of %g", self.name, spent, self._budget.epsilon)
        return cost / _RHO_UNITS

    def load_network(self, network: Network) -> Callable[[Floats], Floats]:
        return self._runtime.load(network)

    async def compute(self, work: Callable[[], ResultT]) -> ResultT:
        """In a thread, so that readings keep flowing."""
        return await asyncio.to_thread(work)
