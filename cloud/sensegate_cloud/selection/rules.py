"""The DQN's state and actions. Neither grows with the fleet.

The state is a few statistics of the fleet, and an action is a rule for ranking its nodes.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from sensegate_cloud.selection.selector import NodeRecord
from sensegate_models.network import Floats

# How much each rule favours: loss, rows of the rarer label, speed, reliability, time left idle.
RULES = {
    "random": (0, 0, 0, 0, 0),
    "neglected": (0, 0, 0, 0, 3),
    "struggling": (3, 0, 0, 0, 0),
    "informative": (1, 2, 0, 1, 1),
    "quick": (0, 0, 4, 6, 0),
    "quick and struggling": (2, 0, 3, 6, 1),
    "quick and informative": (1, 1, 3, 6, 1),
}
_PREFERENCES = np.array(list(RULES.values()), float)
STATE_SIZE = 9
STATE_LIMIT = 3.0


class FleetView:
    def __init__(self, nodes: Sequence[NodeRecord]) -> None:
        self._nodes = nodes
        self._traits = np.column_stack(
            [
                _logs([node.loss for node in nodes]),
                _logs([1 + min(node.positives, node.rows - node.positives) for node in nodes]),
                -_logs([node.seconds for node in nodes]),
                _logs([(node.answered + 1) / (node.asked + 1) for node in nodes]),
                _logs([1 + node.idle_rounds for node in nodes]),
            ]
        )

    def state(self, count: int, progress: float) -> Floats:
        asked = sum(node.asked for node in self._nodes)
        missed = asked - sum(node.answered for node in self._nodes)
        state = [
            progress,
            min(count / len(self._nodes), 1),
            sum(node.asked > 0 for node in self._nodes) / len(self._nodes),
            5 * missed / max(asked, 1),
            *self._traits.std(axis=0),
        ]
        return np.clip(state, 0, STATE_LIMIT).astype(np.float32)

    def choose(self, rule: int, count: int, rng: np.random.Generator) -> list[int]:
        """Draw nodes by the rule. Gumbel noise makes it a weighted draw, so all have a chance."""
        scores = self._traits @ _PREFERENCES[rule] + rng.gumbel(size=len(self._nodes))
        return sorted(np.argsort(-scores)[:count].tolist())


def _logs(values: Sequence[float | None]) -> NDArray[np.float64]:
    """A node that has not been measured counts as an average one."""
    logs = np.log(np.maximum(np.array(values, float), 1e-3))
    unknown = np.isnan(logs)
    return np.where(unknown, 0 if unknown.all() else logs[~unknown].mean(), logs)
