"""Whatever the selector, no node is starved for ever."""

import numpy as np

from sensegate_cloud.selection.selector import Selection, Selector, Situation

_PATIENCE = 5  # times the rounds that it would take to ask every node in turn
_OVERDUE_SHARE = 5  # at most one in this many of a round's nodes


def select_fairly(selector: Selector, situation: Situation, rng: np.random.Generator) -> Selection:
    """A round with overdue nodes has no spares, so that it waits even for a slow one."""
    if not situation.nodes:
        return Selection([], 0)
    chosen = selector.select(situation, rng)
    limit = _PATIENCE * len(situation.nodes) / situation.wanted
    overdue = [node for node in situation.nodes if node.idle_rounds > limit]
    if not overdue:
        return chosen
    overdue.sort(key=lambda node: -node.idle_rounds)
    first = [node.name for node in overdue[: -(-chosen.enough // _OVERDUE_SHARE)]]
    return Selection(list(dict.fromkeys(first + chosen.nodes))[: chosen.enough], chosen.enough)
