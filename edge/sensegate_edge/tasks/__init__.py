"""The federated tasks that a gateway can join. Each kind of task is one module."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Protocol

if TYPE_CHECKING:
    from sensegate_edge.pipeline.score import Scorer
    from sensegate_edge.readings import Message, Sample
    from sensegate_edge.site import Site
    from sensegate_proto.v1.training_pb2 import TrainingReply, TrainingRequest

# Imported only when a config names them.
TASKS = {
    "sensor-trust": "sensegate_edge.tasks.sensor_trust:SensorTrustSettings",
    "traffic-trust": "sensegate_edge.tasks.traffic_trust:TrafficTrustSettings",
}


class Task(Protocol):
    def take(self, message: "Message") -> bool:
        """Keep a message that is this task's own, and say so. May raise BadMessageError."""

    def collect(self, now: float) -> "list[Sample]":
        """Readings of the task's own making, with judgements. Asked before each commit."""

    async def answer(self, request: "TrainingRequest") -> "TrainingReply":
        """Runs on the agent's loop, so the arithmetic belongs in a thread."""


@dataclass(frozen=True, kw_only=True)
class TaskSettings:
    name: ClassVar[str]

    epsilon: float | None = None  # adds noise, and stops all updates once this much is spent
    max_updates: int = 20  # that share the epsilon

    def __post_init__(self) -> None:
        if self.epsilon is not None and not 0 < self.epsilon < float("inf"):
            raise ValueError("epsilon: use a number above 0, such as 4, or leave it out")
        if self.max_updates < 1:
            raise ValueError("max_updates: use 1 or more")

    @property
    def sends(self) -> str:
        """What joining this task lets out of the site, in plain sentences."""
        from sensegate_models.federation.aggregation import MIN_ROWS
        from sensegate_models.federation.noise import DELTA

        if self.epsilon is None:
            what = (
                "It sends clipped changes to the shared model, without noise, and counts of its "
                "rows and of the model's errors."
            )
        else:
            what = (
                f"It sends at most {self.max_updates} changes to the shared model, with noise: in "
                f"all, ε = {self.epsilon:g} at δ = {DELTA:g} for each training row."
            )
        return f"{what} No row leaves, and with under {MIN_ROWS} rows nothing does."

    def open(self, site: "Site", scorer: "Scorer") -> Task:
        raise NotImplementedError
