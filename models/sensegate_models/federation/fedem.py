"""FedEM (federated expectation-maximisation) as a node runs it, for binary classification.

FedEM assumes that each node's data is a mixture of a few distributions that the whole fleet
shares. There is one network (a component) for each distribution. By expectation-maximisation,
a node fits its own mixture weights (`personalise`), and then trains each component on the rows
that it is responsible for (`local_update`).

Marfoq et al., "Federated Multi-Task Learning under a Mixture of Distributions", NeurIPS 2021, as
applied in "FEDQ-Trust: Efficient Data-Driven Trust Prediction for Mobile Edge-Based IoT Systems".

A node is a gateway, and a row is one training example. Arrays of logits, likelihoods and
responsibilities have the shape (components, rows).
"""

import math
from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from sensegate_models.federation.adam import AdamConfig, minimise
from sensegate_models.federation.mixture import Mixture
from sensegate_models.network import Floats, sigmoid

RowIndex = NDArray[np.bool_] | NDArray[np.int64] | slice

_MAX_ROWS_AT_ONCE = 512  # bounds the memory of a pass over a node's rows
_EM_ITERATIONS = 12  # from the weights of an earlier round
_FIRST_EM_ITERATIONS = 48  # from uniform weights
_PRIOR_ROWS = 0.5  # that a Dirichlet prior adds to each component, which keeps its weight above 0
_MAX_LOGIT_OFFSET = 5.0
# Without this floor, a site that has seen no attacks would not detect its first one.
MIN_PREDICTION_OFFSET = -1.8


class LocalTrainingConfig(NamedTuple):
    """The hyperparameters of one local update.

    Attributes:
        optimiser: Those of Adam.
        batch_size: The rows in a minibatch, drawn with replacement.
        max_steps: The limit on gradient steps.
        max_epochs: The limit on passes over the rows, which binds on a node with few of them.
    """

    optimiser: AdamConfig = AdamConfig()
    batch_size: int = 128
    max_steps: int = 100
    max_epochs: int = 5

    def steps_for(self, rows: int) -> int:
        """How many gradient steps a node with this many rows takes."""
        return min(self.max_steps, self.max_epochs * math.ceil(rows / self.batch_size))


STANDALONE_TRAINING = LocalTrainingConfig()
ROUND_TRAINING = LocalTrainingConfig(AdamConfig(beta1=0.8, eps=1e-3), max_steps=64, max_epochs=4)


class Examples(NamedTuple):
    """Feature rows, and a label of 0 or 1 for each."""

    features: Floats
    labels: Floats

    def select(self, rows: RowIndex) -> "Examples":
        return Examples(self.features[rows], self.labels[rows])


class Dataset(Protocol):
    """Labelled rows whose features may be computed only when they are selected."""

    @property
    def labels(self) -> Floats: ...

    def select(self, rows: RowIndex) -> Examples: ...


def batches(dataset: Dataset) -> Iterator[Examples]:
    """All of the rows in order, in batches that need little memory."""
    for start in range(0, len(dataset.labels), _MAX_ROWS_AT_ONCE):
        yield dataset.select(slice(start, start + _MAX_ROWS_AT_ONCE))


class Personalisation(NamedTuple):
    """The parameters that a node fits for itself and never sends.

    Attributes:
        mixture_weights: The fraction of the node's rows that each component explains.
        logit_offset: The log-odds of label 1 on the node, minus those in the fleet. It is added to
            every logit to correct for the node's class balance.
    """

    mixture_weights: Floats
    logit_offset: float = 0.0

    def predict_proba(self, logits: Floats) -> Floats:
        """The probability of label 1 for each row, from the components' logits."""
        offset = max(self.logit_offset, MIN_PREDICTION_OFFSET)
        return self.mixture_weights @ sigmoid(logits + offset)


def uniform_mixture_weights(mixture: Mixture) -> Floats:
    """An equal weight for each component."""
    return np.full(mixture.shape.components, 1 / mixture.shape.components, np.float32)


def likelihoods(logits: Floats, labels: Floats) -> Floats:
    """The probability that each component gives to each row's label, kept above zero."""
    return sigmoid(logits * (2 * labels - 1)) + np.float32(1e-7)


def responsibilities(row_likelihoods: Floats, mixture_weights: Floats) -> Floats:
    """The E-step: the posterior probability that each row came from each component."""
    joint = mixture_weights[:, None] * row_likelihoods
    return np.asarray(joint / joint.sum(axis=0), np.float32)


def personalise(
    mixture: Mixture,
    dataset: Dataset,
    fleet_positive_rate: float | None,
    start: Floats | None = None,
    is_fitted: bool = False,
) -> tuple[Personalisation, float]:
    """Fit a node's mixture weights by EM, and return them with the mean cross-entropy loss.

    Rows of one label cannot show which component draws the right boundary. So the fewer rows a node
    has of its rarer label, the closer to uniform its weights stay.

    Args:
        fleet_positive_rate: The fraction of the fleet's rows that have label 1. With None, the node
            gets no logit offset, which suits a task whose class balance is artificial.
        start: The node's weights from an earlier round. Without them, EM runs for longer.
        is_fitted: `start` was fitted to this very mixture, and is to stay as it is.
    """
    weights, offset = uniform_mixture_weights(mixture) if start is None else start, 0.0
    if not (rows := len(dataset.labels)):
        return Personalisation(weights), 0.0
    positives = float(dataset.labels.sum())
    if fleet_positive_rate is not None:
        rate = (positives + fleet_positive_rate) / (rows + 1)
        offset = math.log(rate / (1 - rate) * (1 - fleet_positive_rate) / fleet_positive_rate)
        offset = min(max(offset, -_MAX_LOGIT_OFFSET), _MAX_LOGIT_OFFSET)
    features, labels = dataset.select(slice(None, None, math.ceil(rows / _MAX_ROWS_AT_ONCE)))
    row_likelihoods = likelihoods(mixture.logits(features) + offset, labels)
    evidence = 4 * positives * (rows - positives) / rows  # all of the rows, if they are balanced
    total = evidence + _PRIOR_ROWS * len(weights)
    scaled = row_likelihoods * np.float32(evidence / total / len(labels))
    for _ in range(_FIRST_EM_ITERATIONS if start is None else 0 if is_fitted else _EM_ITERATIONS):
        # The product is the mean of the responsibilities, computed without building their array.
        weights = weights * (scaled @ (1 / (weights @ row_likelihoods))) + _PRIOR_ROWS / total
    return Personalisation(weights, offset), -float(np.log(weights @ row_likelihoods).mean())


def gradient(
    mixture: Mixture,
    personalisation: Personalisation,
    examples: Examples,
    max_grad_norm: float | None = None,
) -> Floats:
    """The gradient of sum(responsibility * loss) by backpropagation, with responsibilities fixed.

    Args:
        max_grad_norm: If given, each row's own gradient is clipped to this L2 norm first.
    """
    features, labels = examples
    hidden, logits = mixture.forward(features)
    logits += personalisation.logit_offset
    logit_grad = (sigmoid(logits) - labels) * responsibilities(
        likelihoods(logits, labels), personalisation.mixture_weights
    )
    activation_grad = hidden > 0 if mixture.shape.activation == "relu" else hidden * (1 - hidden)
    hidden_grad = activation_grad * mixture.layers.output_weights.transpose(0, 2, 1)
    if max_grad_norm is not None:
        # A row's gradient is made of outer products, so its norm follows from those of the factors.
        squares = (hidden_grad**2).sum(axis=2) * ((features**2).sum(axis=1) + 1)
        squares += (hidden**2).sum(axis=2)
        norms = np.sqrt((logit_grad**2 * (squares + 1)).sum(axis=0))
        logit_grad *= max_grad_norm / np.maximum(norms, max_grad_norm)
    hidden_grad *= logit_grad[:, :, None]
    logit_grad = logit_grad[:, None, :]
    by_layer = (
        features.T @ hidden_grad,
        hidden_grad.sum(axis=1),
        logit_grad @ hidden,
        logit_grad.sum(axis=2),
    )
    return np.concatenate([layer.reshape(len(layer), -1) for layer in by_layer], axis=1)


def local_update(
    mixture: Mixture,
    mixture_weights: Floats,
    dataset: Dataset,
    learning_rate_scale: float,
    rng: np.random.Generator,
    config: LocalTrainingConfig = STANDALONE_TRAINING,
    logit_offset: float = 0,
) -> Floats:
    """The M-step for the components: train on a node's rows, and return the change in weights.

    Args:
        mixture_weights: The node's own, from `personalise`, as is `logit_offset`.
        learning_rate_scale: Multiplies the learning rate, for a schedule across rounds.
        rng: Draws the minibatches.
    """
    rows, batch_size = len(dataset.labels), config.batch_size
    personalisation = Personalisation(mixture_weights, logit_offset)

    def minibatch_gradient(trained: Mixture) -> Floats:
        batch = rng.integers(rows, size=batch_size) if rows > batch_size else slice(None)
        total = gradient(trained, personalisation, dataset.select(batch))
        total *= 1 / min(rows, batch_size)
        return total

    # Adam ignores the scale of a gradient. A component that explains few of the rows would move
    # as far as the others, so it gets a lower learning rate.
    scales = np.asarray(learning_rate_scale * np.sqrt(mixture_weights)[:, None], np.float32)
    return minimise(mixture, minibatch_gradient, config.optimiser, config.steps_for(rows), scales)
