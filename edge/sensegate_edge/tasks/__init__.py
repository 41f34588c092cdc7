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

    def open(self, site: "Site", scorer: "Scorer") -> Task:
        raise NotImplementedError
