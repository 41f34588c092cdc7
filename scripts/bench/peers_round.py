"""Benchmark: the CPU time and bytes of one training round, against Flower's gRPC server, and
those of a masked round, against Flower with SecAgg+.

There are ten nodes and a 60 kB model. On both sides a node replies with random updates, so that
only the cost of the round itself is measured.
"""

import os
import re
import signal
import subprocess
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from statistics import fmean
from unittest.mock import patch

import numpy as np
from numpy.typing import NDArray
from scripts.bench.peers_work import FLOW_COLUMNS, Row, Setup, recorded_flows, write_recording
from scripts.bench.processes import Service, free_port
from scripts.bench.rig import Rig

from sensegate_models.federation.feature_encoding import FOURIER_FEATURES
from sensegate_models.federation.mixture import COMPONENTS, HIDDEN_UNITS, MixtureShape

NODES = 10
WARM_UP = 5
_ROWS = 40
_ATTEMPTS = 3
_SEEDS = range(301, 311)  # one seed's loss varies by about 0.06 point
_HERE = Path(__file__).parent
_RUN_MODULE = "sensegate_cloud.rounds.federated_run"
_CONFIG = '[[output]]\ntype = "cloud"\nprivacy = "4444"\n[[task]]\ntype = "traffic-trust"\n'
_UNTRAINED_AGENT = """
import sys, numpy as np
from sensegate_edge.cli.main import main
from sensegate_models.federation import fedem

def personalise(mixture, *_):
    return fedem.Personalisation(np.full(2, 0.5, np.float32), 0.0), 0.5

def local_update(mixture, mixture_weights, dataset, learning_rate_scale, rng, *_):
    return (rng.random(mixture.weights.shape, np.float32) - 0.5) / 100

fedem.personalise, fedem.local_update = personalise, local_update
main()
"""


def compare_masked(setup: Setup) -> Iterator[Row]:
    return _rounds(setup, is_masked=True)


def _rounds(setup: Setup, is_masked: bool) -> Iterator[Row]:
    name, cpu_limits = ("masked round", (0.5, 0.25)) if is_masked else ("round", (0.75, 0.5))
    ways = {name: False, f"{name}, Flower testing too": True} if setup.flower else {name: False}
    tried: dict[bool | None, list[list[float]]] = defaultdict(list)
    for attempt in range(_ATTEMPTS):  # in turns, so that both meet the same load
        again = setup._replace(folder=setup.subfolder(str(attempt)))
        tried[None].append(_measure_sensegate(again, is_masked))
        for evaluates in ways.values() if setup.flower else ():
            tried[evaluates].append(_measure_flower(str(setup.flower), again, evaluates, is_masked))
    ours = min(tried[None])
    for work, evaluates in ways.items():
        cpu, size = min(tried[evaluates]) if setup.flower else (None, None)
        yield Row(f"{work}: CPU", "ms", ours[0], cpu, *(cpu_limits if cpu else ()))
        yield Row(f"{work}: bytes", "kB", ours[1], size, *((0.5, 0.25) if size else ()))


def compare(setup: Setup) -> Iterator[Row]:
    yield from _rounds(setup, is_masked=False)
    if setup.table:
        yield Row(
            "accuracy lost to quantization",
            "points",
            _quantization_loss(setup.table, setup),
            must=0.1,
        )


def _quantization_loss(path: Path, setup: Setup) -> float:
    """The points of accuracy lost against the same emulations with 32-bit weights."""
    from sensegate_cloud.lab.simulation import table_emulation as emulation
    from sensegate_cloud.lab.simulation.table_loading import load_table
    from sensegate_cloud.selection.registry import create_selector

    table = load_table(path, "label", list(filter(None, setup.drop.split(","))))

    def accuracy() -> float:
        plans = (emulation.EmulationConfig(seed=seed, updates="plain") for seed in _SEEDS)
        runs = (emulation.Emulation(table, plan, create_selector("dqn")).run() for plan in plans)
        return 100 * fmean(run.confusion.accuracy or 0 for run in runs)

    quantized = accuracy()
    with ExitStack() as stack:
        for module in ("sensegate_edge.tasks.training_session", _RUN_MODULE):
            stack.enter_context(patch(f"{module}.quantize", _as_float32))
        for module in ("sensegate_models.federation.model_spec", "sensegate_cloud.rounds.replies"):
            stack.enter_context(patch(f"{module}.dequantize", _from_float32))
        return accuracy() - quantized


def _as_float32(weights: NDArray[np.float32], *_: object) -> bytes:
    return weights.astype("f4").tobytes()


def _from_float32(data: bytes, bits: int, size: tuple[int, int]) -> NDArray[np.float32]:
    return np.frombuffer(data, "f4").reshape(size)


def _usage(services: Sequence[Service], port: int) -> NDArray[np.float64]:
    """CPU milliseconds so far, and kB both ways on the open connections to a port."""
    sockets = subprocess.check_output(["ss", "-tinH", f"sport = :{port}"], text=True)
    size = sum(map(int, re.findall(r"bytes_(?:acked|received):(\d+)", sockets)))
    return np.array([1000 * sum(one.cpu_seconds for one in services), size / 1000])


def _measure_sensegate(setup: Setup, is_masked: bool) -> list[float]:
    with Rig(setup.subfolder("ours"), "") as rig, ExitStack() as stack:
        rig.start_cloud()
        agents = []
        for number in range(NODES):
            folder = setup.subfolder(f"node-{number}")
            (config := folder / "sensegate.toml").write_text(
                _CONFIG + "masked = true\n" * is_masked
            )
            rig.enrol(folder / "state", folder.name)
            flows = write_recording(folder / "flows.jsonl", recorded_flows(_ROWS, number))
            agent = [setup.agent, "-c", _UNTRAINED_AGENT]
            replay = [*agent, "replay", str(flows), "--config", str(config)]
            subprocess.run(replay, check=True, capture_output=True)
            agents.append(Service([*agent, "run", "--config", config], folder / "agent.log"))
            stack.callback(agents[-1].stop)
            agents[-1].start()
        for one in agents:
            one.wait_for_log("Connected to the cloud")
        spent = []
        for rounds in (WARM_UP, WARM_UP, WARM_UP + setup.rounds):
            run = rig.operator("train", "start", "traffic-trust", f"--rounds={rounds}", "--watch")
            run += ["--selector", "all"] * is_masked  # so that no cohort is left out
            subprocess.run(run, check=True, capture_output=True)
            spent.append(_usage([rig.cloud, *agents], rig.cloud_port))
    # Less a short run, since Flower's figure has neither a run's start nor its end.
    short, long = np.diff(spent, axis=0)
    return list((long - short) / setup.rounds)


def _measure_flower(python: str, setup: Setup, evaluates: bool, is_masked: bool) -> list[float]:
    folder, port = setup.subfolder(f"flower-{evaluates}"), free_port()
    inputs = (1 + len(FOURIER_FEATURES)) * FLOW_COLUMNS
    weights = np.prod(MixtureShape(COMPONENTS, inputs, HIDDEN_UNITS).size)
    script = [python, _HERE / ("peers_flower_masked.py" if is_masked else "peers_flower.py"), port]
    plan = [NODES, weights, WARM_UP, setup.rounds, int(evaluates)]
    server = Service([*script, *plan], folder / "server.log", port)
    services = [server, *(Service(script, folder / f"node-{at}.log") for at in range(NODES))]
    spent = []
    with ExitStack() as stack:
        for service in services:
            service.environment = {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1"}
            stack.callback(service.stop)
            service.start()
        for times in (1, 2):
            server.wait_for_log("paused", times)
            spent.append(_usage(services, port))
            os.kill(server.pid, signal.SIGUSR1)
    return list((spent[1] - spent[0]) / setup.rounds)
