import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sensegate_models.sensor_trust import bundled_network
from sensegate_models.sensor_trust.features import FEATURES, band_means, dct, pearson
from sensegate_models.sensor_trust.synthesis import drift, random_walk_infill
from sensegate_models.sensor_trust.windows import (
    fill_gaps,
    neighbour_windows,
    rank_neighbours,
    usual_steps,
    window_features,
)

seeds = st.integers(0, 2**32 - 1).map(np.random.default_rng)


def walks(rng, *shape):
    return (20 + rng.normal(0, 0.1, shape).cumsum(axis=-1)).astype(np.float32)


@given(seeds)
def test_rwi_keeps_each_segments_slope_and_nothing_else(rng):
    series = walks(rng, 3, 45)
    walked = random_walk_infill(series, 0.3, 3, rng)
    lags = np.arange(1, 12)
    for first in (0, 11, 22, 33):
        difference = (walked - series)[:, first + 1 : first + 12]
        assert difference @ lags / (lags @ lags) == pytest.approx(0, abs=1e-4)
    assert (walked[:, 0] == series[:, 0]).all()
    assert np.diff(walked).std() > 2 * np.diff(series).std()


def test_drift_stops_at_its_limit():
    drifted = drift(np.zeros((1, 6), np.float32), -1.0, 0.0, 3.5, np.random.default_rng(0))
    assert drifted.tolist() == [[-1, -2, -3, -3.5, -3.5, -3.5]]


def test_a_cosine_falls_in_one_band():
    wave = np.cos(np.pi / 240 * (np.arange(240) + 0.5) * 37).astype(np.float32)
    assert band_means(dct(wave, 100)) == pytest.approx([0, 0, 0, 12, 0, 0, 0, 0, 0, 0], abs=1e-3)


@given(seeds)
def test_pearson_agrees_with_numpy(rng):
    series = walks(rng, 8, 24)
    found = pearson(series[:1], series[None, 1:])[0]
    assert found == pytest.approx(np.corrcoef(series)[0, 1:], abs=1e-4)


@given(seeds, st.floats(-30, 60), st.floats(0.5, 5))
def test_features_ignore_level_and_scale(rng, level, scale):
    windows, neighbours, step = walks(rng, 2, 24), walks(rng, 2, 7, 24), np.full(2, 0.1)
    moved = window_features(windows * scale + level, neighbours, step * scale)
    assert moved == pytest.approx(window_features(windows, neighbours, step), abs=0.01)


def test_short_gaps_are_filled_and_long_ones_void_the_window():
    windows = np.tile(np.arange(24, dtype=np.float32), (2, 1))
    windows[0, 3:6] = windows[1, 3:15] = np.nan
    filled = fill_gaps(windows)
    assert filled[0].tolist() == list(range(24))
    assert np.isnan(filled[1]).all()


def test_the_usual_step_needs_enough_history():
    history = walks(np.random.default_rng(0), 2, 24, 24)
    history[1, 5:] = np.nan
    usual = usual_steps(history)
    assert 0.07 < usual[0] < 0.11
    assert np.isnan(usual[1])


def test_neighbours_are_the_best_correlated_that_have_readings():
    rng = np.random.default_rng(0)
    history = walks(rng, 4, 2, 24)
    history[2] = history[0] + 1
    assert rank_neighbours(history)[0, 0] == 2
    latest = history[:, -1].copy()
    latest[[1, 3]] = np.nan
    assert (neighbour_windows(latest, rank_neighbours(history))[0] == latest[2]).all()


def test_the_bundled_network_fits_the_features():
    logits = bundled_network().logits(np.zeros((3, FEATURES), np.float32))
    assert (logits.shape, logits.dtype) == ((3, 1), np.float32)
