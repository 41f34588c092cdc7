"""Trains the DQN that the default selector uses, with stable-baselines3.

That deep Q-network chooses how gateways are sampled for each round of federated learning.
Episodes are collected in batches by an executor, which can be a pool of processes or a Dask
cluster. After each batch, the DQN learns from its replay buffer in this process.
"""

from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from tqdm import tqdm

from sensegate_cloud.lab.simulation.selector_environment import FleetEnvironment
from sensegate_cloud.selection.sampling_rules import RULES
from sensegate_common.errors import UserError
from sensegate_models.network import Floats, Network

if TYPE_CHECKING:
    from stable_baselines3 import DQN

_EXPLORATION_RATES = (1.0, 1.0, 0.7, 0.5)  # epsilon, in each batch of episodes
_TARGET_UPDATES = 4  # of the target network, after each batch
_GRADIENT_STEPS = 150  # between two of those updates


class Transition(NamedTuple):
    """One step of an episode, for the replay buffer."""

    state: Floats
    action: int
    reward: float
    next_state: Floats


def collect_episode(
    policy: Network, exploration_rate: float, seed: tuple[int, int]
) -> list[Transition]:
    """Play one episode with an epsilon-greedy policy."""
    rng = np.random.default_rng(seed)
    environment, transitions, ended = FleetEnvironment(), [], False
    state, _ = environment.reset(seed=int(rng.integers(2**32)))
    while not ended:
        exploring = rng.random() < exploration_rate
        action = rng.integers(len(RULES)) if exploring else policy.logits(state).argmax()
        try:
            next_state, reward, _, ended, _ = environment.step(np.int64(action))
        except UserError:
            break  # a fleet too slow for its deadline
        transitions.append(Transition(state, int(action), reward, next_state))
        state = next_state
    return transitions


def train_selector(out: Path, episodes: int, seed: int, executor: Executor | None = None) -> None:
    """Train a Q-network, and write it to the .npz file `out`.

    The file holds plain arrays, because stable-baselines3's own format contains pickles.
    """
    # Imported here, so that the workers that play episodes need no torch.
    from stable_baselines3 import DQN
    from stable_baselines3.common.logger import Logger

    agent = DQN(
        "MlpPolicy",
        FleetEnvironment(),
        policy_kwargs={"net_arch": [32], "optimizer_kwargs": {"weight_decay": 3e-4}},
        learning_rate=2e-3,
        buffer_size=200_000,
        gamma=0.5,
        seed=seed,
        device="cpu",
    )
    agent.set_logger(Logger(None, []))
    assert agent.replay_buffer is not None
    batches = np.array_split(np.arange(episodes), len(_EXPLORATION_RATES))
    with ThreadPoolExecutor(1) as own, tqdm(desc="episodes", total=episodes, disable=None) as bar:
        for exploration_rate, numbers in zip(_EXPLORATION_RATES, batches, strict=True):
            seeds = [(seed, int(number)) for number in numbers]
            for transitions in (executor or own).map(
                partial(collect_episode, _q_network(agent), exploration_rate), seeds
            ):
                for state, action, reward, next_state in transitions:
                    agent.replay_buffer.add(
                        state, next_state, np.array([action]), np.array([reward]), np.zeros(1), [{}]
                    )
                bar.update()
            for _ in range(_TARGET_UPDATES):
                agent.train(_GRADIENT_STEPS, batch_size=512)
                agent.q_net_target.load_state_dict(agent.q_net.state_dict())
    policy, unfinished = _q_network(agent), out.with_suffix(".new.npz")
    np.savez(unfinished, **dict[str, Any](policy.arrays()))
    unfinished.replace(out)


def _q_network(agent: "DQN") -> Network:
    first, first_bias, second, second_bias = (
        tensor.detach().numpy().T.copy() for tensor in agent.q_net.parameters()
    )
    return Network(first, first_bias, second, second_bias)
