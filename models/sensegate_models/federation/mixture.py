"""The shared part of a federated model: a few networks of the same shape, called components.

In FedEM (federated expectation-maximisation), all gateways train the components together, and each
mixes their predictions with weights of its own. A component is a perceptron with one hidden layer
and one output, a logit. All of their weights are in one array, so that training and sending them is
vectorised.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, cast, get_args

import numpy as np

from sensegate_models.network import Activation, Floats, Network, sigmoid

COMPONENTS = 2
HIDDEN_UNITS = 48
MAX_WEIGHTS = 1_000_000


class MixtureShape(NamedTuple):
    """How many components a mixture has, and each one's inputs and hidden units."""

    components: int
    inputs: int
    hidden: int
    activation: Activation = "relu"

    @property
    def weights_per_component(self) -> int:
        return (self.inputs + 2) * self.hidden + 1

    @property
    def size(self) -> tuple[int, int]:
        """The shape of the array of weights, which has one row for each component."""
        return self.components, self.weights_per_component


def checked_shape(components: int, inputs: int, hidden: int, activation: str) -> MixtureShape:
    """Build a shape from untrusted numbers. Raises ValueError if it is invalid or too large."""
    if activation not in get_args(Activation):
        raise ValueError(f"the model has an unknown activation, {activation!r}")
    shape = MixtureShape(components, inputs, hidden, cast(Activation, activation))
    # Fusing the components takes components x hidden x components output weights.
    size = components * (shape.weights_per_component + components * hidden)
    if min(components, inputs, hidden) < 1 or size > MAX_WEIGHTS:
        raise ValueError(f"a model must have between 1 and {MAX_WEIGHTS:,} weights")
    return shape


class Layers(NamedTuple):
    """Views of a mixture's weights, layer by layer. The first axis of each is the component."""

    hidden_weights: Floats
    hidden_bias: Floats
    output_weights: Floats
    output_bias: Floats


@dataclass(frozen=True, eq=False)
class Mixture:
    """The components of a FedEM model.

    Attributes:
        weights: A row for each component: its hidden weights (inputs x hidden units), hidden
            biases, output weights and output bias.
    """

    shape: MixtureShape
    weights: Floats

    def plus(self, delta: Floats) -> "Mixture":
        """A new mixture, with `delta` added to the weights."""
        return Mixture(self.shape, self.weights + delta)

    @cached_property
    def layers(self) -> Layers:
        components, inputs, hidden, _ = self.shape
        bias_start = inputs * hidden
        return Layers(
            self.weights[:, :bias_start].reshape(components, inputs, hidden),
            self.weights[:, None, bias_start : bias_start + hidden],
            self.weights[:, bias_start + hidden : -1, None],
            self.weights[:, -1:, None],
        )

    def forward(self, rows: Floats) -> tuple[Floats, Floats]:
        """The hidden units (components x rows x units) and the logits (components x rows)."""
        layers = self.layers
        hidden = rows @ layers.hidden_weights
        hidden += layers.hidden_bias
        relu = self.shape.activation == "relu"
        hidden = np.maximum(hidden, 0, out=hidden) if relu else sigmoid(hidden)
        return hidden, (hidden @ layers.output_weights + layers.output_bias)[:, :, 0]

    def logits(self, rows: Floats) -> Floats:
        """The logits of feature rows, as components x rows."""
        return self.forward(rows)[1]

    def networks(self) -> list[Network]:
        """Each component as a network of its own, whose arrays are views of `weights`."""
        return [
            Network(first, first_bias[0], second, second_bias[0], self.shape.activation)
            for first, first_bias, second, second_bias in zip(*self.layers, strict=True)
        ]

    def fused(self) -> Network:
        """One network whose outputs are the components' logits, for any runtime to load."""
        components, _, hidden, activation = self.shape
        own_output = np.repeat(np.eye(components, dtype=np.float32), hidden, axis=0)
        return Network(
            np.hstack(list(self.layers.hidden_weights)),
            self.layers.hidden_bias.flatten(),
            self.layers.output_weights.reshape(-1, 1) * own_output,
            self.layers.output_bias.flatten(),
            activation,
        )


def random_mixture(shape: MixtureShape, rng: np.random.Generator) -> Mixture:
    """An untrained mixture, with LeCun normal initialisation and zero biases."""
    mixture = Mixture(shape, np.zeros(shape.size, np.float32))
    for layer in (mixture.layers.hidden_weights, mixture.layers.output_weights):
        layer[:] = rng.normal(0, layer.shape[1] ** -0.5, layer.shape)
    return mixture


def mixture_from_network(network: Network, rng: np.random.Generator) -> Mixture:
    """A mixture of copies of a pretrained network.

    Each copy is perturbed by 2%, because components that start equal would stay equal.
    """
    inputs, hidden = network.hidden_weights.shape
    flat = network.flat_weights()
    weights = flat * rng.normal(1, 0.02, (COMPONENTS, len(flat)))
    return Mixture(
        MixtureShape(COMPONENTS, inputs, hidden, network.activation), weights.astype("f4")
    )
