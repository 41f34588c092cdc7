"""Fits the sensor-trust networks with torch."""

from collections.abc import Callable
from typing import NamedTuple, cast

import numpy as np
import torch
from scripts.trust_training.sites import FAULTS
from torch import Tensor, nn
from torch.nn import functional

from sensegate_models.network import Floats, Network
from sensegate_models.sensor_trust.memory import CONTEXT_FEATURES, FEATURES, IMPRESSIONS, Records
from sensegate_models.sensor_trust.recurrent import OUTPUTS

CODES = 64  # what the encoder hands to the cell
SHAPES = {
    "window": (FEATURES, 64, 1),
    "encoder": (CONTEXT_FEATURES, 192, CODES),
    "cell": (CODES + IMPRESSIONS, 96, sum(OUTPUTS)),
}
_KINDS = torch.tensor([kind for _, kind in FAULTS.values()])


class Courses(NamedTuple):
    """Each is streams x windows."""

    features: np.ndarray
    judged: np.ndarray
    labels: Floats
    faults: np.ndarray


def untrained(rng: np.random.Generator) -> dict[str, Network]:
    def layer(inputs: int, outputs: int) -> tuple[Floats, Floats]:
        return rng.normal(0, inputs**-0.5, (inputs, outputs)).astype("f4"), np.zeros(outputs, "f4")

    networks = {
        part: Network(*layer(inputs, hidden), *layer(hidden, outputs))
        for part, (inputs, hidden, outputs) in SHAPES.items()
    }
    networks["cell"].output_bias[0] = -4  # it suspects nothing yet
    return networks


def fit_window(start: Network, examples: Records, steps: int) -> Network:
    layers = layers_of(start)
    features, labels = (
        torch.tensor(examples[name].astype("f4")) for name in ("features", "faulty")
    )

    def loss() -> Tensor:
        drawn = torch.randint(len(labels), (512,))
        logits = layers(features[drawn])[:, 0]
        return functional.binary_cross_entropy_with_logits(logits, labels[drawn])

    _descend(layers, loss, steps, 4e-3)
    return _network(layers)


def fit_recurrent(
    start: dict[str, Network], courses: Courses, steps: int, rate: float
) -> dict[str, Network]:
    encoder, cell = layers_of(start["encoder"]), layers_of(start["cell"])
    features, judged, labels, faults = map(torch.from_numpy, courses)

    def loss() -> Tensor:
        drawn = torch.randint(len(labels), (96,))
        logits, kinds = unroll(encoder, cell, features[drawn], judged[drawn])
        truth = labels[drawn]
        known, faulty = judged[drawn] & (truth == truth), judged[drawn] & (truth == 1)
        verdicts = functional.binary_cross_entropy_with_logits(logits[known], truth[known])
        return verdicts + 0.03 * functional.cross_entropy(
            kinds[faulty], _KINDS[faults[drawn][faulty]]
        )

    _descend(nn.ModuleList([encoder, cell]), loss, steps, rate)
    return {"encoder": _network(encoder), "cell": _network(cell)}


def unroll(
    encoder: nn.Sequential, cell: nn.Sequential, features: Tensor, judged: Tensor
) -> tuple[Tensor, Tensor]:
    """`Recurrent.step` for every window in turn. Gives the logits of a fault and of each kind."""
    first, last = cast(nn.Linear, cell[0]), cast(nn.Linear, cell[2])
    told = sum(OUTPUTS[:2])
    # What does not depend on the impressions is done for all windows at once.
    with torch.autocast("cpu", torch.bfloat16):
        codes = encoder(features.transpose(0, 1).bfloat16()).relu()
        summed = functional.linear(codes, first.weight[:, :CODES], first.bias).float()
    recurring, update, bias = first.weight[:, CODES:].T, last.weight[told:].T, last.bias[told:]
    impressions, hidden = torch.zeros(len(features), IMPRESSIONS), []
    for now, present in zip(summed, judged.T[..., None].float(), strict=True):
        hidden.append(torch.addmm(now, impressions, recurring).relu())
        gates, news = torch.addmm(bias, hidden[-1], update).chunk(2, dim=1)
        impressions = torch.lerp(impressions, news.tanh(), gates.sigmoid() * present)
    outputs = functional.linear(torch.stack(hidden, dim=1), last.weight[:told], last.bias[:told])
    return outputs[..., 0], outputs[..., 1:]


def _descend(layers: nn.Module, loss: Callable[[], Tensor], steps: int, rate: float) -> None:
    optimiser = torch.optim.AdamW(layers.parameters(), weight_decay=0.1, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, rate, steps, pct_start=0.1)
    for _ in range(steps):
        optimiser.zero_grad()
        torch.autograd.backward(loss())
        nn.utils.clip_grad_norm_(layers.parameters(), 0.5)
        optimiser.step()
        schedule.step()


def layers_of(network: Network) -> nn.Sequential:
    def linear(weights: Floats, bias: Floats) -> nn.Linear:
        layer = nn.Linear(*weights.shape)
        layer.load_state_dict({"weight": torch.tensor(weights.T), "bias": torch.tensor(bias)})
        return layer

    hidden = linear(network.hidden_weights, network.hidden_bias)
    return nn.Sequential(hidden, nn.ReLU(), linear(network.output_weights, network.output_bias))


def _network(layers: nn.Sequential) -> Network:
    hidden, bias, output, last = (part.detach().numpy().T.copy() for part in layers.parameters())
    return Network(hidden, bias, output, last)
