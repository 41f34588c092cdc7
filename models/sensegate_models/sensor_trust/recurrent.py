"""The bundled recurrent network. It keeps impressions of a stream, and gives the verdict."""

from typing import NamedTuple

import numpy as np

from sensegate_models.network import Floats, Network, sigmoid
from sensegate_models.runtimes import Runtime
from sensegate_models.sensor_trust.memory import IMPRESSIONS, Rows

KINDS = ("stuck", "spiking", "noisy", "drifting from its neighbours", "repeating its past")
STUCK, SPIKING, NOISY, DRIFTING, REPEATING = range(len(KINDS))
# The cell's outputs: the logit of a fault, one for each kind, and a gated update.
OUTPUTS = (1, len(KINDS), IMPRESSIONS, IMPRESSIONS)


class Finding(NamedTuple):
    logits: Floats
    kinds: Rows  # the likeliest, should the window be faulty
    impressions: Floats


class Recurrent:
    def __init__(self, runtime: Runtime, encoder: Network, cell: Network) -> None:
        self._encode, self._cell = runtime.load(encoder), runtime.load(cell)

    def step(self, features: Floats, impressions: Floats) -> Finding:
        outputs = self._cell(np.hstack([np.maximum(self._encode(features), 0), impressions]))
        logits, kinds, gates, news = np.split(outputs, np.cumsum(OUTPUTS[:-1]), axis=1)
        updated = impressions + sigmoid(gates) * (np.tanh(news) - impressions)
        return Finding(logits[:, 0], kinds.argmax(axis=1), np.asarray(updated, np.float32))
