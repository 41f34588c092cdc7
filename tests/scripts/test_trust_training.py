import numpy as np
import pytest
import scripts.train_sensor_trust as training
import torch
from scripts.trust_training import fitting, sites
from scripts.trust_training.climates import climate

from sensegate_models.runtimes import open_runtime
from sensegate_models.sensor_trust import bundled_network
from sensegate_models.sensor_trust.memory import CONTEXT_FEATURES, IMPRESSIONS
from sensegate_models.sensor_trust.recurrent import Recurrent
from sensegate_models.sensor_trust.windows import WINDOW_SLOTS


def test_training_unrolls_the_network_that_the_agent_runs():
    rng = np.random.default_rng(0)
    features = rng.normal(0, 0.3, (4, 20, CONTEXT_FEATURES)).astype(np.float32)
    judged = rng.random((4, 20)) < 0.8
    parts = bundled_network("encoder"), bundled_network("cell")
    layers = map(fitting.layers_of, parts)
    unrolled = fitting.unroll(*layers, torch.tensor(features), torch.tensor(judged))[0].detach()

    recurrent, impressions = Recurrent(open_runtime(), *parts), np.zeros((4, IMPRESSIONS), "f4")
    for window, rows in enumerate(judged.T):
        found = recurrent.step(features[:, window], impressions)
        impressions[rows] = found.impressions[rows]
        # Training runs the encoder in 16 bits.
        assert found.logits == pytest.approx(unrolled[:, window].numpy(), abs=0.3)


@pytest.mark.parametrize("seed", range(10))
def test_a_window_is_labelled_sound_only_if_it_is_untouched(seed):
    rng = np.random.default_rng(seed)
    sound = sites.thin(climate(1, 120 * WINDOW_SLOTS, rng), rng)[0, 0]
    spoiled = sites.spoil(sound, 0, 1, 0, rng)
    changed = (np.abs(spoiled.readings - sound) > 0).reshape(-1, WINDOW_SLOTS).any(axis=1)
    assert not changed[spoiled.labels == 0].any()
    assert changed[spoiled.labels == 1].all()


def test_a_short_training_learns_to_tell_faults(monkeypatch):
    monkeypatch.setattr(training, "STREAMS_AT_ONCE", 60)
    monkeypatch.setattr(training, "MADE_UP", 1)
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    networks = fitting.untrained(rng)
    courses = training.draw_courses([], networks, rng)
    layers = map(fitting.layers_of, fitting.fit_recurrent(networks, courses, 30, 1e-2).values())
    logits = fitting.unroll(*layers, *map(torch.tensor, courses[:2]))[0].detach().numpy()
    sound, faulty = (logits[courses.judged & (courses.labels == label)] for label in (0, 1))
    assert np.median(faulty) > np.quantile(sound, 0.9)
