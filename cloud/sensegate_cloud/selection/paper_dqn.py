"""FEDQ-Trust's selector: a DQN with one action for each node, which learns during the run.

Every node trains in the first round. From then on, the state is the principal components of the
global weights and of each node's latest weights, and the nodes with the highest Q-values train.

From "FEDQ-Trust: Efficient Data-Driven Trust Prediction for Mobile Edge-Based IoT Systems", in
which a deep Q-network (DQN) selects the nodes of each federated round. The reward is FAVOR's: Wang
et al., "Optimizing Federated Learning on Non-IID Data with Reinforcement Learning", INFOCOM 2020.
"""

import copy
from collections import deque
from typing import NamedTuple

import numpy as np
import torch

from sensegate_cloud.selection.selector import (
    RoundContext,
    RoundFeedback,
    Selection,
    Selector,
    select_top,
)
from sensegate_cloud.selection.uniform import AllNodesSelector
from sensegate_models.network import Floats

_PRINCIPAL_COMPONENTS = 8
_REWARD_BASE = 64
_GAMMA = 0.9  # the discount factor
_LEARNING_RATE = 1e-3
_BUFFER_SIZE = 200
_HIDDEN_UNITS = 128
_EXPLORATION_DECAY = 0.9  # of the chance of a random choice, each round
_MIN_EXPLORATION = 0.1
_BATCH_SIZE = 32
_GRADIENT_STEPS = 8  # after each round
_TARGET_UPDATE_INTERVAL = 5  # in rounds


class _Transition(NamedTuple):
    state: torch.Tensor
    actions: list[int]
    reward: float
    next_state: torch.Tensor


def favor_reward(accuracy: float, target: float) -> float:
    """64 ** (accuracy - target) - 1, which is negative until the target is reached."""
    return float(_REWARD_BASE ** (accuracy - target) - 1)


class PaperDqnSelector(Selector):
    """An epsilon-greedy DQN with a replay buffer and a target network. It is not checkpointed.

    Args:
        target: The accuracy that the reward aims at.
    """

    def __init__(self, target: float) -> None:
        self._target_accuracy = target
        self._action_of: dict[str, int] = {}
        self._replay_buffer: deque[_Transition] = deque(maxlen=_BUFFER_SIZE)
        self._last_actions: deque[tuple[torch.Tensor, list[int]]] = deque(maxlen=2)

    def select(self, context: RoundContext, rng: np.random.Generator) -> Selection:
        self._global_weights, self._rng = context.weights.ravel(), rng
        if not self._action_of:
            return AllNodesSelector().select(context, rng)
        points = np.vstack([self._project(self._global_weights), self._node_embeddings])
        state = torch.from_numpy(points.astype(np.float32).ravel())
        values = self._q_network(state).detach().numpy()
        # A node that missed the first round has no action, and trains only by exploration.
        scores = np.array(
            [
                values[self._action_of[n.name]] if n.name in self._action_of else -np.inf
                for n in context.nodes
            ]
        )
        exploring = rng.random() < max(_MIN_EXPLORATION, _EXPLORATION_DECAY**context.round)
        chosen = select_top(context, rng.random(len(scores)) if exploring else scores)
        self._last_actions.append(
            (state, [self._action_of[n] for n in chosen.nodes if n in self._action_of])
        )
        if context.round % _TARGET_UPDATE_INTERVAL == 0:
            self._target_network = copy.deepcopy(self._q_network)
        return chosen

    def learn(self, feedback: RoundFeedback) -> None:
        if not feedback.deltas:
            return
        local = {
            node: self._global_weights + delta.ravel() for node, delta in feedback.deltas.items()
        }
        if not self._action_of:
            self._initialise(local)
        for node in local.keys() & self._action_of.keys():
            self._node_embeddings[self._action_of[node]] = self._project(local[node])
        # The accuracy is of the round's initial weights, so it rewards the action before.
        if (
            len(self._last_actions) == 2
            and feedback.accuracy is not None
            and self._last_actions[0][1]
        ):
            reward = favor_reward(feedback.accuracy, self._target_accuracy)
            self._replay_buffer.append(
                _Transition(*self._last_actions[0], reward, self._last_actions[1][0])
            )
            for _ in range(_GRADIENT_STEPS):
                self._train_step()

    def _initialise(self, local: dict[str, Floats]) -> None:
        """Fit the PCA to the first round's local weights, and build the networks."""
        self._action_of = {node: index for index, node in enumerate(local)}
        points = np.array(list(local.values()))
        self._pca_mean = points.mean(axis=0)
        axes = np.linalg.svd(points - self._pca_mean, full_matrices=False)[2]
        self._pca_axes = axes[:_PRINCIPAL_COMPONENTS]
        self._node_embeddings = np.zeros((len(points), len(self._pca_axes)))
        torch.manual_seed(int(self._rng.integers(2**32)))
        self._q_network = torch.nn.Sequential(
            torch.nn.Linear((len(points) + 1) * len(self._pca_axes), _HIDDEN_UNITS),
            torch.nn.ReLU(),
            torch.nn.Linear(_HIDDEN_UNITS, len(points)),
        )
        self._target_network = copy.deepcopy(self._q_network)
        self._optimiser = torch.optim.Adam(self._q_network.parameters(), _LEARNING_RATE)

    def _project(self, weights: Floats) -> Floats:
        return np.asarray(self._pca_axes @ (weights - self._pca_mean), np.float32)

    def _train_step(self) -> None:
        batch = [
            self._replay_buffer[index]
            for index in self._rng.integers(len(self._replay_buffer), size=_BATCH_SIZE)
        ]
        actions = torch.tensor([self._rng.choice(each.actions) for each in batch])
        rewards = torch.tensor([each.reward for each in batch])
        with torch.no_grad():
            next_values = self._target_network(
                torch.stack([each.next_state for each in batch])
            ).amax(dim=1)
        # Reaching the target ends the episode, and only then is the reward not negative.
        targets = rewards + _GAMMA * next_values * (rewards < 0)
        values = self._q_network(torch.stack([each.state for each in batch]))
        loss = ((values[torch.arange(_BATCH_SIZE), actions] - targets) ** 2).mean()
        self._optimiser.zero_grad()
        loss.backward()
        self._optimiser.step()
