"""Updates with differential privacy for each row: noisy descent on clipped gradients.

Every step is a Gaussian mechanism on all rows. The steps are added up in zero-concentrated
differential privacy (Bun and Steinke, 2016), whose measure is rho.
"""

import math
from typing import NamedTuple

import numpy as np

from sensegate_models.federation import fedem
from sensegate_models.federation.mixture import Mixture
from sensegate_models.network import Floats

DELTA = 1e-6
_RECIPE = fedem.Recipe(steps=5)
_ROW_LIMIT = 1.0
_SENSITIVITY = 2 * _ROW_LIMIT  # one row gives way to another


class Budget(NamedTuple):
    """An epsilon, to be spent in equal parts on this many updates."""

    epsilon: float
    updates: int

    @property
    def rho(self) -> float:
        log = -math.log(DELTA)
        return (math.sqrt(log + self.epsilon) - math.sqrt(log)) ** 2

    @property
    def rho_each(self) -> float:
        return self.rho / self.updates


def epsilon_of(rho: float) -> float:
    return rho + 2 * math.sqrt(-rho * math.log(DELTA))


def private_update(
    mixture: Mixture,
    examples: fedem.ExampleSource,
    pace: float,
    rho: float,
    rng: np.random.Generator,
) -> Floats:
    """An update that costs `rho`. Nobody else may know the seed of `rng`."""
    deviation = _SENSITIVITY * math.sqrt(_RECIPE.steps / (2 * rho))
    # Fitted shares would let one row sway the gradient of every other.
    even = fedem.Personal(fedem.even_shares(mixture))

    def slope(trained: Mixture) -> Floats:
        total = rng.normal(0, deviation, mixture.shape.size).astype(np.float32)
        for batch in fedem.batches(examples):
            total += fedem.gradient(trained, even, batch, _ROW_LIMIT)
        return total

    return fedem.descend(mixture, slope, _RECIPE, pace)
