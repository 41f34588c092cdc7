import subprocess
import sys

import numpy as np
import pytest
from stable_baselines3.common.env_checker import check_env

from sensegate_cloud.selection.dqn import DqnSelector
from sensegate_cloud.selection.environment import FleetEnvironment
from sensegate_cloud.selection.learning import learn, mean_return, save_weights
from sensegate_cloud.selection.registry import SELECTORS, open_selector
from sensegate_cloud.selection.rules import RULES, STATE_SIZE
from sensegate_cloud.selection.selector import NodeRecord


@pytest.mark.parametrize("name", SELECTORS)
@pytest.mark.parametrize("size", [0, 1, 4, 1000])
def test_a_selector_picks_distinct_nodes_from_a_fleet_of_any_size(name, size):
    nodes = [NodeRecord(str(n), 100, n % 100) for n in range(size)]
    chosen = open_selector(name).select(nodes, 3, 0, np.random.default_rng(0))
    assert len(set(chosen) & {node.name for node in nodes}) == len(chosen) == min(size, 3)


def test_saved_tensors_act_as_the_stable_baselines_agent_does(tmp_path):
    check_env(FleetEnvironment())
    agent = learn(steps=300, seed=1)
    save_weights(agent, tmp_path / "weights.npz")
    selector = DqnSelector(tmp_path / "weights.npz")
    states = np.random.default_rng(0).normal(0, 2, (200, STATE_SIZE)).astype("f4")
    actions = agent.predict(states, deterministic=True)[0].tolist()
    assert len(set(actions)) > 1
    assert [selector.act(state) for state in states] == actions


def test_the_bundled_dqn_has_learned():
    fleets = range(500, 530)
    at_random = mean_return(lambda _: list(RULES).index("random"), fleets)
    assert mean_return(DqnSelector().act, fleets) > 1.2 * at_random


def test_selecting_needs_no_torch():
    program = (
        "import sys, sensegate_cloud.cli.models, sensegate_cloud.server.training as training;"
        "training.open_selector('dqn'); sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
