"""Train the bundled sensor-trust networks on public data and on made-up climates.

Usage: python -m scripts.train_sensor_trust DATA_FOLDER
"""

from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np
import torch
from scripts.bench import trust_data
from scripts.trust_training.climates import climate
from scripts.trust_training.fitting import Courses, fit_recurrent, fit_window, untrained
from scripts.trust_training.sites import excerpt, grid, spoil, thin

from sensegate_models.network import Floats, Network
from sensegate_models.runtimes import open_runtime
from sensegate_models.sensor_trust import weights_file
from sensegate_models.sensor_trust.detector import Detector
from sensegate_models.sensor_trust.learner import Learner
from sensegate_models.sensor_trust.memory import (
    CONTEXT_FEATURES,
    HISTORY_WINDOWS,
    NOBODY,
    Nature,
    Records,
)
from sensegate_models.sensor_trust.recurrent import Finding, Recurrent
from sensegate_models.sensor_trust.windows import WINDOW_SLOTS

WINDOWS = 120
SIZES = (1, 1, 1, 2, 3, 5, 5, 8, 12)  # of sites, in sensors
UNITS, TOLERANCES = (1, 4), (1, 5)  # of temperature and humidity
RESOLUTIONS = (0, 0, 0, 0.01, 0.01, 0.01, 0.01, 0.0625, 0.1, 0.1, 0.1, 0.5, 1)
MADE_UP = 0.55  # the share of sites
STREAMS_AT_ONCE = 1000
# Verdicts decide what a detector learns as usual, so each round watches a better detector.
# A round draws so many thousand streams, and takes so many steps on them and the last round's.
ROUNDS = ((4, 800), (10, 2500), (30, 6000), (60, 22000))

Networks = dict[str, Network]


class Followed(NamedTuple):
    """A stream, as a detector is given it."""

    readings: Floats
    quantity: int
    has_sibling: bool  # the stream before it
    tolerance: float


class Listener(Recurrent):
    """Keeps what it is asked, and what it finds."""

    def __init__(self, networks: Networks) -> None:
        super().__init__(open_runtime("numpy"), networks["encoder"], networks["cell"])
        self.asked: list[Floats] = []

    def step(self, features: Floats, impressions: Floats) -> Finding:
        self.asked.append(features)
        return super().step(features, impressions)


class Collector(Learner):
    """Keeps the examples that a detector makes, and learns nothing."""

    def __init__(self, networks: Networks) -> None:
        super().__init__(open_runtime("numpy"), networks.__getitem__)
        self.recurrent: Listener = Listener(networks)
        self.made: list[Records] = []

    def add(self, new: Records) -> None:
        self.made.append(new)

    def take_lesson(self, rng: np.random.Generator) -> None:
        pass


def places(data: Path) -> list[Floats]:
    """Each is listed as often as it should be drawn."""
    intel = trust_data.intel(data, "2004-03-07", "2004-03-18")
    lab = grid(intel[intel["sensor"].isin(trust_data.TRAINING_MOTES)], ["temperature", "humidity"])
    alps = trust_data.late_sensorscope(data)
    air, ground = grid(alps, ["temperature", "humidity"]), grid(alps, ["surface_temp"])
    rooms = grid(trust_data.robod(data), ["air_temperature", "indoor_relative_humidity"])
    return [lab, lab, lab, lab, air, air, ground, rooms]


def draw_site(sources: list[Floats], rng: np.random.Generator) -> Floats:
    count, slots = rng.choice(SIZES), WINDOWS * WINDOW_SLOTS
    if rng.random() > MADE_UP:
        site = excerpt(sources[rng.integers(len(sources))], count, slots, rng)
        if rng.random() < 0.3:  # or the networks would learn those few days by heart
            site += 0.5 * climate(len(site), slots, rng)[:, : site.shape[1]]
        return thin(site, rng)
    strangers = rng.binomial(count - 1, 0.3) * (rng.random() < 0.15)  # as on a roof, or in a cellar
    parts = [climate(part, slots, rng) for part in (count - strangers, strangers) if part]
    return thin(np.concatenate(parts), rng)


def watch(
    streams: list[Followed], calibration: int, networks: Networks, pairs: int
) -> tuple[np.ndarray, np.ndarray, Collector]:
    """Run one detector over them all. Gives its context features, and which windows have any."""
    learner = Collector(networks)
    detector = Detector(learner, false_alarms=0.01)
    detector.example_pairs = pairs
    detector.grow(len(streams))
    for row, (_, quantity, has_sibling, tolerance) in enumerate(streams):
        detector.follow(row, Nature.STEADY, quantity, row - 1 if has_sibling else NOBODY, tolerance)
    slots = np.stack([stream.readings.reshape(-1, WINDOW_SLOTS) for stream in streams], axis=1)
    features = np.zeros((len(streams), len(slots), CONTEXT_FEATURES), np.float16)
    judged = np.zeros(features.shape[:2], bool)
    for window, now in enumerate(slots):
        detector.judge(window, now, np.zeros(len(streams), bool), window < calibration)
        judged[:, window] = detector.past["judged"][:, window % HISTORY_WINDOWS]
        if asked := learner.recurrent.asked:
            features[judged[:, window], window] = np.concatenate(asked)
            asked.clear()
    return features, judged, learner


def draw_courses(sources: list[Floats], networks: Networks, rng: np.random.Generator) -> Courses:
    """What a detector sees as faults come and go. Sites are kept apart, as quantities would be."""
    streams: list[Followed] = []
    spoiled, calibration = [], rng.choice([0, 0, 0, 36, 48, 60, 72])
    while len(streams) < STREAMS_AT_ONCE:
        site, number = draw_site(sources, rng), len(streams)
        recognised, resolution = rng.random() < 0.75, rng.choice(RESOLUTIONS)
        together = rng.integers(2**32) * (rng.random() < 0.25)  # one cause strikes several at once
        for sensor, channel in np.ndindex(site.shape[:2]):
            ails = rng.random() < (0.15 if channel else 0.3 if together else 0.4)
            own = np.random.default_rng(together) if together else rng
            dirty = own.random() < 0.05  # its faults are in what calibrates it too
            first = own.integers(24) if dirty else calibration or own.integers(12, 70)
            unit, first = UNITS[channel], int(first if ails else WINDOWS) * WINDOW_SLOTS
            spoiled.append(spoil(site[sensor, channel], first, unit, unit * resolution, own))
            tolerance = TOLERANCES[channel] * recognised
            streams.append(Followed(spoiled[-1].readings, number + channel, channel > 0, tolerance))
    features, judged, _ = watch(streams, calibration, networks, pairs=0)
    _, labels, faults = map(np.stack, zip(*spoiled, strict=True))
    return Courses(features, judged, labels, faults)


def draw_examples(sources: list[Floats], networks: Networks, rng: np.random.Generator) -> Records:
    """Sound windows, and the same with a fault, as a gateway makes them."""
    streams: list[Followed] = []
    while len(streams) < STREAMS_AT_ONCE:
        site, number = draw_site(sources, rng), len(streams)
        resolution = rng.choice(RESOLUTIONS)
        for sensor, channel in np.ndindex(site.shape[:2]):
            unit, sound = UNITS[channel], site[sensor, channel]
            readings = spoil(sound, len(sound), unit, unit * resolution, rng).readings
            streams.append(Followed(readings, number + channel, channel > 0, 0))
    return np.concatenate(watch(streams, WINDOWS, networks, STREAMS_AT_ONCE // 2)[2].made)


def save(networks: Networks) -> None:
    for part, network in networks.items():
        weights = {name: array for name, array in asdict(network).items() if name != "activation"}
        np.savez(weights_file(part), allow_pickle=False, **weights)


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
def main(data: Path) -> None:
    torch.manual_seed(0)
    torch.set_flush_denormal(True)  # they are very slow
    rng, sources = np.random.default_rng(0), places(data)
    networks = untrained(rng)
    examples = np.concatenate([draw_examples(sources, networks, rng) for _ in range(5)])
    networks["window"] = fit_window(networks["window"], examples, 20_000)
    drawn: list[Courses] = []
    for number, (draws, steps) in enumerate(ROUNDS, 1):
        earlier, drawn = drawn, [draw_courses(sources, networks, rng) for _ in range(draws)]
        courses = Courses(*map(np.concatenate, zip(*earlier, *drawn, strict=True)))
        networks |= fit_recurrent(networks, courses, steps, 4e-3)
        save(networks)
        click.echo(f"Round {number} of {len(ROUNDS)} is saved.", err=True)


if __name__ == "__main__":
    main()
