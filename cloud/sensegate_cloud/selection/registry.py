"""The table of node selectors, by the names that `--selector` takes.

A selector chooses which nodes (gateways) train in each round of federated learning.
"""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from sensegate_cloud.selection.dqn import BUNDLED_WEIGHTS, DqnSelector
from sensegate_cloud.selection.oort import OortSelector
from sensegate_cloud.selection.power_of_choice import PowerOfChoiceSelector
from sensegate_cloud.selection.sampling_rules import RuleSelector
from sensegate_cloud.selection.selector import Selector
from sensegate_cloud.selection.uniform import AllNodesSelector, RandomSelector, RandomSparesSelector
from sensegate_common.errors import UserError


class _Options(NamedTuple):
    target: float
    weights: Path


def _paper_dqn(options: _Options) -> Selector:
    # Imported only when it is chosen, because it needs torch.
    from sensegate_cloud.selection.paper_dqn import PaperDqnSelector

    return PaperDqnSelector(options.target)


SELECTORS: dict[str, Callable[[_Options], Selector]] = {
    "dqn": lambda options: DqnSelector(options.weights),
    "paper-dqn": _paper_dqn,
    "rule": lambda _: RuleSelector(),
    "random": lambda _: RandomSelector(),
    "random-spares": lambda _: RandomSparesSelector(),
    "all": lambda _: AllNodesSelector(),
    "power-of-choice": lambda _: PowerOfChoiceSelector(),
    "oort": lambda _: OortSelector(),
}


def create_selector(name: str, target: float = 0.97, weights: Path | None = None) -> Selector:
    """A new selector, for one run. Raises UserError if there is none of this name.

    Args:
        target: The accuracy that the reward of `paper-dqn` aims at.
        weights: A Q-network for `dqn` to use in place of the bundled one.
    """
    if name not in SELECTORS:
        raise UserError(f"There is no selector {name!r}. Use one of: {', '.join(SELECTORS)}.")
    return SELECTORS[name](_Options(target, weights or BUNDLED_WEIGHTS))
