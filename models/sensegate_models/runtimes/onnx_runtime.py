"""ONNX Runtime. Weights are inputs of the graph, so a new model needs no new graph."""

import os
from functools import cache

from sensegate_models import bundled
from sensegate_models.network import Activation, Floats, Network
from sensegate_models.runtimes import Forward

# onnxruntime reports to its maker unless this is set before it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime

WEIGHT_NAMES = ("hidden_weights", "hidden_bias", "output_weights", "output_bias")


@cache
def _session(activation: Activation) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # extra threads spin while idle
    options.enable_cpu_mem_arena = False  # an arena would keep the largest batch's memory
    # There is nothing in so small a graph to gain, and the optimiser takes memory.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    graph = (bundled.FOLDER / f"network_{activation}.onnx").read_bytes()
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


def load(network: Network) -> Forward:
    session = _session(network.activation)
    weights = {name: getattr(network, name) for name in WEIGHT_NAMES}

    def forward(rows: Floats) -> Floats:
        logits: Floats = session.run(None, {"rows": rows, **weights})[0]
        return logits

    return forward
