import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.fft import dct
from scipy.spatial.distance import canberra

from sensegate_models.sensor_trust import paper_features as paper


def test_correlation_features_are_the_papers_equations():
    rng = np.random.default_rng(0)
    windows, neighbours = rng.normal(20, 1, (3, 240)), rng.normal(20, 1, (3, 7, 240))
    features = paper.correlation_features(windows, neighbours)
    bands = (dct(windows)[:, :100] / 2).reshape(3, 10, 10).mean(axis=2)
    assert features.shape == (3, 17)
    assert features[:, :10] == pytest.approx(bands, abs=1e-3)
    expected = np.corrcoef(windows[1], neighbours[1])[0, 1:]
    assert features[1, 10:] == pytest.approx(expected, abs=1e-5)


def test_neighbours_are_near_first_and_correlated_second():
    rng = np.random.default_rng(0)
    series = rng.normal(size=(20, 500))
    series[19] = series[0]
    series[9] += series[0]
    in_a_line = np.column_stack([np.arange(20.0), np.zeros(20)])
    near = paper.rank_neighbours(series, in_a_line)[0]
    assert near[0] == 9 and set(near) == set(range(1, 16))
    anywhere = paper.rank_neighbours(series)[0]
    assert list(anywhere[:2]) == [19, 9] and 0 not in anywhere


def test_a_step_across_bins_is_plausible_for_each_and_believed_of_none():
    window, edges = np.array([[0.5, 0.6, 2.5]]), np.array([1.0, 2.0])
    belief, plausibility = paper.belief_and_plausibility(window, edges)
    assert belief.tolist() == [[0.5, 0, 0]] and plausibility.tolist() == [[1, 0.5, 0.5]]


@given(arrays(np.float32, (2, 12), elements=st.floats(-3, 3, width=32)))
def test_dempster_shafer_features_are_canberra_distances(pair):
    edges = np.array([-1.0, 0.0, 1.0])
    belief, plausibility = paper.belief_and_plausibility(pair, edges)
    assert (belief <= plausibility).all()
    features = paper.dempster_shafer_features(pair[:1], pair[None], edges)
    expected = [0, canberra(*belief), 0, canberra(*plausibility)]
    assert features[0] == pytest.approx(expected, abs=1e-5)
