"""What every node selector must do, and the training of the DQN."""

import re

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from sensegate_cloud.cli.train import SELECTOR_HELP
from sensegate_cloud.lab.simulation.selector_environment import FleetEnvironment
from sensegate_cloud.lab.simulation.selector_training import train_selector
from sensegate_cloud.selection.fairness import select_fairly
from sensegate_cloud.selection.paper_dqn import favor_reward
from sensegate_cloud.selection.registry import SELECTORS, create_selector
from sensegate_cloud.selection.sampling_rules import RULES, RuleSelector
from sensegate_cloud.selection.selector import NodeStats, RoundContext, RoundFeedback

WEIGHTS = np.zeros((2, 6), "f4")


def run_rounds(selector, size, rounds):
    """Later nodes are smaller and slower. Gives the nodes whose updates were used."""
    rng, used = np.random.default_rng(0), set()
    nodes = {str(n): NodeStats(str(n), 20 + 9000 // (n + 1), 10) for n in range(size)}
    for number in range(rounds):
        asked, quorum = select_fairly(
            selector, RoundContext([*nodes.values()], 5, number, WEIGHTS), rng
        )
        assert len(set(asked)) == len(asked) >= quorum >= min(5, size)
        heard = sorted(asked, key=int)[:quorum]
        for node in nodes.values():
            node.idle_rounds += 1
        for name in asked:
            if name in heard:
                nodes[name].record_reply(1 + int(name))
            else:
                nodes[name].record_no_reply(1 + int(heard[-1]), had_quorum=True)
        selector.learn(RoundFeedback({name: rng.normal(size=(2, 6)) for name in heard}, 0.9))
        used.update(heard)
    return used


@pytest.mark.parametrize("name", SELECTORS)
@pytest.mark.parametrize("size", [1, 3, 500])
def test_every_selector_fits_any_fleet(name, size):
    assert run_rounds(create_selector(name), size, 4)


@pytest.mark.parametrize("name", SELECTORS)
def test_a_seed_decides_the_selection(name):
    assert run_rounds(create_selector(name), 40, 4) == run_rounds(create_selector(name), 40, 4)


def test_the_help_names_every_selector():
    assert re.split(", | or ", SELECTOR_HELP.rstrip(".")) == list(SELECTORS)


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.slow] * (n == "paper-dqn")) for n in SELECTORS]
)
def test_no_node_is_starved(name):
    assert len(run_rounds(create_selector(name), 30, 70)) == 30


def test_the_papers_reward():
    assert favor_reward(0.97, 0.97) == 0
    assert favor_reward(0.47, 0.97) == pytest.approx(1 / 8 - 1)


def test_the_environment_is_a_gymnasium_one():
    check_env(FleetEnvironment(), skip_render_check=True)


@pytest.mark.slow
def test_a_retrained_selector_can_be_used(tmp_path):
    train_selector(tmp_path / "selector.npz", episodes=1, seed=0)
    assert run_rounds(create_selector("dqn", weights=tmp_path / "selector.npz"), 30, 2)


@pytest.mark.parametrize(("size", "asked"), [(40, 10), (9, 7), (5, 5)])
def test_random_spares_asks_as_many_as_any_rule_of_the_dqn(size, asked):
    context = RoundContext([NodeStats(str(n), 100, 50) for n in range(size)], 5, 0, WEIGHTS)
    rng = np.random.default_rng(0)
    chosen = create_selector("random-spares").select(context, rng)
    assert (len(chosen.nodes), chosen.quorum) == (asked, 5)
    assert asked == max(len(RuleSelector(rule).select(context, rng).nodes) for rule in RULES)
