"""A node's half of FedEM (Marfoq et al., 2021), for labels that are 0 or 1.

A node's `shares` are its mixture weights: how much of its data each component explains.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sensegate_models.federation.mixture import Mixture
from sensegate_models.network import Floats, sigmoid, softmax

LOCAL_STEPS = 100
MAX_EPOCHS = 5
BATCH_ROWS = 128
LEARNING_RATE = 0.02
_SHARE_STEPS = 3
_LEAST_SHARE = 1e-3  # a component at zero could never come back


class Examples(NamedTuple):
    features: Floats
    labels: Floats

    def where(self, rows: NDArray[np.bool_] | NDArray[np.int64]) -> "Examples":
        return Examples(self.features[rows], self.labels[rows])


class Confusion(NamedTuple):
    true_positives: int = 0
    false_positives: int = 0
    true_negatives: int = 0
    false_negatives: int = 0

    @property
    def accuracy(self) -> float | None:
        return _ratio(self.true_positives + self.true_negatives, sum(self))

    @property
    def tpr(self) -> float | None:
        return _ratio(self.true_positives, self.true_positives + self.false_negatives)

    @property
    def fpr(self) -> float | None:
        return _ratio(self.false_positives, self.false_positives + self.true_negatives)


def _ratio(part: int, whole: int) -> float | None:
    return part / whole if whole else None


def even_shares(mixture: Mixture) -> Floats:
    return np.full(mixture.shape.components, 1 / mixture.shape.components, np.float32)


def probability(logits: Floats, shares: Floats) -> Floats:
    """The chance that each row's label is 1, from the fused network's logits."""
    return sigmoid(logits) @ shares


def confusion(mixture: Mixture, shares: Floats, examples: Examples) -> Confusion:
    flagged = probability(mixture.fused().logits(examples.features), shares) > 0.5
    actual = examples.labels > 0.5
    cells = flagged & actual, flagged & ~actual, ~flagged & ~actual, ~flagged & actual
    return Confusion(*(int(cell.sum()) for cell in cells))


def losses(mixture: Mixture, examples: Examples) -> Floats:
    """Each row's cross-entropy under each component."""
    logits = mixture.fused().logits(examples.features)
    return np.asarray(np.logaddexp(0, logits) - examples.labels[:, None] * logits, np.float32)


def responsibilities(row_losses: Floats, shares: Floats) -> Floats:
    """The E-step: how likely it is that each row came from each component."""
    return softmax(np.log(shares) - row_losses)


def personalise(mixture: Mixture, shares: Floats, examples: Examples) -> tuple[Floats, float]:
    """The M-step for the shares, and the mean loss of the mixture that they give."""
    if not len(examples.labels):
        return shares, 0.0
    row_losses = losses(mixture, examples)
    for _ in range(_SHARE_STEPS):
        shares = np.maximum(responsibilities(row_losses, shares).mean(axis=0), _LEAST_SHARE)
        shares /= shares.sum()
    return shares, -float(np.logaddexp.reduce(np.log(shares) - row_losses, axis=1).mean())


def gradient(mixture: Mixture, examples: Examples, row_weights: Floats) -> Floats:
    """The gradient of mean(row_weights * loss), for each component."""
    features, labels = examples
    result = replace(mixture, weights=np.empty_like(mixture.weights))
    for network, slot, weights in zip(
        mixture.networks(), result.networks(), row_weights.T, strict=True
    ):
        hidden = network.hidden(features)
        predicted = sigmoid(hidden @ network.output_weights + network.output_bias)
        error = (predicted - labels[:, None]) * weights[:, None] / len(labels)
        slope = hidden > 0 if network.activation == "relu" else hidden * (1 - hidden)
        hidden_error = error * network.output_weights.T * slope
        slot.hidden_weights[:] = features.T @ hidden_error
        slot.hidden_bias[:] = hidden_error.sum(axis=0)
        slot.output_weights[:] = hidden.T @ error
        slot.output_bias[:] = error.sum()
    return result.weights


def local_update(
    mixture: Mixture, shares: Floats, examples: Examples, pace: float, rng: np.random.Generator
) -> Floats:
    """The M-step for the components, by Adam: the change that this node's rows ask for.

    `pace` scales the learning rate, so that a run can settle towards its end.
    """
    rows = len(examples.labels)
    row_weights = responsibilities(losses(mixture, examples), shares)
    steps = min(LOCAL_STEPS, MAX_EPOCHS * -(-rows // BATCH_ROWS))
    trained = mixture
    mean, square = np.zeros_like(mixture.weights), np.zeros_like(mixture.weights)
    # Adam ignores a gradient's scale, so a component that explains little here is slowed by hand.
    rate = LEARNING_RATE * pace * row_weights.mean(axis=0)[:, None] ** 0.5
    for step, batch in enumerate(rng.integers(rows, size=(steps, BATCH_ROWS)), start=1):
        slope = gradient(trained, examples.where(batch), row_weights[batch])
        mean += 0.1 * (slope - mean)
        square += 0.01 * (slope * slope - square)
        unbiased = (1 - 0.99**step) ** 0.5 / (1 - 0.9**step)
        trained = trained.moved(-rate * unbiased * mean / (np.sqrt(square) + 1e-5))
    return trained.weights - mixture.weights
