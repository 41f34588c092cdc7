"""Statistics along the last axis of arrays with gaps (NaN). Where nothing is known they give NaN.

NumPy's own nan-functions warn about that case, and its quantiles loop in Python.
"""

import numpy as np

from sensegate_models.network import Floats


def quantiles(values: Floats, *shares: float) -> list[Floats]:
    ordered = np.sort(values, axis=-1).reshape(-1, values.shape[-1])
    top = np.maximum((ordered == ordered).sum(axis=1) - 1, 0)
    rows, found = np.arange(len(ordered)), []
    for share in shares:
        below, above = (ordered[rows, to(top * share).astype(int)] for to in (np.floor, np.ceil))
        found.append(((below + above) / 2).reshape(values.shape[:-1]))
    return found


def median(values: Floats) -> Floats:
    return quantiles(values, 0.5)[0]


def mean(values: Floats) -> Floats:
    known = values == values
    return ratio(total(np.where(known, values, 0)), total(known.astype(np.float32)))


def total(values: Floats) -> Floats:
    # A product is several times quicker than a sum along a short axis.
    length = values.shape[-1]
    sums = values.reshape(-1, length) @ np.ones(length, np.float32)
    return np.asarray(sums.reshape(values.shape[:-1]))


def highest(values: Floats) -> Floats:
    return np.asarray(np.fmax.reduce(values, axis=-1))


def lowest(values: Floats) -> Floats:
    return np.asarray(np.fmin.reduce(values, axis=-1))


def ratio(above: Floats, below: Floats) -> Floats:
    return np.asarray(above / np.where(below > 0, below, np.nan), np.float32)


def or_else(values: Floats, fallback: Floats | float = 0.0) -> Floats:
    return np.asarray(np.where(values == values, values, fallback), np.float32)


def cosine(one: Floats, other: Floats) -> Floats:
    """Of the angle between two series, over the places where both are known."""
    both = (one == one) & (other == other)
    one, other = np.where(both, one, 0), np.where(both, other, 0)
    return ratio(total(one * other), np.sqrt(total(one * one)) * np.sqrt(total(other * other)))
