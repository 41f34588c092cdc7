"""The Adam optimiser in numpy, so that a gateway can train without torch.

Kingma and Ba, "Adam: A Method for Stochastic Optimization", ICLR 2015.

It optimises a `Mixture`: a few small networks, whose weights are one array with a row for each.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sensegate_models.federation.mixture import Mixture
from sensegate_models.network import Floats


class AdamConfig(NamedTuple):
    """The hyperparameters of Adam.

    Attributes:
        learning_rate: The step size.
        beta1: The decay rate of the running mean of the gradient.
        beta2: The decay rate of the running mean of the squared gradient.
        eps: Added to the denominator. Weights whose gradient is below it move more slowly.
        weight_decay: Decoupled weight decay. That of all the steps is applied once, at the end.
    """

    learning_rate: float = 0.02
    beta1: float = 0.9
    beta2: float = 0.99
    eps: float = 1e-5
    weight_decay: float = 0


def minimise(
    mixture: Mixture,
    gradient_at: Callable[[Mixture], Floats],
    config: AdamConfig,
    steps: int,
    learning_rate_scale: Floats | float,
) -> Floats:
    """Run Adam from a mixture's weights, and return the trained weights minus the initial ones.

    Args:
        gradient_at: Gives the gradient of the loss at some weights. It is called once a step.
        learning_rate_scale: Multiplies the learning rate: a number, or a column with one number for
            each component.
    """
    learning_rate = config.learning_rate * learning_rate_scale
    beta1, beta2 = config.beta1, config.beta2
    weights = mixture.weights.copy()
    trained = Mixture(mixture.shape, weights)
    # Each moment is stored divided by (1 - beta) and updated in place, which saves array passes.
    first_moment, second_moment, update = np.zeros((3, *weights.shape), weights.dtype)
    second_scale = math.sqrt(1 - beta2)
    for step in range(1, steps + 1):
        gradient = gradient_at(trained)
        first_moment *= beta1
        first_moment += gradient
        second_moment *= beta2
        second_moment += np.square(gradient, out=update)
        bias_correction = (1 - beta2**step) ** 0.5 / (1 - beta1**step)
        np.sqrt(second_moment, out=update)
        update += config.eps / second_scale
        np.divide(first_moment, update, out=update)
        update *= learning_rate * (bias_correction * (1 - beta1) / second_scale)
        weights -= update
    weights -= (1 + config.weight_decay * steps * learning_rate) * mixture.weights
    return weights
