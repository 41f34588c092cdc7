"""What the pipeline and the cloud link need of a federated learning task, which `tasks/` has."""

from collections.abc import Sequence
from math import inf
from typing import TYPE_CHECKING, ClassVar, Protocol

from sensegate_edge.core.alerts import Alert
from sensegate_edge.core.readings import Matches, Message, Sample
from sensegate_edge.pipeline.context import AgentContext
from sensegate_edge.pipeline.places import PlaceRule
from sensegate_edge.pipeline.score import Scorer

if TYPE_CHECKING:  # an agent with no task does not load protobuf
    from sensegate_proto.v1.training_pb2 import TrainingReply, TrainingRequest


class Task(Protocol):
    """A gateway's part in training one shared model. It may take messages, and make readings.

    Only a task that raises alerts, or that remembers devices, overrides the methods with a body.
    """

    @property
    def due(self) -> float:
        """The time from which `collect` should be called, without waiting for the next commit."""
        return inf

    def take(self, message: Message) -> bool:
        """Keep a message that is meant for this task, and say so. May raise BadMessageError."""

    def collect(self, now: float) -> list[Sample]:
        """The readings that the task has made, with judgements. Called before each commit."""

    def new_alerts(self) -> list[Alert]:
        """The alerts that it has raised or cleared since the last call. Called after `collect`."""
        return []

    def open_alerts(self) -> list[Alert]:
        """The alerts that it has raised and not cleared. Any others of its own are cleared."""
        return []

    def mark_good(self, device: str, since: float, now: float) -> bool:
        """Learn a device's behaviour since a time as usual. False if it does not judge that one."""
        return False

    def save(self) -> None:
        """Add what it remembers of devices to the journal's next commit."""
        return

    def erase(self, matches: Matches) -> None:
        """Forget the matching devices."""
        return

    async def answer(self, request: "TrainingRequest") -> "TrainingReply":
        """Handle one step of a training run. Long computations belong in a thread."""


class TaskFactory(Protocol):
    """A task's settings, from which the pipeline starts the task."""

    name: ClassVar[str]

    def open(self, context: AgentContext, scorer: Scorer, places: Sequence[PlaceRule]) -> Task:
        """Start the task. It must not learn from `places` that have opted out."""
