"""Flower's side of the training round benchmark (peers_round.py).

With only a port as its argument it is a node, which replies with random updates. With more, it is
the server.
"""

import logging
import signal
import sys
import threading
from typing import Any

import flwr  # type: ignore[import-not-found]
import numpy as np


class Node(flwr.client.NumPyClient):  # type: ignore[misc]
    rng = np.random.default_rng()

    def fit(self, parameters: list[Any], config: object) -> tuple[list[Any], int, dict[str, int]]:
        changes = [(self.rng.random(one.shape, np.float32) - 0.5) / 100 for one in parameters]
        return [one + change for one, change in zip(parameters, changes, strict=True)], 40, {}

    def evaluate(self, parameters: list[Any], config: object) -> tuple[float, int, dict[str, int]]:
        return 0.5, 4, {}


class Float32FedAvg(flwr.server.strategy.FedAvg):  # type: ignore[misc]
    """Keeps the model at 60 kB. SecAgg+ would leave it in 64-bit numbers."""

    def aggregate_fit(self, *arguments: Any) -> tuple[Any, Any]:
        parameters, metrics = super().aggregate_fit(*arguments)
        arrays = flwr.common.parameters_to_ndarrays(parameters)
        return flwr.common.ndarrays_to_parameters([one.astype("f4") for one in arrays]), metrics


def fed_avg(nodes: int, weights: int, warm_up: int, rounds: int, tests: int) -> Any:
    """FedAvg, which pauses after the warm-up and at the end until SIGUSR1, to be measured."""
    measured = threading.Semaphore(0)
    signal.signal(signal.SIGUSR1, lambda *_: measured.release())

    def pause_to_be_measured(number: int, *_: object) -> None:
        if number in (warm_up, warm_up + rounds):
            print("paused", flush=True)
            measured.acquire()

    return Float32FedAvg(
        min_fit_clients=nodes,
        min_available_clients=nodes,
        fraction_evaluate=float(tests),
        evaluate_fn=pause_to_be_measured,
        initial_parameters=flwr.common.ndarrays_to_parameters([np.zeros(weights, np.float32)]),
    )


def serve(address: str, nodes: int, weights: int, warm_up: int, rounds: int, tests: int) -> None:
    strategy = fed_avg(nodes, weights, warm_up, rounds, tests)
    config = flwr.server.ServerConfig(num_rounds=warm_up + rounds)
    flwr.server.start_server(server_address=address, config=config, strategy=strategy)


if __name__ == "__main__":
    logging.getLogger("flwr").setLevel(logging.ERROR)
    port, *plan = map(int, sys.argv[1:])
    if plan:
        serve(f"127.0.0.1:{port}", *plan)
    else:
        flwr.client.start_client(server_address=f"127.0.0.1:{port}", client=Node().to_client())
