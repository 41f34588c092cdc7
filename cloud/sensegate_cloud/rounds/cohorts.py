"""Groups the nodes (gateways) that mask their updates into cohorts of three to five.

Each gateway stores its own cohort, and names it in its introduction. So the cloud keeps no record
of cohorts, and one that is restored from a backup finds the same ones.
"""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

from sensegate_models.federation.cohort_sums import MIN_COHORT
from sensegate_proto.v1.training_pb2 import Introduction

Cohort = tuple[str, ...]  # its members' names, in order. A node that does not mask is one alone.


class Grouping(NamedTuple):
    """The cohorts that can train now, and why each other node cannot."""

    cohorts: list[Cohort]
    standby: dict[str, str]


def form_cohorts(
    introductions: Mapping[str, Introduction], may_return: Callable[[str], bool]
) -> Grouping:
    """Keep each cohort that is whole, and make new ones of the nodes that are free to change.

    :param introductions: Those of the connected nodes that mask, and are not training yet.
    :param may_return: Whether to wait for an absent member, because it was connected lately.
    """
    grouping = Grouping([], {})
    for has_table in (False, True):  # the members of a cohort need rows of the same kind
        alike = {node: one for node, one in introductions.items() if one.has_table == has_table}
        _add_cohorts(grouping, alike, may_return)
    return grouping


def _add_cohorts(
    grouping: Grouping, introductions: Mapping[str, Introduction], may_return: Callable[[str], bool]
) -> None:
    name_of = {one.member.public_key: node for node, one in introductions.items()}
    keys_of = {
        node: {member.public_key for member in one.cohort.members}
        for node, one in introductions.items()
    }
    placed, free = set[str](), []

    def would_join(key: bytes, keys: set[bytes]) -> bool:
        # A member that crashed while the cohort was being formed has not stored it.
        node = name_of.get(key)
        return node is not None and node not in placed and keys_of[node] in (keys, set())

    for _, keys in sorted(keys_of.items()):
        if len(keys) >= MIN_COHORT and all(would_join(key, keys) for key in keys):
            grouping.cohorts.append(tuple(sorted(name_of[key] for key in keys)))
            placed.update(grouping.cohorts[-1])
    for node in sorted(introductions.keys() - placed):
        own = introductions[node]
        lost = [
            one.name for one in own.cohort.members if not would_join(one.public_key, keys_of[node])
        ]
        if away := [name for name in lost if may_return(name)]:
            grouping.standby[node] = (
                f"its cohort needs {', '.join(away)}, which must be connected and in the run"
            )
        elif own.bound_seconds:
            grouping.standby[node] = (
                f"its cohort has lost {', '.join(lost)}. So that sums cannot be subtracted, it "
                f"joins no other for {math.ceil(own.bound_seconds / 3600)} more hours"
            )
        else:
            free.append(node)
    if count := len(free) // MIN_COHORT:
        # Taking every count-th node parts the former members of one cohort, where it can.
        grouping.cohorts.extend(tuple(free[start::count]) for start in range(count))
    else:
        reason = (
            f"it hides data from the cloud, so it needs a cohort of {MIN_COHORT} gateways, and "
            f"only {len(free)} can form one. Add gateways, or set `masked = true` in the [[task]] "
            "of one that hides nothing, or set `epsilon` in its own"
        )
        grouping.standby.update(dict.fromkeys(free, reason))
