"""Selection by the Q-network of a stable-baselines3 DQN.

Acting greedily is one small forward pass, so it is done in numpy and the server needs no torch.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from sensegate_cloud.selection.rules import FleetView
from sensegate_cloud.selection.selector import NodeRecord
from sensegate_models import bundled
from sensegate_models.network import Floats, Network

BUNDLED_WEIGHTS = bundled.FOLDER / "selector.npz"


class DqnSelector:
    def __init__(self, weights: Path = BUNDLED_WEIGHTS) -> None:
        with np.load(weights, allow_pickle=False) as tensors:
            self._q_network = Network(**tensors)

    def act(self, state: Floats) -> int:
        return int(self._q_network.logits(state).argmax())

    def select(
        self, nodes: Sequence[NodeRecord], count: int, progress: float, rng: np.random.Generator
    ) -> list[str]:
        if not nodes:
            return []
        view = FleetView(nodes)
        rule = self.act(view.state(count, progress))
        return [nodes[index].name for index in view.choose(rule, count, rng)]
