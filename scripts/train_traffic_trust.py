"""Trains the bundled traffic network on simulated flow records. It reads no data.

Run it as `python -m scripts.train_traffic_trust`.
The model card is models/sensegate_models/bundled/traffic_trust.md.
"""

from pathlib import Path

import click
import numpy as np
from scripts.traffic_training.sound_devices import KINDS, simulate
from sklearn.neural_network import MLPClassifier

from sensegate_models.network import Floats, Network
from sensegate_models.traffic.attacks import attack_rows, with_attacks
from sensegate_models.traffic.features import Activity
from sensegate_models.traffic.network import NETWORK_FILE, save_network

HIDDEN_UNITS = 32


def sound_rows(devices: int) -> Floats:
    """The features of each minute of some simulated devices, over two hours."""
    rows = []
    for seed in range(devices):
        activity, current = Activity(), None
        for connection in simulate(KINDS[seed % len(KINDS)], 7200, seed):
            if current and connection.end // 60 != current.end // 60:
                rows.append(activity.features(current))
            current = activity.add(connection)
    return np.array(rows)


@click.command()
@click.option("--out", type=click.Path(path_type=Path), default=NETWORK_FILE)
@click.option("--devices", default=600, show_default=True)
def main(out: Path, devices: int) -> None:
    """Train the network, and replace the bundled one unless --out is given."""
    features, labels = with_attacks(sound_rows(devices), attack_rows(5000, seed=0), seed=0)
    fitted = MLPClassifier(
        (HIDDEN_UNITS,), alpha=1e-3, batch_size=256, learning_rate_init=0.01, random_state=0
    ).fit(features, labels)
    layers = zip(fitted.coefs_, fitted.intercepts_, strict=True)
    (hidden, hidden_bias), (output, output_bias) = layers
    save_network(Network(hidden, hidden_bias, output, output_bias), out)
    flagged = fitted.predict(features)
    click.echo(
        f"{len(labels):,} training minutes. Flagged: {flagged[labels == 0].mean():.3%} of the "
        f"sound ones, and {flagged[labels == 1].mean():.1%} of the attacks."
    )


if __name__ == "__main__":
    main()
