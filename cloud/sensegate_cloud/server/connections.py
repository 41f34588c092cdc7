"""The gateways that hold a stream to this server now."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from sensegate_proto.exchange import Exchange
from sensegate_proto.v1.gateway_pb2 import CloudMessage, Directive, GatewayMessage, Hello
from sensegate_proto.v1.training_pb2 import TrainingReply, TrainingRequest

NodeExchange = Exchange[CloudMessage, GatewayMessage]

_DIRECT_SECONDS = 5


@dataclass(frozen=True)
class _Connection:
    hello: Hello
    exchange: NodeExchange


class Connections:
    """Use it only from the server's event loop."""

    def __init__(self) -> None:
        self._by_node: dict[str, _Connection] = {}
        self._arrival_hooks: list[Callable[[str, Hello], None]] = []

    def on_arrival(self, hook: Callable[[str, Hello], None]) -> None:
        """Call `hook` whenever a node connects. It must not block."""
        self._arrival_hooks.append(hook)

    def __contains__(self, node: str) -> bool:
        return node in self._by_node

    def members(self, task: str) -> list[str]:
        """The connected nodes that have joined a task, in order of name."""
        return sorted(node for node, held in self._by_node.items() if task in held.hello.tasks)

    async def ask(self, node: str, request: TrainingRequest) -> TrainingReply:
        """Raises ConnectionError if the node is away or drops. The caller sets the deadline."""
        if node not in self._by_node:
            raise ConnectionError(f"{node} is not connected")
        answer = await self._by_node[node].exchange.ask(CloudMessage(training_request=request))
        return answer.training_reply

    async def direct(self, node: str, directive: Directive) -> None:
        """Tell a node now. One that is away or stuck hears it when it next connects."""
        if held := self._by_node.get(node):
            try:
                async with asyncio.timeout(_DIRECT_SECONDS):
                    await held.exchange.send(CloudMessage(directive=directive))
            except TimeoutError:
                self.drop(node)

    def drop(self, node: str) -> None:
        """End the node's stream, if it has one."""
        if held := self._by_node.pop(node, None):
            held.exchange.close(f"{node} has disconnected")

    def drop_all(self) -> None:
        for node in list(self._by_node):
            self.drop(node)

    @contextmanager
    def hold(self, node: str, hello: Hello) -> Iterator[NodeExchange]:
        # A gateway often knows before the cloud that its old stream is dead.
        self.drop(node)
        held = self._by_node[node] = _Connection(hello, Exchange())
        try:
            for hook in self._arrival_hooks:
                hook(node, hello)
            yield held.exchange
        finally:
            if self._by_node.get(node) is held:
                self.drop(node)
