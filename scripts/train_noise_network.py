"""Train the bundled noise network, which gives a second opinion on spikes and noise.

It learns from what a running detector sees while short bursts of spikes and noise come and go, on
public data and simulated climates. Train it again after the other two sensor-trust networks, since
it takes their score.

Usage: python -m scripts.train_noise_network DATA_FOLDER
"""

from pathlib import Path

import click
import numpy as np
import torch
from scripts.train_sensor_trust import (
    FAULT_SCALES,
    LEARNING_RATE,
    RESOLUTIONS,
    SITE_WINDOWS,
    TOLERANCES,
    TrainingStream,
    draw_site,
    real_sites,
    run_detector,
)
from scripts.trust_training.bursts import add_bursts
from scripts.trust_training.fitting import fit_window, initial_perceptron

from sensegate_models.network import Floats
from sensegate_models.runtimes.architectures import BinaryClassifier
from sensegate_models.sensor_trust.networks import load_networks, save_noise_network
from sensegate_models.sensor_trust.noise_features import NOISE_FEATURES
from sensegate_models.sensor_trust.state import Records
from sensegate_models.sensor_trust.windows import WINDOW_SLOTS

EXAMPLE = np.dtype([("features", "f2", len(NOISE_FEATURES)), ("faulty", "?")])
DRAWS, STREAMS_PER_DRAW, STEPS, HIDDEN_UNITS = 40, 500, 40_000, 96
# In 30-second slots. Most are long, since the recurrent network misses little at short ones.
PERIODS = (1, 2, 4, 4, 10, 10, 20, 20, 20, 20, 20, 30, 30, 60, 120)
FAULTY_SHARE = 0.35  # of streams
FALSE_ALARMS = 0.008  # the share of normal training windows whose log-odds are set to exceed 0


def draw_examples(sources: list[Floats], rng: np.random.Generator) -> Records:
    """The noise network's inputs for each window that is plainly normal or plainly faulty."""
    streams: list[TrainingStream] = []
    labels, calibration_windows = [], rng.choice([0, 0, 24, 36, 48])
    while len(streams) < STREAMS_PER_DRAW:
        site, first_id = draw_site(sources, rng, PERIODS), len(streams)
        unit_known, resolution = rng.random() < 0.8, rng.choice(RESOLUTIONS)
        for sensor, channel in np.ndindex(site.shape[:2]):
            first = calibration_windows or rng.integers(12, 60)
            first_slot = int(first if rng.random() < FAULTY_SHARE else SITE_WINDOWS) * WINDOW_SLOTS
            scale, tolerance = FAULT_SCALES[channel], TOLERANCES[channel] * unit_known
            readings, faulty = add_bursts(
                site[sensor, channel], first_slot, scale, scale * resolution, rng
            )
            labels.append(faulty)
            streams.append(TrainingStream(readings, first_id + channel, channel > 0, tolerance))
    _, scored, model = run_detector(streams, calibration_windows, load_networks(), pairs=0)
    faulty = np.stack(labels).T[scored.T]  # window by window, as the features were recorded
    examples = np.empty(len(faulty), EXAMPLE)
    examples["features"] = np.concatenate(model.recorded_noise_features)
    examples["faulty"] = faulty == 1
    return np.asarray(examples[~np.isnan(faulty)])


def fit(examples: Records, rng: np.random.Generator) -> BinaryClassifier:
    start = BinaryClassifier(initial_perceptron(len(NOISE_FEATURES), HIDDEN_UNITS, 1, rng))
    trained = fit_window(start, examples, STEPS, LEARNING_RATE)
    normal = examples["features"][~examples["faulty"]].astype(np.float32)
    trained.network.output_bias[:] -= np.quantile(trained.network.logits(normal), 1 - FALSE_ALARMS)
    return trained


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
def main(data: Path) -> None:
    torch.manual_seed(0)
    torch.set_flush_denormal(True)  # denormal numbers are very slow
    rng = np.random.default_rng(0)
    sources = real_sites(data, with_offices=False)  # those are kept for measuring false alerts
    examples = np.concatenate([draw_examples(sources, rng) for _ in range(DRAWS)])
    save_noise_network(fit(examples, rng))


if __name__ == "__main__":
    main()
