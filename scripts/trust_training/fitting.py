"""Trains the two sensor-trust networks with torch, and converts them to and from numpy weights.

The window network is a perceptron that scores one window. The recurrent network is an encoder and
a gated cell, trained by backpropagation through all the windows of a stream.
"""

from collections.abc import Callable
from typing import NamedTuple, cast

import numpy as np
import torch
from scripts.trust_training.simulated_sites import FAULTS
from torch import Tensor, nn
from torch.nn import functional

from sensegate_models.network import Floats, Network
from sensegate_models.runtimes.architectures import BinaryClassifier, RecurrentClassifier
from sensegate_models.sensor_trust.fault_types import NETWORK_CLASSES
from sensegate_models.sensor_trust.feature_names import ALL_FEATURES, WINDOW_FEATURES
from sensegate_models.sensor_trust.networks import TrustNetworks
from sensegate_models.sensor_trust.state import HIDDEN_SIZE, Records

WINDOW_HIDDEN_UNITS, ENCODER_HIDDEN_UNITS, CELL_HIDDEN_UNITS = 64, 192, 96
EMBEDDING_SIZE = 64  # what the encoder passes to the cell
WINDOW_BATCH_SIZE, SEQUENCE_BATCH_SIZE = 512, 96
WEIGHT_DECAY = 0.1
MAX_GRAD_NORM = 0.5
WARM_UP_SHARE = 0.1  # of the one-cycle schedule's steps
CLASS_LOSS_WEIGHT = 0.03  # of naming the type of a fault, beside 1 for detecting it

_LOGITS = 1 + len(NETWORK_CLASSES)  # the cell's first outputs: any fault, then each type
_CLASS_OF_FAULT = torch.tensor([int(reported_as) for _, reported_as in FAULTS.values()])


class Sequences(NamedTuple):
    """The recurrent network's training data. Each array is streams x windows."""

    features: np.ndarray  # with a third axis of features
    scored: np.ndarray  # the detector ran the networks on the window
    labels: Floats  # 1 is faulty, 0 is normal, and NaN is left out of the loss
    faults: np.ndarray  # indexes into FAULTS


def initial_perceptron(inputs: int, hidden: int, outputs: int, rng: np.random.Generator) -> Network:
    def layer(inputs: int, outputs: int) -> tuple[Floats, Floats]:
        return rng.normal(0, inputs**-0.5, (inputs, outputs)).astype("f4"), np.zeros(outputs, "f4")

    return Network(*layer(inputs, hidden), *layer(hidden, outputs))


def initial_networks(rng: np.random.Generator) -> TrustNetworks:
    window = initial_perceptron(len(WINDOW_FEATURES), WINDOW_HIDDEN_UNITS, 1, rng)
    encoder = initial_perceptron(len(ALL_FEATURES), ENCODER_HIDDEN_UNITS, EMBEDDING_SIZE, rng)
    cell_outputs = _LOGITS + 2 * HIDDEN_SIZE
    cell = initial_perceptron(EMBEDDING_SIZE + HIDDEN_SIZE, CELL_HIDDEN_UNITS, cell_outputs, rng)
    cell.output_bias[0] = -4  # so that the first round's detector raises no alarms
    return TrustNetworks(BinaryClassifier(window), RecurrentClassifier(encoder, cell))


def fit_window(
    start: BinaryClassifier, examples: Records, steps: int, learning_rate: float
) -> BinaryClassifier:
    layers = to_torch(start.network)
    features = torch.tensor(examples["features"].astype("f4"))
    labels = torch.tensor(examples["faulty"].astype("f4"))

    def loss() -> Tensor:
        batch = torch.randint(len(labels), (WINDOW_BATCH_SIZE,))
        logits = layers(features[batch])[:, 0]
        return functional.binary_cross_entropy_with_logits(logits, labels[batch])

    _optimise(layers, loss, steps, learning_rate)
    return BinaryClassifier(_from_torch(layers))


def fit_recurrent(
    start: RecurrentClassifier, sequences: Sequences, steps: int, learning_rate: float
) -> RecurrentClassifier:
    encoder, cell = to_torch(start.encoder), to_torch(start.cell)
    features, scored, labels, faults = map(torch.from_numpy, sequences)

    def loss() -> Tensor:
        batch = torch.randint(len(labels), (SEQUENCE_BATCH_SIZE,))
        logits, class_logits = unroll(encoder, cell, features[batch], scored[batch])
        truth = labels[batch]
        known, faulty = scored[batch] & ~truth.isnan(), scored[batch] & (truth == 1)
        detection = functional.binary_cross_entropy_with_logits(logits[known], truth[known])
        classes = _CLASS_OF_FAULT[faults[batch][faulty]]
        return detection + CLASS_LOSS_WEIGHT * functional.cross_entropy(
            class_logits[faulty], classes
        )

    _optimise(nn.ModuleList([encoder, cell]), loss, steps, learning_rate)
    return RecurrentClassifier(_from_torch(encoder), _from_torch(cell))


def unroll(
    encoder: nn.Sequential, cell: nn.Sequential, features: Tensor, scored: Tensor
) -> tuple[Tensor, Tensor]:
    """Run the recurrent network over every window. Returns the fault logits and the class logits.

    A window that was not `scored` leaves the hidden state as it was.
    """
    first, last = cast(nn.Linear, cell[0]), cast(nn.Linear, cell[2])
    # What does not depend on the hidden state is computed for all windows at once.
    with torch.autocast("cpu", torch.bfloat16):
        embeddings = encoder(features.transpose(0, 1).bfloat16()).relu()
        inputs = functional.linear(embeddings, first.weight[:, :EMBEDDING_SIZE], first.bias).float()
    recurrent_weights = first.weight[:, EMBEDDING_SIZE:].T
    update_weights, update_bias = last.weight[_LOGITS:].T, last.bias[_LOGITS:]
    state, activations = torch.zeros(len(features), HIDDEN_SIZE), []
    for step_input, step_scored in zip(inputs, scored.T[..., None].float(), strict=True):
        activations.append(torch.addmm(step_input, state, recurrent_weights).relu())
        gate, candidate = torch.addmm(update_bias, activations[-1], update_weights).chunk(2, dim=1)
        state = torch.lerp(state, candidate.tanh(), gate.sigmoid() * step_scored)
    hidden = torch.stack(activations, dim=1)
    logits = functional.linear(hidden, last.weight[:_LOGITS], last.bias[:_LOGITS])
    return logits[..., 0], logits[..., 1:]


def _optimise(
    layers: nn.Module, loss: Callable[[], Tensor], steps: int, learning_rate: float
) -> None:
    """AdamW with a one-cycle schedule that peaks at `learning_rate`."""
    optimiser = torch.optim.AdamW(layers.parameters(), weight_decay=WEIGHT_DECAY, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, learning_rate, steps, pct_start=WARM_UP_SHARE
    )
    for _ in range(steps):
        optimiser.zero_grad()
        torch.autograd.backward(loss())
        nn.utils.clip_grad_norm_(layers.parameters(), MAX_GRAD_NORM)
        optimiser.step()
        schedule.step()


def to_torch(network: Network) -> nn.Sequential:
    def linear(weights: Floats, bias: Floats) -> nn.Linear:
        layer = nn.Linear(*weights.shape)
        layer.load_state_dict({"weight": torch.tensor(weights.T), "bias": torch.tensor(bias)})
        return layer

    hidden = linear(network.hidden_weights, network.hidden_bias)
    return nn.Sequential(hidden, nn.ReLU(), linear(network.output_weights, network.output_bias))


def _from_torch(layers: nn.Sequential) -> Network:
    hidden, bias, output, last = (part.detach().numpy().T.copy() for part in layers.parameters())
    return Network(hidden, bias, output, last)
