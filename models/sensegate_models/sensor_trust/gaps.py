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


def median_of_few(values: Floats) -> Floats:
    """Along the second axis. For a handful of values, swapping pairs is far quicker than a sort."""
    counts = (values == values).sum(axis=1, dtype=np.int8)
    ordered = list(np.fmin(values, np.inf).swapaxes(0, 1))
    middle = np.full(counts.shape, np.nan, np.float32)
    for place in range(len(ordered) // 2 + 1):
        for other in range(place + 1, len(ordered)):
            pair = ordered[place], ordered[other]
            ordered[place], ordered[other] = np.minimum(*pair), np.maximum(*pair)
        np.copyto(middle, ordered[place], where=counts == 2 * place + 1)
        if place:
            np.copyto(middle, (ordered[place - 1] + ordered[place]) / 2, where=counts == 2 * place)
    return middle


def group_medians(values: Floats, groups: np.ndarray) -> tuple[Floats, Floats]:
    """For each value, its group's median and how many are known there. Groups count from 0."""
    ordered = values[np.lexsort((values, groups))]
    sizes, known = np.bincount(groups), np.bincount(groups, values == values).astype(int)
    starts = sizes.cumsum() - sizes
    middles = (ordered[starts + np.maximum(known - 1, 0) // 2] + ordered[starts + known // 2]) / 2
    return middles[groups], known[groups].astype(np.float32)


def mean(values: Floats) -> Floats:
    known = values == values
    return ratio(total(np.where(known, values, 0)), total(known.astype(np.float32)))


def total(values: Floats) -> Floats:
    # A product is several times quicker than a sum along a short axis.
    length = values.shape[-1]
    sums = values.reshape(-1, length) @ np.ones(length, np.float32)
    return np.asarray(sums.reshape(values.shape[:-1]))


def highest(values: Floats) -> Floats:
    return np.asarray(np.fmax.reduce(*_for_reducing(values)))


def lowest(values: Floats) -> Floats:
    return np.asarray(np.fmin.reduce(*_for_reducing(values)))


def _for_reducing(values: Floats) -> tuple[Floats, int]:
    """The values and their axis. A short axis is reduced several times faster if it is first."""
    if values.shape[-1] > 16 or values.size < 512:
        return values, -1
    return np.ascontiguousarray(np.moveaxis(values, -1, 0)), 0


def ratio(above: Floats, below: Floats) -> Floats:
    return np.asarray(above / np.where(below > 0, below, np.nan), np.float32)


def or_else(values: Floats, fallback: Floats | float = 0.0) -> Floats:
    return np.asarray(np.where(values == values, values, fallback), np.float32)


def cosine(one: Floats, other: Floats) -> Floats:
    """Of the angle between two series, over the places where both are known."""
    both = (one == one) & (other == other)
    one, other = np.where(both, one, 0), np.where(both, other, 0)
    return ratio(total(one * other), np.sqrt(total(one * one)) * np.sqrt(total(other * other)))
