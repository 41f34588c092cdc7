import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from sensegate_models.sensor_trust import gaps, texture
from sensegate_models.sensor_trust import windows as w
from sensegate_models.sensor_trust.memory import PAST, blank, measures_of, shorten

VALUES = st.floats(-1e6, 1e6, width=32, allow_subnormal=False) | st.just(np.nan)
NO_TAIL = np.full((1, w.TAIL), np.nan, np.float32)


def nanmedian(values, axis=None):
    with warnings.catch_warnings(action="ignore"):
        return np.nanmedian(values, axis=axis)


@given(arrays(np.float32, st.tuples(st.just(2), st.integers(1, 7), st.just(3)), elements=VALUES))
def test_the_median_of_few_is_numpys(values):
    np.testing.assert_allclose(gaps.median_of_few(values), nanmedian(values, axis=1), rtol=1e-6)


@given(st.lists(st.tuples(st.integers(0, 3), VALUES), min_size=1, max_size=20))
def test_each_value_gets_the_median_of_its_group(pairs):
    groups = np.unique([group for group, _ in pairs], return_inverse=True)[1]
    values = np.array([value for _, value in pairs], np.float32)
    medians, counts = gaps.group_medians(values, groups)
    np.testing.assert_allclose(medians, [nanmedian(values[groups == g]) for g in groups], rtol=1e-6)
    assert counts.tolist() == [np.isfinite(values[groups == g]).sum() for g in groups]


@given(arrays(np.float32, w.MEASURES, elements=VALUES), st.sampled_from([1, 1e12]))
def test_remembered_measures_keep_two_digits_at_any_size(measures, scale):
    past = blank(PAST, 2)
    past["measures"][0] = shorten(measures * scale)
    np.testing.assert_allclose(measures_of(past)[0], measures * scale, rtol=1 / 256)
    assert np.isnan(measures_of(past)[1]).all()


@given(st.integers(0, w.WINDOW_SLOTS - 1), st.sampled_from([-2, 2]))
def test_a_leap_is_found_anywhere_even_beside_a_larger_spike(slot, size):
    before = w.summarise(np.full((1, w.WINDOW_SLOTS), 20, np.float32), NO_TAIL)
    slots = np.where(np.arange(w.WINDOW_SLOTS) < slot, 20, 20 + size).astype(np.float32)
    slots[(slot + 100) % 200 + 10] += 9
    [measures] = w.summarise(slots[None], before.tail).measures
    assert measures[[w.LEAP, w.LEAP_SLOT, w.LEAP_GAP, w.SPIKE]].tolist() == [size, slot, 1, 9]


def test_a_gap_is_measured_across_empty_windows():
    slots = np.full((3, 1, w.WINDOW_SLOTS), np.nan, np.float32)
    slots[0, 0, :200], slots[2, 0, 30:] = 20, 23
    tail = NO_TAIL
    for window in slots:
        [measures], _, _, tail = w.summarise(window, tail)
    assert measures[[w.LEAP, w.LEAP_GAP, w.JUMP]].tolist() == [3, 41 + w.WINDOW_SLOTS + 30, 0]


def test_a_trait_is_surprising_only_given_those_before_it():
    rng = np.random.default_rng(0)
    past = rng.standard_normal((1, 2, 84)).astype(np.float32)
    past[:, 1] = past[:, 0] + 0.1 * past[:, 1]
    fitted = texture.fit(past)
    together, apart, alone = (
        texture.surprises(np.float32([now]), *fitted)[0] for now in ([2, 2], [0, 2], [np.nan, 0])
    )
    assert together[1] == pytest.approx(0, abs=0.5)
    assert apart[1] > 5
    assert np.isnan(alone).tolist() == [True, False]
