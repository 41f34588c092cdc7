"""The baselines for choosing the nodes of a federated round: random samples, and all."""

import numpy as np

from sensegate_cloud.selection.sampling_rules import RULES
from sensegate_cloud.selection.selector import RoundContext, Selection, Selector, select_top


class RandomSelector(Selector):
    """A uniform random sample of the nodes, as in FedAvg."""

    def select(self, context: RoundContext, rng: np.random.Generator) -> Selection:
        return select_top(context, rng.random(len(context.nodes)))


class RandomSparesSelector(Selector):
    """A uniform random sample of as many nodes as the DQN may ask. The quickest end the round."""

    def select(self, context: RoundContext, rng: np.random.Generator) -> Selection:
        most = max(rule.nodes_to_ask(context) for rule in RULES.values())
        return select_top(context, rng.random(len(context.nodes)), most)


class AllNodesSelector(Selector):
    """Every node, in every round."""

    def select(self, context: RoundContext, rng: np.random.Generator) -> Selection:
        return Selection([node.name for node in context.nodes], len(context.nodes))
