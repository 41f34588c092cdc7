"""The interface through which federated training reaches nodes (gateways), and its gRPC form.

The round loop uses only `Transport`, so a simulation can supply its own, with simulated time.
"""

import asyncio
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, Protocol

from sensegate_proto.v1.training_pb2 import TrainingReply, TrainingRequest

MAX_WAIT_SECONDS = 120.0  # for any reply from a node


class TimedReply(NamedTuple):
    """A node's reply, and how long it took."""

    reply: TrainingReply
    seconds: float


class Quorum:
    """Counts one round's replies, until `needed` of the cohorts have all their members' updates."""

    def __init__(self, cohorts: Collection[Sequence[str]], needed: int) -> None:
        self._waiting = {node: left for left in map(set, cohorts) for node in left}
        self._needed = needed

    def is_met_by(self, node: str, reply: TrainingReply) -> bool:
        """Count a reply, and say whether the round now has enough."""
        if reply.delta or reply.masked:
            self._waiting[node].discard(node)
            self._needed -= not self._waiting[node]
        return self._needed <= 0


class Transport(Protocol):
    """Carries training requests to many nodes at once, and keeps the time."""

    def now(self) -> float:
        """Seconds since any fixed moment."""

    def members(self, task: str) -> Collection[str]:
        """The nodes that can be reached now and have joined the task."""

    async def exchange(
        self, requests: Mapping[str, TrainingRequest], quorum: Quorum | None, seconds: float
    ) -> dict[str, TimedReply]:
        """Send each node its request, and return the replies that came in time.

        It returns when all have replied, the `quorum` is met, or `seconds` have passed.
        """


class NodeConnections(Protocol):
    """The server's open streams to gateways. `ask` raises ConnectionError if one breaks."""

    def members(self, task: str) -> Collection[str]: ...

    async def ask(self, node: str, request: TrainingRequest) -> TrainingReply: ...


class LiveTransport:
    """The transport to real gateways, on the event loop's clock."""

    def __init__(self, connections: NodeConnections) -> None:
        self._connections = connections

    def now(self) -> float:
        return asyncio.get_running_loop().time()

    def members(self, task: str) -> Collection[str]:
        return self._connections.members(task)

    async def exchange(
        self, requests: Mapping[str, TrainingRequest], quorum: Quorum | None, seconds: float
    ) -> dict[str, TimedReply]:
        pending = [asyncio.create_task(self._ask(*each)) for each in requests.items()]
        answers: dict[str, TimedReply] = {}
        try:
            for next_answer in asyncio.as_completed(pending, timeout=seconds):
                node, answer = await next_answer
                answers[node] = answer
                if quorum and quorum.is_met_by(node, answer.reply):
                    break
        except TimeoutError:
            pass  # the round goes on without the stragglers
        finally:
            for ask in pending:
                ask.cancel()
        return answers

    async def _ask(self, node: str, request: TrainingRequest) -> tuple[str, TimedReply]:
        started = self.now()
        try:
            reply = await self._connections.ask(node, request)
        except ConnectionError:
            reply = TrainingReply(error="the node has disconnected")
        return node, TimedReply(reply, self.now() - started)
