"""Inference runtimes: ONNX Runtime, TFLite and plain numpy, behind one protocol.

Each runtime is a module of this package that implements `Runtime`. It is imported only when it is
chosen, since its library may be absent and takes memory.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import Protocol, cast

from sensegate_common.errors import UserError
from sensegate_models.network import Forward, Network
from sensegate_models.runtimes.architectures import Architecture, Inference

# Each runtime and the packages that provide it.
RUNTIMES = {
    "onnx": ("onnxruntime",),
    "tflite": ("ai_edge_litert", "tflite_runtime"),
    "numpy": ("numpy",),
}


class Runtime(Protocol):
    """An inference engine. Each method returns a function that runs the model on a batch."""

    def load(self, network: Network) -> Forward:
        """Load a perceptron from weights in memory, such as those trained on site."""

    def load_model(self, model: Architecture) -> Inference:
        """Load a whole model."""


def installed_package(runtime: str) -> str | None:
    """The name of the installed package that provides this runtime, if there is one."""
    return next(filter(find_spec, RUNTIMES[runtime]), None)


def open_runtime(name: str = "auto") -> Runtime:
    """The named runtime. "auto" is numpy, which takes the least memory, at much the same speed."""
    installed = list(filter(installed_package, RUNTIMES))
    if name == "auto":
        name = "numpy"
    if name not in installed:
        raise UserError(f"runtime: {name!r} is not available. Use auto, {', '.join(installed)}.")
    return cast(Runtime, import_module(f"{__name__}.{name}_runtime"))
