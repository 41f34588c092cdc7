"""How a window's roughness fits together, as a Gaussian that is fitted to each stream's past.

A breeze roughens a stream at every time scale, and its neighbours too. A fault seldom does.
"""

import numpy as np

from sensegate_models.network import Floats
from sensegate_models.sensor_trust import gaps
from sensegate_models.sensor_trust import windows as w

# Each is judged by what those before it lead one to expect.
_OTHERS = [w.UNREST, w.SIBLING_UNREST]
_SIZES = [w.RANGE, w.WOBBLE, w.STRIDE, w.STEP, w.BEND, w.WIDE_BEND, w.JUMP, w.CALM, w.BUSY]
_LIKENESSES = [w.MOMENTUM, w.LIKE_SIBLING]
TRAITS = len(_OTHERS + _SIZES + _LIKENESSES)
_LEAST_VARIANCE = 0.005
_DOUBT = 2.0  # windows' worth of belief that the traits are unrelated


def traits(measures: Floats, floor: Floats) -> Floats:
    """From measures along the second axis."""
    sizes = np.log(measures[:, _SIZES] + floor / 2)
    return np.concatenate([measures[:, _OTHERS], sizes, 2 * measures[:, _LIKENESSES]], axis=1)


def fit(past: Floats) -> tuple[Floats, Floats]:
    """From streams x traits x windows, their means and the matrices that whiten them."""
    centres = gaps.mean(past)
    deviations = gaps.or_else(past - centres[..., None]).astype(float)
    counts = np.maximum((past == past).sum(axis=2), 1)
    deviations /= np.sqrt(counts)[..., None]
    covariances = deviations @ deviations.swapaxes(1, 2)
    variances = np.einsum("sii->si", covariances)  # a view
    variances += variances * _DOUBT / counts + _LEAST_VARIANCE + 0.5 / counts**2
    return centres, np.linalg.inv(np.linalg.cholesky(covariances)).astype(np.float32)


def surprises(now: Floats, centres: Floats, whiteners: Floats) -> Floats:
    """How far each trait is from what was expected, in standard deviations."""
    deviations = now - centres
    return np.asarray(np.einsum("sij,sj->si", whiteners, gaps.or_else(deviations)) + 0 * deviations)
