"""Synthetic fleets for the DQN to practise on.

No network is trained here. Each node holds one of a few kinds of data, and a round shrinks the
error on each kind by how well the nodes that answered cover it.
"""

from typing import Any

import gymnasium
import numpy as np

from sensegate_cloud.selection.rules import RULES, STATE_LIMIT, STATE_SIZE, FleetView
from sensegate_cloud.selection.selector import NodeRecord
from sensegate_models.network import Floats

ROUNDS = 30
_KINDS = 6
_DEADLINE_SECONDS = 10.0
_COST_OF_A_SECOND = 0.1


class FleetEnvironment(gymnasium.Env[Floats, np.int64]):
    """A step is a round. Its reward is the fall in the fleet's log error, less the time it took."""

    def __init__(self) -> None:
        self.observation_space = gymnasium.spaces.Box(0, STATE_LIMIT, (STATE_SIZE,), np.float32)
        self.action_space = gymnasium.spaces.Discrete(len(RULES))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Floats, dict[str, Any]]:
        super().reset(seed=seed)
        rng = self.np_random
        size = int(np.exp(rng.uniform(np.log(4), np.log(120))))
        self._count = int(np.clip(size * rng.uniform(0.1, 0.6), 2, 10))
        self._rows = 20 + rng.lognormal(6, rng.uniform(0, 1.5), size).astype(int)
        balance = rng.choice([0.4, 2, 20])
        positives = (self._rows * rng.beta(balance, balance, size)).astype(int)
        rarer = np.minimum(positives, self._rows - positives)
        self._worth = np.sqrt((rarer + 1) / (rarer + 1).mean())
        self._kinds = rng.integers(rng.integers(1, _KINDS + 1), size=size)
        self._errors = np.ones(_KINDS)
        unevenness = rng.choice([0, 0.5, 1])
        self._usual_seconds = rng.lognormal(0, unevenness, size)
        self._drop_chance = np.where(rng.random(size) < 0.2, 0.5, 0.02) * rng.choice([0, 1])
        self._nodes = [
            NodeRecord(str(index), int(self._rows[index]), int(positives[index]))
            for index in range(size)
        ]
        self._round = 0
        return self._observe(), {}

    def step(self, action: np.int64) -> tuple[Floats, float, bool, bool, dict[str, Any]]:
        rng = self.np_random
        asked = self._view.choose(int(action), self._count, rng)
        seconds = self._usual_seconds * rng.lognormal(0, 0.2, len(self._nodes))
        seconds[rng.random(len(seconds)) < self._drop_chance] = np.inf
        answered = [index for index in asked if seconds[index] < _DEADLINE_SECONDS]

        before = self._fleet_error()
        # Rows that were just trained on have less left to teach.
        fresh = [1 - 0.5 ** (1 + self._nodes[index].idle_rounds) for index in answered]
        taught = np.bincount(self._kinds[answered], self._worth[answered] * fresh, _KINDS)
        self._errors *= np.exp(-0.2 * np.sqrt(taught / self._count))
        took = min(seconds[asked].max(), _DEADLINE_SECONDS)
        reward = 10 * np.log(before / self._fleet_error()) - _COST_OF_A_SECOND * took

        losses = self._errors[self._kinds] * rng.lognormal(0, 0.1, len(seconds))
        for index, node in enumerate(self._nodes):
            node.observe(index in asked, seconds[index] if index in answered else None)
            node.loss = losses[index]
        self._round += 1
        return self._observe(), float(reward), self._round == ROUNDS, False, {}

    def _fleet_error(self) -> float:
        return float(self._errors[self._kinds] @ self._rows / self._rows.sum())

    def _observe(self) -> Floats:
        self._view = FleetView(self._nodes)
        return self._view.state(self._count, self._round / ROUNDS)
