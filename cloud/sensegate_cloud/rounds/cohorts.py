"""Groups the nodes (gateways) that mask their updates into cohorts of three to five.

Each gateway stores its own cohort, and names it in its introduction. So the cloud keeps no record
of cohorts, and one that is restored from a backup finds the same ones.
"""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

from sensegate_models.federation.cohort_changes import newcomers_needed, refusal
from sensegate_models.federation.cohort_sums import MAX_COHORT, MIN_COHORT
from sensegate_proto.v1.training_pb2 import Introduction

Cohort = tuple[str, ...]  # its members' names, in order. A node that does not mask has its own.

_FORGOTTEN = "it was restored from a backup, and may have been in a cohort since"


class Grouping(NamedTuple):
    """The cohorts that can train now, and why each other node cannot."""

    cohorts: list[Cohort]
    standby: dict[str, str]


def form_cohorts(
    introductions: Mapping[str, Introduction], may_return: Callable[[str], bool]
) -> Grouping:
    """Keep each cohort that is whole, and place the nodes that have never been in one.

    Args:
        introductions: Those of the connected nodes that mask, and are not training yet.
        may_return: Whether to wait for an absent member, because it was connected lately.
    """
    grouping, name_of = Grouping([], {}), dict[bytes, str]()
    for node, one in sorted(introductions.items()):
        if (first := name_of.setdefault(one.member.public_key, node)) != node:
            grouping.standby[node] = (
                f"its state folder is a copy of that of {first}, so they have the same key. "
                "Enrol it again with a new state folder"
            )
    for has_table in (False, True):  # the members of a cohort need rows of the same kind
        alike = {
            node: introductions[node]
            for node in name_of.values()
            if introductions[node].has_table == has_table
        }
        _add_cohorts(grouping, alike, may_return)
    return grouping


def _add_cohorts(
    grouping: Grouping, introductions: Mapping[str, Introduction], may_return: Callable[[str], bool]
) -> None:
    unplaced = dict(introductions)
    cohorts = _take_whole_cohorts(unplaced)
    newcomers: list[str] = []
    remnants: dict[frozenset[bytes], list[str]] = {}  # what is left of each other cohort
    for node, one in unplaced.items():
        if keys := _keys_of(one):
            remnants.setdefault(keys, []).append(node)
        elif one.bound_seconds:
            grouping.standby[node] = f"{_FORGOTTEN}. {_waiting(one.bound_seconds)}"
        else:
            newcomers.append(node)
    for nodes in sorted(remnants.values(), key=len, reverse=True):
        here = {unplaced[node].member.public_key for node in nodes}
        lost = [one.name for one in unplaced[nodes[0]].cohort.members if one.public_key not in here]
        needed, cause = newcomers_needed(len(lost)), f"its cohort has lost {', '.join(lost)}"
        if away := list(filter(may_return, lost)):
            why = f"its cohort needs {', '.join(away)}, which must be connected and in the run"
        elif seconds := max(unplaced[node].bound_seconds for node in nodes):
            why = f"{cause}. {_waiting(seconds)}"
        elif len(newcomers) < needed:
            why = (
                f"{cause}. So that sums cannot be subtracted, it goes on only with "
                f"{'a gateway that has' if needed == 1 else 'two gateways that have'} never been "
                "in a cohort. Add gateways, or set `epsilon`"
            )
        else:
            cohorts.append(nodes + newcomers[:needed])
            del newcomers[:needed]
            continue
        grouping.standby.update(dict.fromkeys(nodes, why))
    pair = newcomers_needed(0)
    with_room = next((one for one in cohorts if len(one) + pair <= MAX_COHORT), None)
    if count := len(newcomers) // MIN_COHORT:
        cohorts += [newcomers[start::count] for start in range(count)]
    elif with_room and len(newcomers) == pair:
        with_room += newcomers
    else:
        cause = (
            "it can join a cohort only together with one more gateway, since its own sums could "
            "otherwise be worked out by subtraction"
            if with_room
            else f"it needs a cohort of {MIN_COHORT} gateways, and only {len(newcomers)} can form "
            "one"
        )
        why = (
            f"it hides data from the cloud, so {cause}. Add gateways, or set `masked = true` in "
            "the [[task]] of one that hides nothing, or set `epsilon` in its own"
        )
        grouping.standby.update(dict.fromkeys(newcomers, why))
    grouping.cohorts.extend(tuple(sorted(nodes)) for nodes in cohorts)


def _take_whole_cohorts(unplaced: dict[str, Introduction]) -> list[list[str]]:
    """Remove the members of each stored cohort that are all here, and would all train in it.

    A member that crashed while its cohort was changing still has the one before. So the largest
    and most recently used cohorts come first.
    """
    name_of = {one.member.public_key: node for node, one in unplaced.items()}
    cohorts = []
    for own in sorted(unplaced.values(), key=lambda one: (-len(_keys_of(one)), -one.bound_seconds)):
        nodes = [name_of.get(key, "") for key in _keys_of(own)]
        if len(nodes) >= MIN_COHORT and all(
            (mate := unplaced.get(node))
            and not refusal(_keys_of(mate), _keys_of(own), mate.bound_seconds > 0)
            for node in nodes
        ):
            cohorts.append(nodes)
            for node in nodes:
                del unplaced[node]
    return cohorts


def _waiting(seconds: int) -> str:
    hours = math.ceil(seconds / 3600)
    return f"So that sums cannot be subtracted, it joins no other cohort for {hours} more hours"


def _keys_of(introduction: Introduction) -> frozenset[bytes]:
    return frozenset(member.public_key for member in introduction.cohort.members)
