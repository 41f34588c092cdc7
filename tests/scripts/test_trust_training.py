from functools import partial

import numpy as np
import pytest
import scripts.train_sensor_trust as training
import torch
from scripts.trust_training import fitting, simulated_sites
from scripts.trust_training.climates import simulate_climate

from scripts import train_noise_network
from sensegate_models.runtimes import open_runtime
from sensegate_models.runtimes.onnx_reader import read_onnx
from sensegate_models.sensor_trust.feature_names import ALL_FEATURES
from sensegate_models.sensor_trust.networks import (
    RECURRENT_FILE,
    WINDOW_FILE,
    load_networks,
    save_networks,
)
from sensegate_models.sensor_trust.state import HIDDEN_SIZE
from sensegate_models.sensor_trust.windows import WINDOW_SLOTS


def test_training_unrolls_the_network_that_the_agent_runs():
    rng = np.random.default_rng(0)
    features = rng.normal(0, 0.3, (4, 20, len(ALL_FEATURES))).astype(np.float32)
    scored = rng.random((4, 20)) < 0.8
    network = load_networks().recurrent
    layers = map(fitting.to_torch, (network.encoder, network.cell))
    unrolled = fitting.unroll(*layers, torch.tensor(features), torch.tensor(scored))[0].detach()

    step, state = open_runtime().load_model(network), np.zeros((4, HIDDEN_SIZE), "f4")
    for window, rows in enumerate(scored.T):
        logits, _, next_state = step(features[:, window], state)
        state[rows] = next_state[rows]
        # Training runs the encoder in 16 bits.
        assert logits == pytest.approx(unrolled[:, window].numpy(), abs=0.3)


@pytest.mark.parametrize("seed", range(10))
def test_a_window_is_labelled_normal_only_if_it_is_untouched(seed):
    rng = np.random.default_rng(seed)
    site = simulate_climate(1, 120 * WINDOW_SLOTS, rng)
    normal = simulated_sites.drop_readings(site, simulated_sites.PERIODS, rng)[0, 0]
    labelled = simulated_sites.add_faults(normal, 0, 1, 0, rng)
    changed = (np.abs(labelled.readings - normal) > 0).reshape(-1, WINDOW_SLOTS).any(axis=1)
    assert not changed[labelled.labels == 0].any()
    assert changed[labelled.labels == 1].all()


@pytest.mark.slow
def test_a_short_training_learns_to_tell_faults(monkeypatch):
    monkeypatch.setattr(training, "STREAMS_PER_DRAW", 60)
    monkeypatch.setattr(training, "SIMULATED_SHARE", 1)
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    networks = fitting.initial_networks(rng)
    sequences = training.draw_sequences([], networks, rng)
    trained = fitting.fit_recurrent(networks.recurrent, sequences, 30, 1e-2)
    layers = map(fitting.to_torch, (trained.encoder, trained.cell))
    logits = fitting.unroll(*layers, *map(torch.tensor, sequences[:2]))[0].detach().numpy()
    normal, faulty = (logits[sequences.scored & (sequences.labels == label)] for label in (0, 1))
    assert np.median(faulty) > np.quantile(normal, 0.9)


@pytest.mark.slow
def test_the_script_trains_and_saves_both_networks(monkeypatch, tmp_path):
    small = {"STREAMS_PER_DRAW": 20, "SIMULATED_SHARE": 1, "WINDOW_DRAWS": 1, "WINDOW_STEPS": 20}
    for name, value in (small | {"RECURRENT_ROUNDS": [(1, 3)]}).items():
        monkeypatch.setattr(training, name, value)
    monkeypatch.setattr(training, "real_sites", lambda data: [])
    monkeypatch.setattr(training, "save_networks", partial(save_networks, folder=tmp_path))
    monkeypatch.setattr(torch, "set_flush_denormal", bool)  # it would outlast this test
    training.main([str(tmp_path)], standalone_mode=False)
    for path in (WINDOW_FILE, RECURRENT_FILE):
        saved, shipped = read_onnx(tmp_path / path.name), read_onnx(path)
        assert saved.metadata == shipped.metadata
        for name, tensor in shipped.tensors.items():
            assert saved.tensors[name].shape == tensor.shape
            assert np.isfinite(saved.tensors[name]).all()


@pytest.mark.slow
def test_a_short_training_of_the_noise_network_learns_to_tell_bursts(monkeypatch):
    monkeypatch.setattr(training, "SIMULATED_SHARE", 1)
    monkeypatch.setattr(train_noise_network, "STREAMS_PER_DRAW", 30)
    monkeypatch.setattr(train_noise_network, "STEPS", 200)
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    examples = train_noise_network.draw_examples([], rng)
    network = train_noise_network.fit(examples, rng).network
    logits = network.logits(examples["features"].astype("f4"))
    assert np.median(logits[examples["faulty"]]) > np.quantile(logits[~examples["faulty"]], 0.95)
