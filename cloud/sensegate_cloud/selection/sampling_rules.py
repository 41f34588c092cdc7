"""Rules for sampling the nodes (gateways) of a federated round, and statistics to choose one by.

The default selector is a deep Q-network (DQN). The rules are its actions, and the fleet's
statistics are its state. Neither grows with the fleet, so one trained network fits any fleet.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sensegate_cloud.selection.selector import RoundContext, Selection, Selector, select_top
from sensegate_models.federation.aggregation import MAX_ROWS_RATIO, cap_by_median, effective_rows
from sensegate_models.network import Floats


class SamplingRule(NamedTuple):
    """Draws nodes with a probability proportional to a product of powers of their traits.

    Attributes:
        data: The power of a node's row count, discounted for class imbalance.
        speed: The power of the inverse of its training time.
        reliability: The power of the fraction of its rounds in which it replied.
        idleness: The power of the number of rounds since it last trained.
        over_selection: How many nodes to ask for each update that is needed. Above 1, the round
            ends with the quickest replies, which saves time and costs bytes.
    """

    data: float
    speed: float
    reliability: float
    idleness: float
    over_selection: float

    def nodes_to_ask(self, context: RoundContext) -> int:
        """Those that the round needs, and the spares."""
        needed = context.per_round
        # In a small fleet, more spares would make each round a race that the same nodes win.
        max_spares = max(len(context.nodes) - needed, 0) // 2
        return needed + min(round(needed * (self.over_selection - 1)), max_spares)


# A trained DQN's outputs are in this order. A "racing" rule asks twice the nodes that it needs.
RULES = {
    "informative": SamplingRule(3, 0, 2, 0.5, 1),
    "broad": SamplingRule(2.5, 0, 2, 1, 1),
    "broad, racing": SamplingRule(2.5, 1, 3, 1, 2),
    "informative, racing": SamplingRule(8, 1, 2, 0, 2),
    "quick, racing": SamplingRule(8, 3, 3, 0, 2),
}
DEFAULT_RULE = "broad, racing"
# The statistics of `FleetFeatures.state`, in the order that a trained DQN takes them.
STATE_NAMES = (
    "progress",
    "is_first_round",
    "fraction_per_round",
    "fraction_tried",
    "miss_rate",
    "data_spread",
    "speed_spread",
    "median_loss",
)
STATE_SIZE = len(STATE_NAMES)
MAX_STATE_VALUE = 3.0
# A node whose update was an outlier has its log-weight cut by this much, for this many rounds.
_SUSPECT_PENALTY = 20
_SUSPECT_ROUNDS = 15


class FleetFeatures:
    """The traits of each node that can be asked in a round."""

    def __init__(self, context: RoundContext) -> None:
        self._context = context
        nodes = context.nodes
        data = cap_by_median(
            [effective_rows(node.rows, node.positives) for node in nodes], 3 * MAX_ROWS_RATIO
        )
        self._log_traits = np.column_stack(
            [
                np.log(data),
                -imputed_logs([node.seconds for node in nodes]),
                np.log([1 - node.missed_rounds / (node.times_selected + 2) for node in nodes]),
                np.log([1 + min(node.idle_rounds, 10) for node in nodes]),
            ]
        )

    def state(self) -> Floats:
        """The DQN's observation: `STATE_SIZE` statistics, each scaled to be about 1 at most."""
        nodes, count, round_number, _ = self._context
        asked = [node for node in nodes if node.times_selected]
        selections = sum(node.times_selected for node in asked)
        losses = [node.loss for node in asked if node.loss is not None]
        progress = min(round_number / 10, 2)
        is_first_round = round_number == 0
        fraction_per_round = min(count / len(nodes), 1)
        fraction_tried = len(asked) / len(nodes)
        miss_rate = 5 * sum(node.missed_rounds for node in asked) / max(selections, 1)
        data_spread = self._log_traits[:, 0].std() / 2
        speed_spread = 2 * imputed_logs([node.seconds for node in asked]).std() if asked else 0
        median_loss = np.median(losses or [0.7])
        state = [
            progress,
            is_first_round,
            fraction_per_round,
            fraction_tried,
            miss_rate,
            data_spread,
            speed_spread,
            median_loss,
        ]
        return np.clip(state, 0, MAX_STATE_VALUE).astype(np.float32)

    def choose(self, rule: SamplingRule, rng: np.random.Generator) -> Selection:
        """Draw nodes by a rule. The top log-weights plus Gumbel noise are a weighted sample."""
        nodes = self._context.nodes
        scores = self._log_traits @ rule[:4] + rng.gumbel(size=len(nodes))
        scores -= [
            _SUSPECT_PENALTY * (node.suspect and node.idle_rounds < _SUSPECT_ROUNDS)
            for node in nodes
        ]
        return select_top(self._context, scores, rule.nodes_to_ask(self._context))


class RuleSelector(Selector):
    """Uses the same sampling rule in every round."""

    def __init__(self, rule: str = DEFAULT_RULE) -> None:
        self.rule = RULES[rule]

    def select(self, context: RoundContext, rng: np.random.Generator) -> Selection:
        return FleetFeatures(context).choose(self.rule, rng)


def imputed_logs(values: Sequence[float | None]) -> NDArray[np.float64]:
    """The log of each value. A missing one gets the mean of the others' logs."""
    logs = np.log(np.maximum(np.array(values, float), 1e-3))
    unknown = np.isnan(logs)
    return np.where(unknown, 0 if unknown.all() else logs[~unknown].mean(), logs)
