"""Train the bundled sensor-trust model on Intel Lab and SensorScope.

Usage: python -m scripts.train_sensor_trust DATA_FOLDER
"""

from dataclasses import asdict
from pathlib import Path

import click
import numpy as np
import pandas as pd
from scripts.bench import trust_data

from sensegate_models.federation.fedem import Examples, even_shares, local_update
from sensegate_models.federation.mixture import Mixture, Shape
from sensegate_models.network import Floats, Network
from sensegate_models.runtimes import open_runtime
from sensegate_models.sensor_trust import WEIGHTS_FILE
from sensegate_models.sensor_trust.detector import Detector
from sensegate_models.sensor_trust.learner import Learner, as_mixture
from sensegate_models.sensor_trust.memory import FEATURES, NOBODY, Nature, Records
from sensegate_models.sensor_trust.windows import SLOT_SECONDS, WINDOW_SLOTS

HIDDEN_UNITS = 64
SITES = 60
LESSONS = 300


class Collector(Learner):
    """Keeps every example that a detector makes, and learns nothing."""

    def add(self, new: Records) -> None:
        self.examples = np.concatenate([self.examples, new])

    def take_lesson(self, rng: np.random.Generator) -> None:
        pass


def grid(table: pd.DataFrame) -> Floats:
    """Sensors x (temperature, humidity) x slots."""
    sensors = pd.factorize(table["sensor"])[0]
    slots = ((table["time"] - table["time"].min()) // SLOT_SECONDS).to_numpy(int)
    values = np.full((sensors.max() + 1, 2, slots.max() + 1), np.nan, np.float32)
    values[sensors, :, slots] = table[["temperature", "humidity"]]
    return values


def vary(values: Floats, rng: np.random.Generator) -> Floats:
    """Some days of some sensors, as another make of sensor with another period would see them."""
    sensors = rng.permutation(len(values))[: rng.choice([2, 4, 12, 12])]
    windows = min(values.shape[2] // WINDOW_SLOTS - 1, 108)
    first = rng.integers(values.shape[2] - windows * WINDOW_SLOTS)
    site = values[sensors, : rng.integers(1, 3), first : first + windows * WINDOW_SLOTS].copy()
    period = rng.choice([1, 1, 1, 1, 4, 10, 10, 20, 30, 60, 120])
    periods = site.reshape(*site.shape[:2], -1, period)
    periods[(periods == periods).cumsum(axis=-1) > 1] = np.nan
    site += rng.choice([0, 0, 0, 0, 0.02, 0.1]) * rng.standard_normal(site.shape)
    resolution = rng.choice([0, 0, 0, 0, 0.06, 0.1, 0.5])
    return np.round(site / resolution) * resolution if resolution else site


def collect(site: Floats, network: Network, first_window: int) -> Records:
    detector = Detector(Collector(open_runtime("numpy"), network), false_alarms=0.01)
    sensors, channels, _ = site.shape
    detector.grow(sensors * channels)
    for row in range(sensors * channels):
        detector.follow(row, Nature.STEADY, row % channels, row - 1 if row % channels else NOBODY)
    slots = site.reshape(sensors * channels, -1)
    for index, window in enumerate(np.split(slots, slots.shape[1] // WINDOW_SLOTS, axis=1)):
        detector.judge(first_window + index, window, np.zeros(len(slots), bool), vouched=True)
    return detector.learner.examples


def fit(network: Network, rows: Records, rng: np.random.Generator) -> Network:
    mixture = as_mixture(network)
    for lesson in range(LESSONS):
        drawn = rng.choice(rows, 4096)
        batch = Examples(drawn["features"].astype("f4"), drawn["faulty"].astype("f4"))
        pace = 0.3 * (1 - lesson / LESSONS)
        change = local_update(mixture, even_shares(mixture), batch, pace, rng)
        mixture = mixture.moved(change - 0.05 * pace * mixture.weights)
    return mixture.networks()[0]


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
def main(data: Path) -> None:
    rng = np.random.default_rng(0)
    indoors = trust_data.intel(data, "2004-03-07", "2004-03-18")
    indoors = indoors[indoors["sensor"].isin(trust_data.TRAINING_MOTES)]
    places = grid(indoors), grid(trust_data.late_sensorscope(data))
    shape = Shape(1, FEATURES, HIDDEN_UNITS)
    [start] = Mixture(shape, rng.normal(0, 0.1, (1, shape.weights_each)).astype("f4")).networks()
    sites = (vary(places[site % 2], rng) for site in range(SITES))
    rows = np.concatenate([collect(site, start, 1000 * at) for at, site in enumerate(sites)])
    network = fit(start, rows, rng)
    weights = {name: part for name, part in asdict(network).items() if name != "activation"}
    np.savez(WEIGHTS_FILE, allow_pickle=False, **weights)
    right = (network.logits(rows["features"].astype("f4"))[:, 0] > 0) == rows["faulty"]
    print(f"Fitted {len(rows):,} rows, {right.mean():.1%} of them rightly.")


if __name__ == "__main__":
    main()
