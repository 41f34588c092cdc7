"""A node's half of FedEM (Marfoq et al., 2021), for labels that are 0 or 1.

Arrays of logits, likelihoods and responsibilities have one row for each component.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from sensegate_models.federation.mixture import Mixture
from sensegate_models.network import Floats, sigmoid

BATCH_ROWS = 128
_FITTING_ROWS = 512
_SHARE_STEPS = 4
_LEAST_SHARE = 1e-3  # a component at zero could never come back
_MAX_OFFSET = 5.0
_KEPT_OF_SQUARES = 0.99  # at each step of Adam
# A site that has seen no attacks must still notice its first.
_LEAST_OFFSET_IN_USE = -1.8


class Recipe(NamedTuple):
    """How Adam is run."""

    rate: float = 0.02
    steps: int = 100
    epochs: int = 5  # at most
    forgetting: float = 0.1  # of the mean slope, at each step
    flat_slope: float = 1e-5  # below this, it slows down
    decay: float = 0  # pulls the weights towards zero

    def steps_for(self, rows: int) -> int:
        return min(self.steps, self.epochs * -(-rows // BATCH_ROWS))


ALONE = Recipe()
IN_A_ROUND = Recipe(rate=0.02, steps=64, epochs=4, forgetting=0.2, flat_slope=1e-3)


Chosen = NDArray[np.bool_] | NDArray[np.int64] | slice


class Examples(NamedTuple):
    features: Floats
    labels: Floats

    def where(self, rows: Chosen) -> "Examples":
        return Examples(self.features[rows], self.labels[rows])


class ExampleSource(Protocol):
    """Examples whose features may be worked out only when they are asked for."""

    @property
    def labels(self) -> Floats: ...

    def where(self, rows: Chosen) -> Examples: ...


def batches(examples: ExampleSource) -> Iterator[Examples]:
    """All of the rows, in parts that need little memory."""
    for start in range(0, len(examples.labels), _FITTING_ROWS):
        yield examples.where(slice(start, start + _FITTING_ROWS))


class Personal(NamedTuple):
    """The half of a model that stays on its node."""

    shares: Floats  # the mixture weights: how much of the node's data each component explains
    offset: float = 0.0  # the log-odds of the node's labels, less the fleet's

    def chances(self, logits: Floats) -> Floats:
        """That each row's label is 1."""
        return self.shares @ sigmoid(logits + max(self.offset, _LEAST_OFFSET_IN_USE))


def even_shares(mixture: Mixture) -> Floats:
    return np.full(mixture.shape.components, 1 / mixture.shape.components, np.float32)


def likelihoods(logits: Floats, labels: Floats) -> Floats:
    """The chance that each component gives to each row's label, kept above zero."""
    return sigmoid(logits * (2 * labels - 1)) + np.float32(1e-7)


def responsibilities(row_likelihoods: Floats, shares: Floats) -> Floats:
    """The E-step: how likely it is that each row came from each component."""
    joint = shares[:, None] * row_likelihoods
    return np.asarray(joint / joint.sum(axis=0), np.float32)


def personalise(
    mixture: Mixture, examples: ExampleSource, fleet_rate: float | None
) -> tuple[Personal, float]:
    """The M-step for the shares, and the mean loss that they give. It needs no earlier round.

    `fleet_rate` is the fleet's share of label 1, or None if a node's own share means nothing.
    """
    shares, offset = even_shares(mixture), 0.0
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
        shares *= fits @ (1 / (shares @ fits)) / len(labels)
        shares += _LEAST_SHARE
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
    mixture: Mixture,
    shares: Floats,
    examples: ExampleSource,
    pace: float,
    rng: np.random.Generator,
    recipe: Recipe = ALONE,
    offset: float = 0,
) -> Floats:
    """The M-step for the components: the change that this node's rows ask for.

    `pace` scales the learning rate, so that a run can settle towards its end.
    """
    rows, personal = len(examples.labels), Personal(shares, offset)

    def slope(trained: Mixture) -> Floats:
        chosen = rng.integers(rows, size=BATCH_ROWS) if rows > BATCH_ROWS else slice(None)
        total = gradient(trained, personal, examples.where(chosen))
        total *= 1 / min(rows, BATCH_ROWS)
        return total

    steps = recipe.steps_for(rows)
    # Adam ignores a gradient's scale, so a component that explains little here is slowed by hand.
    paces = np.asarray(pace * np.sqrt(shares)[:, None], np.float32)
    return descend(mixture, slope, recipe._replace(steps=steps), paces)


def descend(
    mixture: Mixture, slope_at: Callable[[Mixture], Floats], recipe: Recipe, pace: Floats | float
) -> Floats:
    """The change after the recipe's steps of Adam."""
    weights, rates = mixture.weights.copy(), recipe.rate * pace
    trained = Mixture(mixture.shape, weights)
    # The running means are kept as running sums, and are worked on in place, to spare passes.
    total, squares, move = np.zeros((3, *weights.shape), weights.dtype)
    root = math.sqrt(1 - _KEPT_OF_SQUARES)
    for step in range(1, recipe.steps + 1):
        slope = slope_at(trained)
        total *= 1 - recipe.forgetting
        total += slope
        squares *= _KEPT_OF_SQUARES
        squares += np.square(slope, out=move)
        unbiased = (1 - _KEPT_OF_SQUARES**step) ** 0.5 / (1 - (1 - recipe.forgetting) ** step)
        np.sqrt(squares, out=move)
        move += recipe.flat_slope / root
        np.divide(total, move, out=move)
        move *= rates * (unbiased * recipe.forgetting / root)
        weights -= move
    weights -= (1 + recipe.decay * recipe.steps * rates) * mixture.weights
    return weights
