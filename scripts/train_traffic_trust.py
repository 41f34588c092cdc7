"""Trains the bundled traffic network on simulated flow records. It reads no data.

Run it as `python -m scripts.train_traffic_trust`.
The model card is models/sensegate_models/bundled/traffic_trust.md.
"""

from pathlib import Path

import click
import numpy as np
import torch
from scripts.traffic_training.benign_devices import KINDS, simulate

from sensegate_models.network import Floats, Network
from sensegate_models.traffic.attacks import attack_rows, with_attacks
from sensegate_models.traffic.features import Activity
from sensegate_models.traffic.network import NETWORK_FILE, save_network

HIDDEN_UNITS = 32
_STEPS, _BATCH_ROWS = 6000, 512
_FALSE_ALARM_COST = 20  # against a missed minute, since an attack lasts many


def benign_rows(devices: int) -> Floats:
    """The features of each minute of some simulated devices, over four hours."""
    rows = []
    for seed in range(devices):
        activity, current = Activity(), None
        for connection in simulate(KINDS[seed % len(KINDS)], 4 * 3600, seed):
            if current and connection.end // 60 != current.end // 60:
                rows.append(activity.features(current))
            current = activity.add(connection)
    return np.array(rows)


def fit(features: Floats, labels: Floats) -> Network:
    """Train with no negative weights, so that more of any count never lowers a score."""
    torch.manual_seed(0)
    hidden, output = (
        torch.nn.Linear(features.shape[1], HIDDEN_UNITS),
        torch.nn.Linear(HIDDEN_UNITS, 1),
    )
    with torch.no_grad():  # each unit starts as a threshold on one feature
        hidden.weight.copy_(3 * torch.eye(features.shape[1]).repeat(2, 1)[:HIDDEN_UNITS])
        hidden.bias.fill_(-1)
        output.weight.fill_(0.5)
    model = torch.nn.Sequential(hidden, torch.nn.ReLU(), output)
    optimiser = torch.optim.Adam(model.parameters(), lr=0.03)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, _STEPS)
    rows, targets = torch.from_numpy(features), torch.from_numpy(labels)
    costs = targets + _FALSE_ALARM_COST * (1 - targets)
    for _ in range(_STEPS):
        batch = torch.randint(len(rows), (_BATCH_ROWS,))
        optimiser.zero_grad()
        loss = torch.nn.functional.binary_cross_entropy_with_logits(
            model(rows[batch])[:, 0], targets[batch], costs[batch]
        )
        torch.autograd.backward(loss)
        optimiser.step()
        schedule.step()
        with torch.no_grad():
            hidden.weight.clamp_(min=0)
            output.weight.clamp_(min=0)
    arrays = [np.ascontiguousarray(one.detach().numpy().T) for one in model.parameters()]
    return Network(arrays[0], arrays[1], arrays[2], arrays[3])


@click.command()
@click.option("--out", type=click.Path(path_type=Path), default=NETWORK_FILE)
@click.option("--devices", default=700, show_default=True)
def main(out: Path, devices: int) -> None:
    """Train the network, and replace the bundled one unless --out is given."""
    features, labels = with_attacks(benign_rows(devices), attack_rows(5000, seed=0), seed=0)
    network = fit(features, labels)
    save_network(network, out)
    flagged = network.logits(features)[:, 0] > 0
    click.echo(
        f"{len(labels):,} training minutes. Flagged: {flagged[labels == 0].mean():.3%} of the "
        f"benign ones, and {flagged[labels == 1].mean():.1%} of the attacks."
    )


if __name__ == "__main__":
    main()
