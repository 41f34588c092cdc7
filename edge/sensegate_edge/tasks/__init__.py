"""The federated tasks that a gateway can join. Each kind of task is one module."""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import TYPE_CHECKING, ClassVar, Protocol

from sensegate_edge.pipeline.places import PlaceRule, Places, limit_of
from sensegate_edge.readings import Matches, Place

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
    places: tuple[PlaceRule, ...] = field(default=(), init=False)  # the config fills them in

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

    def opted_out(self) -> Matches:
        """Tells by a device, its topic and its recorded place that no task may learn from it."""
        locate = Places(self.places).locate

        @lru_cache(maxsize=1024)
        def check(device: str, topic: str, place: Place) -> bool:
            return limit_of(self.places, device, topic, locate(topic, device, place)) is None

        return check if any(rule.opt_out for rule in self.places) else lambda *_: False

    def open(self, site: "Site", scorer: "Scorer") -> Task:
        raise NotImplementedError
