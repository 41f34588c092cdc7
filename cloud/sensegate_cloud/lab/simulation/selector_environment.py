"""The Gymnasium environment in which the node selector's deep Q-network (DQN) is trained.

The selector chooses which gateways train in each round of federated learning.
"""

import asyncio
import math
from typing import Any

import gymnasium
import numpy as np

from sensegate_cloud.lab.simulation.synthetic import synthetic_table
from sensegate_cloud.lab.simulation.table_emulation import Emulation, EmulationConfig
from sensegate_cloud.rounds.initial_model import Hyperparameters
from sensegate_cloud.selection.sampling_rules import (
    MAX_STATE_VALUE,
    RULES,
    STATE_SIZE,
    FleetFeatures,
    RuleSelector,
)
from sensegate_models.federation import fedem
from sensegate_models.network import Floats

EPISODE_ROUNDS = 20
_PLANNED_ROUNDS = 60  # an episode is the start of a longer run
_COST_PER_SECOND = 1.0
_MASKED_SHARE = 0.8  # of the fleets, in which the selector picks cohorts
_OVER_SELECTION_COST = 0.5  # for twice the nodes, and so twice the bytes


class FleetEnvironment(gymnasium.Env[Floats, np.int64]):
    """An episode is the first rounds of a real training run, on a random synthetic fleet.

    The observation is the fleet's statistics, an action is a sampling rule, and a step is one
    round. The reward is the fall in the log of the training loss, minus costs for time and for
    extra nodes.
    """

    def __init__(self) -> None:
        self.observation_space = gymnasium.spaces.Box(0, MAX_STATE_VALUE, (STATE_SIZE,), np.float32)
        self.action_space = gymnasium.spaces.Discrete(len(RULES))
        self._selector = RuleSelector()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Floats, dict[str, Any]]:
        super().reset(seed=seed)
        rng = self.np_random
        nodes = int(rng.integers(18, 120))
        config = EmulationConfig(
            nodes=nodes,
            per_round=int(np.clip(nodes * rng.uniform(0.08, 0.2), 4, 12)),
            rounds=_PLANNED_ROUNDS,
            fleet="uneven" if rng.random() < 0.7 else "ideal",
            seed=int(rng.integers(2**32)),
            hyperparameters=Hyperparameters(hidden_units=12),
            updates="masked" if rng.random() < _MASKED_SHARE else "plain",
        )
        table = synthetic_table(nodes * int(rng.integers(200, 800)), rng)
        self._emulation = Emulation(table, config, self._selector)
        asyncio.run(self._emulation.start())
        self._log_loss = self._log_training_loss()
        return self._observe(), {}

    def step(self, action: np.int64) -> tuple[Floats, float, bool, bool, dict[str, Any]]:
        self._selector.rule = rule = list(RULES.values())[action]
        result = asyncio.run(self._emulation.server.run_round())
        before, self._log_loss = self._log_loss, self._log_training_loss()
        cost = _COST_PER_SECOND * result.seconds + _OVER_SELECTION_COST * (rule.over_selection - 1)
        reward = 5 * (before - self._log_loss) - cost
        return self._observe(), reward, False, result.number == EPISODE_ROUNDS, {}

    def _log_training_loss(self) -> float:
        """The log of the fleet's total loss, from a sample of each node's training rows."""
        emulation = self._emulation
        mixture = emulation.spec.mixture(emulation.server.weights.quantized)
        uniform, rate = fedem.uniform_mixture_weights(mixture), emulation.spec.positive_rate
        total = sum(
            len(rows.labels) * fedem.personalise(mixture, rows, rate, uniform, is_fitted=True)[1]
            for rows in emulation.training
        )
        return math.log(max(total, 1e-3))

    def _observe(self) -> Floats:
        return FleetFeatures(self._emulation.server.selection_context()).state()
