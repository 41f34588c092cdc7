"""Train the bundled sensor-trust model on Intel Lab temperatures, and print its test figures.

Usage: python scripts/train_sensor_trust.py DATA_FOLDER
"""

import csv
import gzip
from datetime import datetime
from pathlib import Path

import click
import numpy as np
import torch

from sensegate_models.network import Floats, sigmoid
from sensegate_models.sensor_trust import WEIGHTS_FILE, bundled_network
from sensegate_models.sensor_trust.examples import Examples, make_examples
from sensegate_models.sensor_trust.features import FEATURES
from sensegate_models.sensor_trust.windows import SLOT_SECONDS, WINDOW_SLOTS

# Public fault benchmarks use the days up to 6 March, and batteries fail after 17 March.
START, END = datetime(2004, 3, 7), datetime(2004, 3, 18)
TRAINING_WINDOWS = 8 * 12
TRAINING_MOTES, TEST_MOTES = (1, 4, 19, 22, 33, 45), (6, 23, 34)
HIDDEN_UNITS = 30


def read_history(path: Path) -> Floats:
    motes = TRAINING_MOTES + TEST_MOTES
    slots = int((END - START).total_seconds()) // SLOT_SECONDS
    history = np.full((len(motes), slots), np.nan, np.float32)
    with gzip.open(path, "rt") as file:
        for row in csv.DictReader(file):
            time = datetime.fromisoformat(row["timestamp"])
            value, mote = float(row["temperature"] or "nan"), int(row["moteid"])
            if START <= time < END and 12 < value < 37 and mote in motes:
                slot = int((time - START).total_seconds()) // SLOT_SECONDS
                history[motes.index(mote), slot] = value
    return history.reshape(len(motes), -1, WINDOW_SLOTS)


def draw_examples(history: Floats, draws: int, rng: np.random.Generator) -> Examples:
    """Examples from random days of random groups of motes, so that lone sensors are among them."""
    parts = []
    for _ in range(draws):
        motes = rng.permutation(len(history))[: rng.integers(1, len(history) + 1)]
        first = rng.integers(history.shape[1] - 24 + 1)
        parts.append(make_examples(history[motes, first : first + 24], rng))
    return Examples(*(np.concatenate(column) for column in zip(*parts, strict=True)))


def fit(examples: Examples) -> dict[str, Floats]:
    torch.manual_seed(0)
    hidden, output = torch.nn.Linear(FEATURES, HIDDEN_UNITS), torch.nn.Linear(HIDDEN_UNITS, 1)
    model = torch.nn.Sequential(hidden, torch.nn.ReLU(), output)
    optimiser = torch.optim.Adam(model.parameters(), lr=0.005, weight_decay=1e-3)
    rows, labels = torch.tensor(examples.features), torch.tensor(examples.labels).float()
    for _ in range(2000):
        batch = torch.randint(len(rows), (512,))
        logits = model(rows[batch])[:, 0]
        loss = torch.nn.functional.binary_cross_entropy_with_logits(logits, labels[batch])
        optimiser.zero_grad()
        torch.autograd.backward(loss)
        optimiser.step()
    return {
        "hidden_weights": hidden.weight.detach().numpy().T.copy(),
        "hidden_bias": hidden.bias.detach().numpy(),
        "output_weights": output.weight.detach().numpy().T.copy(),
        "output_bias": output.bias.detach().numpy(),
    }


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
def main(data: Path) -> None:
    rng = np.random.default_rng(0)
    history = read_history(data / "sensors" / "intel_lab_9motes.csv.gz")
    split = len(TRAINING_MOTES)
    weights = fit(draw_examples(history[:split, :TRAINING_WINDOWS], 200, rng))
    np.savez(WEIGHTS_FILE, allow_pickle=False, **weights)

    test = draw_examples(history[split:, TRAINING_WINDOWS:], 50, rng)
    alarms = sigmoid(bundled_network().logits(test.features))[:, 0] > 0.5
    faulty = test.labels == 1
    print(f"Other motes on later days: accuracy {np.mean(alarms == faulty):.1%},", end=" ")
    print(f"recall {alarms[faulty].mean():.1%}, false alarms {alarms[~faulty].mean():.1%}")


if __name__ == "__main__":
    main()
