"""Rewrite the bundled .onnx files, after a change to the code that builds their graphs.

The pretrained models keep their weights. The two `network_*.onnx` files have none: they run a
perceptron whose weights are given as inputs, such as one that is trained on site.
"""

from pathlib import Path
from typing import get_args

import onnx

from sensegate_models import bundled
from sensegate_models.attributes.model import BUNDLED_WEIGHTS, AttributeModel
from sensegate_models.network import Activation
from sensegate_models.runtimes.onnx_writer import GraphBuilder
from sensegate_models.sensor_trust.networks import (
    load_networks,
    load_noise_network,
    save_networks,
    save_noise_network,
)
from sensegate_models.traffic.network import NETWORK_FILE, bundled_traffic_network, save_network


def weightless_perceptron(activation: str) -> onnx.ModelProto:
    graph = GraphBuilder()
    graph.input("rows", ["batch", "inputs"], "")
    graph.input("hidden_weights", ["inputs", "hidden"], "")
    graph.input("hidden_bias", ["hidden"], "")
    graph.input("output_weights", ["hidden", "outputs"], "")
    graph.input("output_bias", ["outputs"], "")
    graph.node("Gemm", ["rows", "hidden_weights", "hidden_bias"], "summed")
    graph.node(activation.title(), ["summed"], "activations")
    graph.node("Gemm", ["activations", "output_weights", "output_bias"], "logits")
    graph.output("logits", ["batch", "outputs"], "")
    return graph.model(f"network_{activation}", "A perceptron whose weights are inputs.", {})


def write_graphs(folder: Path) -> None:
    AttributeModel.load().save(folder / BUNDLED_WEIGHTS.name)
    save_networks(load_networks(), folder)
    save_noise_network(load_noise_network(), folder)
    save_network(bundled_traffic_network(), folder / NETWORK_FILE.name)
    for activation in get_args(Activation):
        onnx.save(weightless_perceptron(activation), folder / f"network_{activation}.onnx")


if __name__ == "__main__":
    write_graphs(bundled.FOLDER)
