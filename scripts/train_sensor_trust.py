"""Train the two bundled sensor-trust networks on Intel Lab, SensorScope and ROBOD.

Usage: python -m scripts.train_sensor_trust DATA_FOLDER
"""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click
import numpy as np
from scripts.bench import trust_data
from scripts.bench.trust_sites import grid, spoil, vary

from sensegate_models.federation.fedem import Examples, Personal, Recipe, descend, gradient
from sensegate_models.federation.mixture import Mixture, Shape
from sensegate_models.network import Floats, Network
from sensegate_models.runtimes import open_runtime
from sensegate_models.sensor_trust import CONTEXT_FILE, WEIGHTS_FILE
from sensegate_models.sensor_trust.detector import Detector
from sensegate_models.sensor_trust.learner import Learner, as_mixture
from sensegate_models.sensor_trust.memory import (
    CONTEXT_FEATURES,
    FEATURES,
    HISTORY_WINDOWS,
    NOBODY,
    Nature,
    Records,
)
from sensegate_models.sensor_trust.windows import WINDOW_SLOTS

HIDDEN_UNITS = 64
WINDOWS = 120
SIZES = (1, 1, 3, 12, 12)  # of sites, in sensors
UNITS, TOLERANCES = (1, 4), (1, 5)  # of temperature and humidity


class Collector(Learner):
    """Keeps what a detector asks and makes, and learns nothing."""

    asked: Floats

    def in_context(self, logits: Floats, context: Floats) -> Floats:
        self.asked = np.column_stack([context, logits])
        return super().in_context(logits, context)

    def add(self, new: Records) -> None:
        self.examples = np.concatenate([self.examples, new])

    def take_lesson(self, rng: np.random.Generator) -> None:
        pass


def places(data: Path) -> list[Floats]:
    """Each is listed as often as it should be drawn."""
    intel = trust_data.intel(data, "2004-03-07", "2004-03-18")
    lab = grid(intel[intel["sensor"].isin(trust_data.TRAINING_MOTES)], ["temperature", "humidity"])
    alps = trust_data.late_sensorscope(data)
    air, ground = grid(alps, ["temperature", "humidity"]), grid(alps, ["surface_temp"])
    rooms = grid(trust_data.robod(data), ["air_temperature", "indoor_relative_humidity"])
    return [lab, air, lab, ground, air, lab, rooms, air]


def draw_sites(sources: list[Floats], rng: np.random.Generator) -> list[Floats]:
    return [vary(source, size, WINDOWS, rng) for source in sources for size in SIZES]


def watch(sites: list[Floats], learner: Collector, rng: np.random.Generator) -> Detector:
    """One detector for all these sites, which are kept apart as other quantities would be."""
    detector = Detector(learner, false_alarms=0.01)
    detector.grow(sum(site.shape[0] * site.shape[1] for site in sites))
    row = 0
    for number, site in enumerate(sites):
        recognised = rng.random() < 0.6
        for _, channel in np.ndindex(site.shape[:2]):
            sibling, tolerance = row - 1 if channel else NOBODY, TOLERANCES[channel] * recognised
            detector.follow(row, Nature.STEADY, 2 * number + channel, sibling, tolerance)
            row += 1
    return detector


def window_rows(site: Floats, learner: Collector, rng: np.random.Generator) -> Records:
    """Sound windows, and the same with a fault, as a gateway makes them."""
    detector, slots = watch([site], learner, rng), site.reshape(-1, WINDOWS, WINDOW_SLOTS)
    first = int(rng.integers(10**6))
    for index in range(WINDOWS):
        detector.judge(first + index, slots[:, index], np.zeros(len(slots), bool), vouched=True)
    return learner.examples


def context_rows(
    sites: list[Floats], learner: Collector, rng: np.random.Generator
) -> Iterator[Floats]:
    """Context features, the first network's logit and the label, as faults come and go."""
    detector, calibration = watch(sites, learner, rng), int(rng.integers(20, 50))
    streams, labels = [], []
    for site in sites:
        for sensor, channel in np.ndindex(site.shape[:2]):
            ails = rng.random() < (0.1 if channel else 0.35 if len(site) > 1 else 0.7)
            first = (calibration if ails else WINDOWS) * WINDOW_SLOTS
            spoiled = spoil(site[sensor, channel], first, UNITS[channel], rng)
            streams.append(spoiled.readings.reshape(WINDOWS, -1))
            labels.append(spoiled.labels)
    slots, truth = np.stack(streams, axis=1), np.stack(labels, axis=1)
    for window in range(WINDOWS):
        detector.judge(window, slots[window], np.zeros(len(streams), bool), window < calibration)
        known = truth[window, detector.past["judged"][:, window % HISTORY_WINDOWS]]
        if len(known) and window >= 10:
            yield np.column_stack([learner.asked, known])[known == known]


def untrained(inputs: int, hidden: int, rng: np.random.Generator) -> Network:
    shape = Shape(1, inputs, hidden)
    return Mixture(shape, rng.normal(0, 0.05, (1, shape.weights_each)).astype("f4")).networks()[0]


def fit(
    network: Network,
    rows: Examples,
    offsets: Any,
    rng: np.random.Generator,
    decay: float,
    stages: int,
) -> Network:
    """Fit the logit that must be added to each row's offset."""

    def slope(trained: Mixture) -> Floats:
        drawn = rng.integers(len(offsets), size=256)
        personal = Personal(np.ones(1, np.float32), offsets[drawn])
        mean = gradient(trained, personal, rows.where(drawn)) / len(drawn)
        return np.asarray(mean + decay * trained.weights, np.float32)

    mixture = as_mixture(network)
    for stage in range(stages):
        mixture = mixture.moved(descend(mixture, slope, Recipe(0.005, 300), 1 - stage / stages))
    return mixture.networks()[0]


def save(network: Network, path: Path) -> None:
    weights = {name: part for name, part in asdict(network).items() if name != "activation"}
    np.savez(path, allow_pickle=False, **weights)


def train_first(sources: list[Floats], context: Network, rng: np.random.Generator) -> Network:
    start, runtime = untrained(FEATURES, HIDDEN_UNITS, rng), open_runtime("numpy")
    sites = draw_sites(sources, rng) + draw_sites(sources, rng)
    rows = np.concatenate(
        [window_rows(site, Collector(runtime, start, context), rng) for site in sites]
    )
    examples = Examples(rows["features"].astype("f4"), rows["faulty"].astype("f4"))
    return fit(start, examples, np.zeros(len(rows), np.float32), rng, 2e-4, 30)


def train_context(
    sources: list[Floats], first: Network, context: Network, draws: int, rng: np.random.Generator
) -> Network:
    learners = (Collector(open_runtime("numpy"), first, context) for _ in range(draws))
    rows = np.concatenate(
        [part for one in learners for part in context_rows(draw_sites(sources, rng), one, rng)]
    )
    examples = Examples(rows[:, :-2], rows[:, -1])
    return fit(untrained(CONTEXT_FEATURES, HIDDEN_UNITS, rng), examples, rows[:, -2], rng, 3e-4, 50)


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
def main(data: Path) -> None:
    rng, sources = np.random.default_rng(0), places(data)
    context = untrained(CONTEXT_FEATURES, HIDDEN_UNITS, rng)
    first = train_first(sources, context, rng)
    # Verdicts decide what a detector learns as usual, so each round watches a better detector.
    for draws in (2, 8, 12):
        context = train_context(sources, first, context, draws, rng)
    save(first, WEIGHTS_FILE)
    save(context, CONTEXT_FILE)


if __name__ == "__main__":
    main()
