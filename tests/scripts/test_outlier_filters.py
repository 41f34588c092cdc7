import numpy as np
from scripts.bench.outlier_filters import hampel, home_assistant_outlier


def test_both_filters_replace_a_spike_and_only_hampels_follows_a_step_at_once():
    values = np.array([5, 5.1, 5, 5.1, 50, 5, 5.1, 5, 20, 20.1, 20, 20.1, 20])
    assert np.flatnonzero(hampel(values, 1) != values).tolist() == [4]
    assert np.flatnonzero(home_assistant_outlier(values, 2) != values).tolist() == [4, 8, 9, 10]
