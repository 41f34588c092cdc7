"""Runs models in plain numpy. This is the default runtime, and needs no other library."""

from sensegate_models.network import Forward, Network
from sensegate_models.runtimes.architectures import Architecture, Inference


def load(network: Network) -> Forward:
    """The forward pass of one perceptron."""
    return network.logits


def load_model(model: Architecture) -> Inference:
    """The inference function of a whole model."""
    return model.compose(load)
