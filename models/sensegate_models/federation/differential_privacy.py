"""Local updates that are differentially private for each training row.

The method is full-batch DP-SGD: clip each row's gradient, and add Gaussian noise to the sum
(Abadi et al., "Deep Learning with Differential Privacy", CCS 2016). The cost is accounted in
zero-concentrated differential privacy (zCDP), whose parameter rho adds up over steps (Bun and
Steinke, "Concentrated Differential Privacy: Simplifications, Extensions, and Lower Bounds", 2016).
"""

import math
from typing import NamedTuple

import numpy as np

from sensegate_models.federation import fedem
from sensegate_models.federation.adam import AdamConfig, minimise
from sensegate_models.federation.mixture import Mixture
from sensegate_models.network import Floats

DELTA = 1e-6  # of the (epsilon, delta) guarantee
_STEPS = 5
_MAX_GRAD_NORM = 1.0
_SENSITIVITY = 2 * _MAX_GRAD_NORM  # the most that replacing one row can change the sum


class PrivacyBudget(NamedTuple):
    """An epsilon at `DELTA`, to be spent in equal parts on a number of updates."""

    epsilon: float
    updates: int

    @property
    def rho(self) -> float:
        """The whole budget in zCDP. This is the inverse of `epsilon_from_rho`."""
        log = -math.log(DELTA)
        return (math.sqrt(log + self.epsilon) - math.sqrt(log)) ** 2

    @property
    def rho_per_update(self) -> float:
        return self.rho / self.updates


def epsilon_from_rho(rho: float) -> float:
    """The epsilon at `DELTA` that rho-zCDP implies."""
    return rho + 2 * math.sqrt(-rho * math.log(DELTA))


def private_update(
    mixture: Mixture,
    dataset: fedem.Dataset,
    learning_rate_scale: float,
    rho: float,
    rng: np.random.Generator,
) -> Floats:
    """Train on a node's rows with noise, and return the change in weights.

    Args:
        learning_rate_scale: Multiplies the learning rate.
        rho: The zCDP cost of this update. A smaller one means more noise.
        rng: Draws the noise, so its seed must stay secret.
    """
    noise_std = _SENSITIVITY * math.sqrt(_STEPS / (2 * rho))
    # With fitted mixture weights, one row would affect the gradient of every other.
    uniform = fedem.Personalisation(fedem.uniform_mixture_weights(mixture))

    def noisy_gradient(trained: Mixture) -> Floats:
        total = rng.normal(0, noise_std, mixture.shape.size).astype(np.float32)
        for batch in fedem.batches(dataset):
            total += fedem.gradient(trained, uniform, batch, _MAX_GRAD_NORM)
        return total

    return minimise(mixture, noisy_gradient, AdamConfig(), _STEPS, learning_rate_scale)
