"""Flower's side of the masked round benchmark (peers_round.py), with the arguments of peers_flower.

It runs Flower's own SecAgg+ workflow and client mod, and sends their messages in Flower's own
encoding. Flower's gRPC stream cannot carry them, and its SuperLink starts a process for each, which
takes seconds. So they go over bare TCP connections, which cost Flower less than either would.
"""

import logging
import sys
from collections.abc import Iterable
from multiprocessing.connection import Client, Listener
from typing import Any

import flwr  # type: ignore[import-not-found]
from flwr.client.mod import secaggplus_mod  # type: ignore[import-not-found]
from flwr.common import serde  # type: ignore[import-not-found]
from flwr.proto.message_pb2 import Message  # type: ignore[import-not-found]
from flwr.server.workflow import (  # type: ignore[import-not-found]
    DefaultWorkflow,
    SecAggPlusWorkflow,
)
from flwr.supercore.run import Run  # type: ignore[import-not-found]
from flwr.supercore.task_identity import TaskIdentity  # type: ignore[import-not-found]
from peers_flower import Node, fed_avg  # type: ignore[import-not-found]

_SHARES, _THRESHOLD = 3, 2  # the fewest allowed: two neighbours, as in a cohort of three


def _send(connection: Any, message: Any) -> None:
    connection.send_bytes(serde.message_to_proto(message).SerializeToString())


def _receive(connection: Any) -> Any:
    return serde.message_from_proto(Message.FromString(connection.recv_bytes()))


def _context() -> Any:
    return flwr.app.Context(1, 1, {}, flwr.app.RecordDict(), {})


class TcpGrid:
    """What the workflows need of Flower's `Grid`."""

    def __init__(self, port: int, nodes: int) -> None:
        self.run, self._connections = Run.create_empty(1), dict[int, Any]()
        with Listener(("127.0.0.1", port), backlog=nodes) as listener:
            while len(self._connections) < nodes:
                connection = listener.accept()
                try:
                    connection.recv_bytes()
                except EOFError:  # the benchmark's check that the port is open
                    continue
                self._connections[len(self._connections) + 2] = connection

    def get_node_ids(self) -> list[int]:
        return list(self._connections)

    def send_and_receive(self, messages: Iterable[Any], timeout: object = None) -> list[Any]:
        asked = []
        for message in messages:
            asked.append(self._connections[message.metadata.dst_node_id])
            _send(asked[-1], message)
        return list(map(_receive, asked))


def serve(port: int, nodes: int, weights: int, warm_up: int, rounds: int, tests: int) -> None:
    config = flwr.server.ServerConfig(num_rounds=warm_up + rounds)
    strategy = fed_avg(nodes, weights, warm_up, rounds, tests)
    workflow = DefaultWorkflow(fit_workflow=SecAggPlusWorkflow(_SHARES, _THRESHOLD))
    workflow(TcpGrid(port, nodes), flwr.server.LegacyContext(_context(), config, strategy))


def answer(port: int) -> None:
    app = flwr.clientapp.ClientApp(lambda context: Node().to_client(), mods=[secaggplus_mod])
    context = _context()
    with Client(("127.0.0.1", port)) as connection:
        connection.send_bytes(b"hello")
        while True:
            _send(connection, app(_receive(connection), context))


if __name__ == "__main__":
    logging.getLogger("flwr").setLevel(logging.ERROR)
    TaskIdentity.run_id = TaskIdentity.node_id = TaskIdentity.task_id = 1
    port, *plan = map(int, sys.argv[1:])
    serve(port, *plan) if plan else answer(port)
