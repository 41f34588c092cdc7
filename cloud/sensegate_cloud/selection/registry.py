"""The selectors, by name."""

from collections.abc import Callable

from sensegate_cloud.selection.dqn import DqnSelector
from sensegate_cloud.selection.selector import Selector
from sensegate_cloud.selection.uniform import RandomSelector
from sensegate_models.errors import UserError

SELECTORS: dict[str, Callable[[], Selector]] = {"dqn": DqnSelector, "random": RandomSelector}


def open_selector(name: str) -> Selector:
    if name not in SELECTORS:
        raise UserError(f"There is no selector {name!r}. Use {' or '.join(SELECTORS)}.")
    return SELECTORS[name]()
