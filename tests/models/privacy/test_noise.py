from statistics import fmean

import pytest

from sensegate_models.privacy.noise import _laplace, noisy_mean


def test_opendp_agrees_on_epsilon():
    assert 3.999 < _laplace(70.0, 4.0).map(70.0) <= 4


def test_one_room_moves_the_mean_no_further_than_the_noise_allows_for():
    # The mean of 1,000 draws has a standard error under 0.5, so this cannot fail by chance.
    draws = [noisy_mean([400, 400, 400, 400, 1e9], 400, 100, 4) for _ in range(1000)]
    assert fmean(draws) == pytest.approx(420, abs=3)
    assert fmean(abs(draw - 420) for draw in draws) == pytest.approx(200 / 5 / 4, abs=2.5)
