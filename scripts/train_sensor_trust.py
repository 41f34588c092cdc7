"""Train the bundled sensor-trust networks on public data and on simulated climates.

The window network is trained first, on normal windows and copies of them with synthetic faults.
The recurrent network is then trained in rounds, on the features that a running detector computes
while faults come and go. Each round uses the last round's network for that detector, because its
verdicts decide what it learns as normal.

Usage: python -m scripts.train_sensor_trust DATA_FOLDER
"""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np
import torch
from scripts.bench import trust_data
from scripts.trust_training.climates import simulate_climate
from scripts.trust_training.fitting import Sequences, fit_recurrent, fit_window, initial_networks
from scripts.trust_training.simulated_sites import (
    PERIODS,
    add_faults,
    drop_readings,
    random_excerpt,
    table_to_site,
)

from sensegate_models.network import Floats
from sensegate_models.runtimes import open_runtime
from sensegate_models.sensor_trust.detector import Detector
from sensegate_models.sensor_trust.feature_names import ALL_FEATURES
from sensegate_models.sensor_trust.networks import TrustNetworks, save_networks
from sensegate_models.sensor_trust.site_model import SiteModel
from sensegate_models.sensor_trust.state import NO_ROW, Records, StreamKind
from sensegate_models.sensor_trust.windows import HISTORY_WINDOWS, WINDOW_SLOTS

SITE_WINDOWS = 120  # ten days
SITE_SIZES = (1, 1, 1, 2, 3, 5, 5, 8, 12)  # in sensors
# For temperature and humidity: the size of a fault that matches 1 degC, and the tolerance.
FAULT_SCALES, TOLERANCES = (1, 4), (1, 5)
RESOLUTIONS = (0, 0, 0, 0.01, 0.01, 0.01, 0.01, 0.0625, 0.1, 0.1, 0.1, 0.5, 1)
SIMULATED_SHARE = 0.55  # of sites; the rest are cut from real data
STREAMS_PER_DRAW = 1000
LEARNING_RATE = 4e-3
WINDOW_DRAWS, WINDOW_STEPS = 5, 20_000
# For each round: its new draws, and its optimiser steps on those and the last round's draws.
RECURRENT_ROUNDS = ((4, 800), (10, 2500), (30, 6000), (60, 22000))


class TrainingStream(NamedTuple):
    readings: Floats
    quantity: int  # each site has its own ids, so that neighbours come from the same site
    has_sibling: bool  # the stream before it in the list
    tolerance: float


class RecordingModel(SiteModel):
    """Records the detector's synthetic examples and recurrent inputs, and does not train."""

    def __init__(self, networks: TrustNetworks) -> None:
        super().__init__(open_runtime("numpy"), networks)
        self.recorded_examples: list[Records] = []
        self.recorded_features: list[Floats] = []
        self.recorded_noise_features: list[Floats] = []

    def noise_logits(self, features: Floats) -> Floats:
        """Gives no second opinion, so that each network is trained without the one after it."""
        self.recorded_noise_features.append(features.astype(np.float16))
        return np.full(len(features), -np.inf, np.float32)

    def recurrent_step(self, all_features: Floats, hidden_state: Floats) -> list[Floats]:
        self.recorded_features.append(all_features)
        return super().recurrent_step(all_features, hidden_state)

    def add_examples(self, new: Records) -> None:
        self.recorded_examples.append(new)

    def train_step(self, rng: np.random.Generator) -> None:
        pass


def real_sites(data: Path, with_offices: bool = True) -> list[Floats]:
    """The real data. Each site is listed as often as it should be drawn."""
    intel = trust_data.intel(data, "2004-03-07", "2004-03-18")
    training_motes = intel[intel["sensor"].isin(trust_data.TRAINING_MOTES)]
    lab = table_to_site(training_motes, ["temperature", "humidity"])
    alps = trust_data.late_sensorscope(data)
    air = table_to_site(alps, ["temperature", "humidity"])
    ground = table_to_site(alps, ["surface_temp"])
    sites = [lab, lab, lab, lab, air, air, ground]
    if not with_offices:
        return sites
    rooms = table_to_site(trust_data.robod(data), ["air_temperature", "indoor_relative_humidity"])
    return [*sites, rooms]


def draw_site(
    sources: list[Floats], rng: np.random.Generator, periods: Sequence[int] = PERIODS
) -> Floats:
    """A real or simulated site with no faults, as sensors x channels x slots."""
    count, slots = rng.choice(SITE_SIZES), SITE_WINDOWS * WINDOW_SLOTS
    if rng.random() > SIMULATED_SHARE:
        site = random_excerpt(sources[rng.integers(len(sources))], count, slots, rng)
        if rng.random() < 0.3:  # or the networks would memorise those few days
            site += 0.5 * simulate_climate(len(site), slots, rng)[:, : site.shape[1]]
        return drop_readings(site, periods, rng)
    # Some sensors are in another climate than the rest, such as on a roof or in a cellar.
    elsewhere = rng.binomial(count - 1, 0.3) * (rng.random() < 0.15)
    parts = [simulate_climate(part, slots, rng) for part in (count - elsewhere, elsewhere) if part]
    return drop_readings(np.concatenate(parts), periods, rng)


def run_detector(
    streams: list[TrainingStream], calibration_windows: int, networks: TrustNetworks, pairs: int
) -> tuple[np.ndarray, np.ndarray, RecordingModel]:
    """Run one detector over the streams, making `pairs` pairs of examples from each window.

    Returns the recurrent network's inputs, and which windows were scored and so have inputs.
    """
    model = RecordingModel(networks)
    detector = Detector(model, false_alarm_rate=0.01, example_pairs=pairs)
    detector.grow(len(streams))
    for row, (_, quantity, has_sibling, tolerance) in enumerate(streams):
        sibling = row - 1 if has_sibling else NO_ROW
        detector.add_stream(row, StreamKind.SMOOTH, quantity, sibling, tolerance)
    windows = np.stack([stream.readings.reshape(-1, WINDOW_SLOTS) for stream in streams], axis=1)
    features = np.zeros((len(streams), len(windows), len(ALL_FEATURES)), np.float16)
    scored, no_failures = np.zeros(features.shape[:2], bool), np.zeros(len(streams), bool)
    for window, slots in enumerate(windows):
        detector.score_and_learn(window, slots, no_failures, window < calibration_windows)
        scored[:, window] = detector.history["scored"][:, window % HISTORY_WINDOWS]
        if recorded := model.recorded_features:
            features[scored[:, window], window] = np.concatenate(recorded)
            recorded.clear()
    return features, scored, model


def draw_sequences(
    sources: list[Floats], networks: TrustNetworks, rng: np.random.Generator
) -> Sequences:
    """Training data for the recurrent network: what a detector sees as faults come and go."""
    streams: list[TrainingStream] = []
    labelled, calibration_windows = [], rng.choice([0, 0, 0, 36, 48, 60, 72])
    while len(streams) < STREAMS_PER_DRAW:
        site, first_id = draw_site(sources, rng), len(streams)
        unit_known, resolution = rng.random() < 0.75, rng.choice(RESOLUTIONS)
        # With a shared seed, several sensors fail at the same times, as from a common cause.
        shared_seed = rng.integers(2**32) * (rng.random() < 0.25)
        for sensor, channel in np.ndindex(site.shape[:2]):
            has_faults = rng.random() < (0.15 if channel else 0.3 if shared_seed else 0.4)
            own = np.random.default_rng(shared_seed) if shared_seed else rng
            from_start = own.random() < 0.05  # so its faults are in its calibration too
            first = own.integers(24) if from_start else calibration_windows or own.integers(12, 70)
            first_slot = int(first if has_faults else SITE_WINDOWS) * WINDOW_SLOTS
            scale, tolerance = FAULT_SCALES[channel], TOLERANCES[channel] * unit_known
            stream = add_faults(site[sensor, channel], first_slot, scale, scale * resolution, own)
            labelled.append(stream)
            streams.append(
                TrainingStream(stream.readings, first_id + channel, channel > 0, tolerance)
            )
    features, scored, _ = run_detector(streams, calibration_windows, networks, pairs=0)
    _, labels, faults = map(np.stack, zip(*labelled, strict=True))
    return Sequences(features, scored, labels, faults)


def draw_examples(
    sources: list[Floats], networks: TrustNetworks, rng: np.random.Generator
) -> Records:
    """Training data for the window network: normal and faulty windows, as a gateway makes them."""
    streams: list[TrainingStream] = []
    while len(streams) < STREAMS_PER_DRAW:
        site, first_id = draw_site(sources, rng), len(streams)
        resolution = rng.choice(RESOLUTIONS)
        for sensor, channel in np.ndindex(site.shape[:2]):
            scale, normal = FAULT_SCALES[channel], site[sensor, channel]
            # With the first fault after the last slot, this only rounds the readings.
            readings = add_faults(normal, len(normal), scale, scale * resolution, rng).readings
            streams.append(TrainingStream(readings, first_id + channel, channel > 0, 0))
    _, _, model = run_detector(streams, SITE_WINDOWS, networks, pairs=STREAMS_PER_DRAW // 2)
    return np.concatenate(model.recorded_examples)


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
def main(data: Path) -> None:
    torch.manual_seed(0)
    torch.set_flush_denormal(True)  # denormal numbers are very slow
    rng, sources = np.random.default_rng(0), real_sites(data)
    networks = initial_networks(rng)
    examples = np.concatenate([draw_examples(sources, networks, rng) for _ in range(WINDOW_DRAWS)])
    window = fit_window(networks.window, examples, WINDOW_STEPS, LEARNING_RATE)
    networks = networks._replace(window=window)
    drawn: list[Sequences] = []
    for number, (draws, steps) in enumerate(RECURRENT_ROUNDS, 1):
        earlier, drawn = drawn, [draw_sequences(sources, networks, rng) for _ in range(draws)]
        sequences = Sequences(*map(np.concatenate, zip(*earlier, *drawn, strict=True)))
        recurrent = fit_recurrent(networks.recurrent, sequences, steps, LEARNING_RATE)
        networks = networks._replace(recurrent=recurrent)
        save_networks(networks)
        click.echo(f"Round {number} of {len(RECURRENT_ROUNDS)} is saved.", err=True)


if __name__ == "__main__":
    main()
