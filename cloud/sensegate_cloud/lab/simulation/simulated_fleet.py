"""Simulates the network between the cloud and its nodes (gateways) in federated training.

It takes the place of the gRPC transport, so that the real round loop can train nodes in this
process, with simulated delays and drop-outs.
"""

from collections.abc import Collection, Mapping
from copy import deepcopy
from typing import Literal, NamedTuple

import numpy as np

from sensegate_cloud.rounds.transport import Quorum, TimedReply
from sensegate_edge.tasks.base import FederatedTask
from sensegate_proto.v1 import training_pb2 as wire

FleetKind = Literal["ideal", "uneven"]

DEADLINE_SECONDS = 10.0


class Timing(NamedTuple):
    """How quickly and reliably a simulated node trains.

    Attributes:
        usual_seconds: The median time that it takes.
        jitter: The standard deviation of the log of that time, from round to round.
        drop_rate: The probability that it never replies in a round.
    """

    usual_seconds: float = 1
    jitter: float = 0
    drop_rate: float = 0


def draw_timings(kind: FleetKind, rows: list[int], rng: np.random.Generator) -> list[Timing]:
    """A timing for each node, given how many rows each has.

    On an ideal fleet, every node takes 1 s. On an uneven one, latency and speed are log-normal, and
    a fifth of the nodes drop half of their rounds.
    """
    count = len(rows)
    if kind == "ideal":
        return [Timing()] * count
    seconds = rng.lognormal(0, 0.5, count) + np.array(rows) / (1000 * rng.lognormal(0, 1, count))
    drops = np.where(rng.permutation(count) < round(count / 5), 0.5, 0.02)
    return [Timing(float(s), 0.2, float(drop)) for s, drop in zip(seconds, drops, strict=True)]


class SimulatedFleet:
    """Delivers requests by direct calls, and counts the bytes that a network would carry.

    Training takes simulated time and may be dropped. Other requests are answered at once.
    """

    def __init__(
        self, nodes: Mapping[str, tuple[FederatedTask, Timing]], rng: np.random.Generator
    ) -> None:
        self.traffic_bytes = 0
        self._nodes = {name: node for name, (node, _) in nodes.items()}
        self._timings = {name: timing for name, (_, timing) in nodes.items()}
        self._rng = rng
        self._seconds = 0.0

    def now(self) -> float:
        return self._seconds

    def members(self, task: str) -> Collection[str]:
        return self._nodes

    async def exchange(
        self, requests: Mapping[str, wire.TrainingRequest], quorum: Quorum | None, seconds: float
    ) -> dict[str, TimedReply]:
        """Ask the nodes, and return the replies that come within `seconds`, up to the quorum."""
        training = any(request.HasField("train") for request in requests.values())
        times = self._draw_times(requests) if training else dict.fromkeys(requests, 0.0)
        in_time = sorted((node for node in times if times[node] <= seconds), key=times.__getitem__)
        await self._prefetch({node: requests[node] for node in _needed(in_time, quorum)})
        replies = {}
        waited = times[in_time[-1]] if requests and len(in_time) == len(requests) else seconds
        for node in in_time:
            replies[node] = TimedReply(await self._ask(node, requests[node]), times[node])
            if quorum and quorum.is_met_by(node, replies[node].reply):
                waited = times[node]
                break
        if training:
            self._seconds += waited
        sizes = [answer.reply.ByteSize() for answer in replies.values()]
        late = (len(times) - len(replies)) * max(sizes, default=0)  # sent, though unused
        self.traffic_bytes += sum(one.ByteSize() for one in requests.values()) + sum(sizes) + late
        return replies

    def _draw_times(self, nodes: Collection[str]) -> dict[str, float]:
        """The training time of each of these nodes that does not drop this round.

        Numbers are drawn for every node, so that all selectors meet the same conditions.
        """
        jitters, draws = (
            self._rng.normal(size=len(self._timings)),
            self._rng.random(len(self._timings)),
        )
        drawn = {
            node: timing.usual_seconds * float(np.exp(timing.jitter * jitter))
            for (node, timing), jitter, draw in zip(
                self._timings.items(), jitters, draws, strict=True
            )
            if draw >= timing.drop_rate
        }
        return {node: drawn[node] for node in nodes if node in drawn}

    async def _prefetch(self, requests: Mapping[str, wire.TrainingRequest]) -> None:
        """Called with the requests that `_ask` will get, for a fleet that works in parallel."""

    async def _ask(self, node: str, request: wire.TrainingRequest) -> wire.TrainingReply:
        return await self._nodes[node].answer(request)


def _needed(in_time: list[str], quorum: Quorum | None) -> list[str]:
    """The first of these nodes that meet the quorum, if none of them fails."""
    if trial := deepcopy(quorum):
        for count, node in enumerate(in_time, 1):
            if trial.is_met_by(node, wire.TrainingReply(delta=b"any")):
                return in_time[:count]
    return in_time
