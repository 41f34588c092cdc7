"""The shared half of a FedEM model: a few networks of one shape, held in one array."""

from dataclasses import dataclass, replace
from typing import NamedTuple, cast, get_args

import numpy as np

from sensegate_models.network import Activation, Floats, Network

COMPONENTS = 2
HIDDEN_UNITS = 32
MAX_WEIGHTS = 1_000_000
_PACKED = np.dtype("<f2")


class Shape(NamedTuple):
    components: int
    inputs: int
    hidden: int
    activation: Activation = "relu"

    @property
    def weights_each(self) -> int:
        return (self.inputs + 2) * self.hidden + 1


def checked_shape(components: int, inputs: int, hidden: int, activation: str) -> Shape:
    """A shape from numbers that came from elsewhere. Raises ValueError."""
    if activation not in get_args(Activation):
        raise ValueError(f"the model has an unknown activation, {activation!r}")
    shape = Shape(components, inputs, hidden, cast(Activation, activation))
    # Fusing the components takes components x hidden x components output weights.
    size = components * (shape.weights_each + components * hidden)
    if min(components, inputs, hidden) < 1 or size > MAX_WEIGHTS:
        raise ValueError(f"a model must have between 1 and {MAX_WEIGHTS:,} weights")
    return shape


def pack(weights: Floats) -> bytes:
    """Half precision, which halves the traffic and is finer than a round's own noise."""
    return weights.astype(_PACKED).tobytes()


def unpack(data: bytes, shape: Shape) -> Floats:
    """Weights, or a change to them, with one row for each component. Raises ValueError."""
    expected = shape.components * shape.weights_each * _PACKED.itemsize
    if len(data) != expected:
        raise ValueError(f"the tensor has {len(data)} bytes where its shape needs {expected}")
    weights = np.frombuffer(data, _PACKED).astype(np.float32)
    if not np.isfinite(weights).all():
        raise ValueError("the tensor holds numbers that are not finite")
    return weights.reshape(shape.components, -1)


@dataclass(frozen=True, eq=False)
class Mixture:
    shape: Shape
    weights: Floats  # one row for each component

    def moved(self, change: Floats) -> "Mixture":
        return replace(self, weights=self.weights + change)

    def networks(self) -> list[Network]:
        """Each component, as a view of `weights`."""
        _, inputs, hidden, activation = self.shape
        edge = inputs * hidden
        return [
            Network(
                row[:edge].reshape(inputs, hidden),
                row[edge : edge + hidden],
                row[edge + hidden : -1].reshape(hidden, 1),
                row[-1:],
                activation,
            )
            for row in self.weights
        ]

    def fused(self) -> Network:
        """One network whose outputs are the components' logits, for any runtime to load."""
        parts = self.networks()
        own_output = np.repeat(np.eye(len(parts), dtype=np.float32), self.shape.hidden, axis=0)
        return Network(
            np.hstack([part.hidden_weights for part in parts]),
            np.concatenate([part.hidden_bias for part in parts]),
            np.vstack([part.output_weights for part in parts]) * own_output,
            np.concatenate([part.output_bias for part in parts]),
            self.shape.activation,
        )


def random_mixture(inputs: int, rng: np.random.Generator) -> Mixture:
    shape = checked_shape(COMPONENTS, inputs, HIDDEN_UNITS, "relu")
    mixture = Mixture(shape, np.zeros((shape.components, shape.weights_each), np.float32))
    for network in mixture.networks():
        for layer in (network.hidden_weights, network.output_weights):
            layer[:] = rng.normal(0, len(layer) ** -0.5, layer.shape)
    return mixture


def mixture_around(network: Network, rng: np.random.Generator) -> Mixture:
    """Copies of a trained network, nudged apart: components that start equal never separate."""
    inputs, hidden = network.hidden_weights.shape
    parts = network.hidden_weights, network.hidden_bias, network.output_weights, network.output_bias
    flat = np.concatenate([part.ravel() for part in parts])
    weights = flat * rng.normal(1, 0.05, (COMPONENTS, len(flat)))
    return Mixture(Shape(COMPONENTS, inputs, hidden, network.activation), weights.astype("f4"))
