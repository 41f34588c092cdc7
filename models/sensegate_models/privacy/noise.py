"""A differentially private mean, by the Laplace mechanism.

OpenDP draws the noise, in a way that is safe with floating point. It is an optional extra, so it
is imported on first use.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from sensegate_models.privacy.aggregates import mean

# A typical value for a room and the spread around it, in the attribute's standard unit. They are
# fixed, since bounds that were taken from a site's own readings would spend privacy.
USUAL_BOUNDS: dict[str, tuple[float, float]] = {
    **dict.fromkeys(("temperature", "temperature_setpoint"), (21, 4)),
    **dict.fromkeys(("humidity", "humidity_setpoint"), (45, 20)),
    **dict.fromkeys(("position", "fill_level", "battery_level"), (50, 50)),
    **dict.fromkeys(("occupancy", "contact", "leak", "running", "smoke", "battery_low"), (0.5, 1)),
    **dict.fromkeys(("pm1", "pm2_5", "pm10", "no2", "o3", "so2", "formaldehyde"), (15, 25)),
    "co2": (450, 175),
    "co2_setpoint": (800, 400),
    "co": (1, 5),
    "voc": (200, 300),
    "radon": (50, 100),
    "aqi": (40, 50),
}
_USUAL_STEP = 0.15  # how far a true mean moves between releases, as a share of the spread


def noisy_mean(values: Sequence[float], centre: float, spread: float, epsilon: float) -> float:
    """The mean of values clipped to `centre` ± `spread`, with epsilon-differential privacy.

    It hides any change to one of the values. Their number and `centre` must be public.
    """
    clipped = [min(max(value - centre, -spread), spread) for value in values]
    return centre + float(_laplace(2 * spread / len(values), epsilon)(mean(clipped)))


def smoothed(last: float, noisy: float, count: int, epsilon: float) -> float:
    """Moves from the last figure towards a noisy mean, less far the more noise that has.

    It uses no value but these two, so it costs no privacy.
    """
    noise_variance = 2 * (2 / count / epsilon) ** 2  # like _USUAL_STEP, in spreads
    return last + (noisy - last) * _USUAL_STEP**2 / (_USUAL_STEP**2 + noise_variance)


@lru_cache(maxsize=256)
def _laplace(sensitivity: float, epsilon: float) -> Any:
    from opendp.domains import atom_domain
    from opendp.measurements import make_laplace
    from opendp.metrics import absolute_distance
    from opendp.mod import enable_features

    enable_features("contrib")
    scale = sensitivity / epsilon * (1 + 1e-9)  # the margin covers rounding in the mean
    return make_laplace(atom_domain(T=float, nan=False), absolute_distance(T=float), scale)
