"""Trains the selector's DQN. Only this module needs torch."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from stable_baselines3 import DQN

from sensegate_cloud.selection.environment import FleetEnvironment
from sensegate_models.network import Floats


def learn(steps: int, seed: int) -> DQN:
    agent = DQN(
        "MlpPolicy",
        FleetEnvironment(),
        policy_kwargs={"net_arch": [64]},
        learning_rate=lambda remaining: 1e-4 + 3e-3 * remaining,
        buffer_size=steps,
        batch_size=256,
        gamma=0.5,
        train_freq=8,
        target_update_interval=500,
        exploration_fraction=0.5,
        exploration_final_eps=0.3,
        seed=seed,
        device="cpu",
    )
    return agent.learn(steps)


def save_weights(agent: DQN, path: Path) -> None:
    """As plain tensors: stable-baselines3's own files hold pickles."""
    hidden, hidden_bias, output, output_bias = (
        tensor.detach().numpy() for tensor in agent.q_net.parameters()
    )
    np.savez(
        path,
        hidden_weights=hidden.T,
        hidden_bias=hidden_bias,
        output_weights=output.T,
        output_bias=output_bias,
    )


def mean_return(policy: Callable[[Floats], int], fleets: range) -> float:
    """A policy's mean reward for a whole run, over the fleets with these seeds."""
    environment, total = FleetEnvironment(), 0.0
    for seed in fleets:
        state, _ = environment.reset(seed=seed)
        done = False
        while not done:
            state, reward, done, _, _ = environment.step(np.int64(policy(state)))
            total += reward
    return total / len(fleets)
