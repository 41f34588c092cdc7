"""A node's half of FedEM (Marfoq et al., 2021), for labels that are 0 or 1.

Arrays of logits, likelihoods and responsibilities have one row for each component.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sensegate_models.federation.mixture import Mixture
from sensegate_models.network import Floats, sigmoid

LOCAL_STEPS = 40
MAX_EPOCHS = 4
BATCH_ROWS = 128
LEARNING_RATE = 0.01
_FLAT_SLOPE = 1e-3  # below this, Adam slows down
_FITTING_ROWS = 512
_SHARE_STEPS = 4
_LEAST_SHARE = 1e-3  # a component at zero could never come back
_MAX_OFFSET = 5.0
# A site that has seen no attacks must still notice its first.
_LEAST_OFFSET_IN_USE = -1.8


class Examples(NamedTuple):
    features: Floats
    labels: Floats

    def where(self, rows: NDArray[np.bool_] | NDArray[np.int64] | slice) -> "Examples":
        return Examples(self.features[rows], self.labels[rows])


class Personal(NamedTuple):
    """The half of a model that stays on its node."""

    shares: Floats  # the mixture weights: how much of the node's data each component explains
    offset: float = 0.0  # the log-odds of the node's labels, less the fleet's

    def chances(self, logits: Floats) -> Floats:
        """That each row's label is 1."""
        return self.shares @ sigmoid(logits + max(self.offset, _LEAST_OFFSET_IN_USE))


def impersonal(mixture: Mixture) -> Personal:
    return Personal(np.full(mixture.shape.components, 1 / mixture.shape.components, np.float32))


def likelihoods(logits: Floats, labels: Floats) -> Floats:
    """The chance that each component gives to each row's label, kept above zero."""
    return sigmoid(logits * (2 * labels - 1)) + np.float32(1e-7)


def responsibilities(row_likelihoods: Floats, shares: Floats) -> Floats:
    """The E-step: how likely it is that each row came from each component."""
    joint = shares[:, None] * row_likelihoods
    return np.asarray(joint / joint.sum(axis=0), np.float32)


def personalise(
    mixture: Mixture, examples: Examples, fleet_rate: float | None
) -> tuple[Personal, float]:
    """The M-step for the shares, and the mean loss that they give. It needs no earlier round.

    `fleet_rate` is the fleet's share of label 1, or None if a node's own share means nothing.
    """
    shares, offset = impersonal(mixture)
    if not (rows := len(examples.labels)):
        return Personal(shares), 0.0
    if fleet_rate is not None:
        rate = (float(examples.labels.sum()) + fleet_rate) / (rows + 1)
        offset = math.log(rate / (1 - rate) * (1 - fleet_rate) / fleet_rate)
        offset = min(max(offset, -_MAX_OFFSET), _MAX_OFFSET)
    features, labels = examples.where(slice(None, None, -(-rows // _FITTING_ROWS)))
    fits = likelihoods(mixture.logits(features) + offset, labels)
    for _ in range(_SHARE_STEPS):
        # The mean of the responsibilities, without forming them.
        shares = shares * (fits @ (1 / (shares @ fits))) / len(labels) + _LEAST_SHARE
    shares /= shares.sum()
    return Personal(shares, offset), -float(np.log(shares @ fits).mean())


def gradient(
    mixture: Mixture, personal: Personal, examples: Examples, row_limit: float | None = None
) -> Floats:
    """The gradient of sum(responsibility * loss), with the responsibilities held fixed.

    `row_limit` bounds the norm of each row's part in it.
    """
    features, labels = examples
    hidden, logits = mixture.forward(features)
    logits += personal.offset
    error = (sigmoid(logits) - labels) * responsibilities(
        likelihoods(logits, labels), personal.shares
    )
    slope = hidden > 0 if mixture.shape.activation == "relu" else hidden * (1 - hidden)
    back = slope * mixture.layers.output_weights.transpose(0, 2, 1)
    if row_limit is not None:
        squares = (back**2).sum(axis=2) * ((features**2).sum(axis=1) + 1) + (hidden**2).sum(axis=2)
        norms = np.sqrt((error**2 * (squares + 1)).sum(axis=0))
        error *= row_limit / np.maximum(norms, row_limit)
    back *= error[:, :, None]
    error = error[:, None, :]
    parts = features.T @ back, back.sum(axis=1), error @ hidden, error.sum(axis=2)
    return np.concatenate([part.reshape(len(part), -1) for part in parts], axis=1)


def local_update(
    mixture: Mixture, personal: Personal, examples: Examples, pace: float, decay: float, rng: np.random.Generator
) -> Floats:
    """The M-step for the components: the change that this node's rows ask for.

    `pace` scales the learning rate, so that a run can settle towards its end. `decay` pulls the
    weights towards zero.
    """
    rows = len(examples.labels)

    def slope(trained: Mixture) -> Floats:
        batch = examples.where(rng.integers(rows, size=BATCH_ROWS))
        return gradient(trained, personal, batch) / BATCH_ROWS

    steps = min(LOCAL_STEPS, MAX_EPOCHS * -(-rows // BATCH_ROWS))
    # Adam ignores a gradient's scale, so a component that explains little here is slowed by hand.
    rates = LEARNING_RATE * pace * np.sqrt(personal.shares)[:, None]
    change = descend(mixture, slope, steps, rates) - decay * steps * rates * mixture.weights
    return np.asarray(change, np.float32)


def descend(
    mixture: Mixture, slope_at: Callable[[Mixture], Floats], steps: int, rates: Floats | float
) -> Floats:
    """The change after some steps of Adam."""
    weights = mixture.weights.copy()
    trained = Mixture(mixture.shape, weights)
    mean, square = np.zeros_like(weights), np.zeros_like(weights)
    for step in range(1, steps + 1):
        slope = slope_at(trained)
        mean += 0.2 * (slope - mean)
        square += 0.01 * (slope * slope - square)
        unbiased = (1 - 0.99**step) ** 0.5 / (1 - 0.8**step)
        weights -= rates * unbiased * mean / (np.sqrt(square) + _FLAT_SLOPE)
    return weights - mixture.weights
