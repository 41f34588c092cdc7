"""A differentially private mean. OpenDP draws the noise, safely for floating point."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from sensegate_models.privacy.aggregates import mean


def noisy_mean(values: Sequence[float], centre: float, spread: float, epsilon: float) -> float:
    """Hides any change to one of the values. Their number and `centre` must be public."""
    clipped = [min(max(value - centre, -spread), spread) for value in values]
    return centre + float(_laplace(2 * spread / len(values), epsilon)(mean(clipped)))


def follow(centre: float, released: float) -> float:
    """The next centre. It comes from released values alone, so it costs no privacy."""
    return centre + 0.5 * (released - centre)


@lru_cache(maxsize=256)
def _laplace(sensitivity: float, epsilon: float) -> Any:
    from opendp.domains import atom_domain
    from opendp.measurements import make_laplace
    from opendp.metrics import absolute_distance
    from opendp.mod import enable_features

    enable_features("contrib")
    scale = sensitivity / epsilon * (1 + 1e-9)  # the margin covers rounding in the mean
    return make_laplace(atom_domain(T=float, nan=False), absolute_distance(T=float), scale)
