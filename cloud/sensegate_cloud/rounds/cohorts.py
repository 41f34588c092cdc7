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

_FORGOTTEN = "it was restored from a backup, and may have been in a cohort since"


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
    unplaced = {one.member.public_key: node for node, one in introductions.items()}

    def lost_members(own: Introduction) -> list[str]:
        """The members of a node's cohort that are not here, or would not train in it."""
        lost = []
        for member in own.cohort.members:
            mate = introductions.get(unplaced.get(member.public_key, ""))
            # One that crashed while a new cohort was being formed has not stored it yet.
            is_late = mate and own.bound_seconds and not mate.bound_seconds
            if not (mate and (is_late or _keys_of(mate) == _keys_of(own))):
                lost.append(member.name)
        return lost

    for own in introductions.values():
        if len(keys := _keys_of(own)) >= MIN_COHORT and not lost_members(own):
            grouping.cohorts.append(tuple(sorted(map(unplaced.pop, keys))))
    free = []
    for node in unplaced.values():
        lost, seconds = lost_members(introductions[node]), introductions[node].bound_seconds
        if away := list(filter(may_return, lost)):
            grouping.standby[node] = (
                f"its cohort needs {', '.join(away)}, which must be connected and in the run"
            )
        elif seconds:
            cause = f"its cohort has lost {', '.join(lost)}" if lost else _FORGOTTEN
            grouping.standby[node] = (
                f"{cause}. So that sums cannot be subtracted, it "
                f"joins no other for {math.ceil(seconds / 3600)} more hours"
            )
        else:
            free.append(node)
    if count := len(free) // MIN_COHORT:
        grouping.cohorts.extend(tuple(free[start::count]) for start in range(count))
    else:
        reason = (
            f"it hides data from the cloud, so it needs a cohort of {MIN_COHORT} gateways, and "
            f"only {len(free)} can form one. Add gateways, or set `masked = true` in the [[task]] "
            "of one that hides nothing, or set `epsilon` in its own"
        )
        grouping.standby.update(dict.fromkeys(free, reason))


def _keys_of(introduction: Introduction) -> set[bytes]:
    return {member.public_key for member in introduction.cohort.members}
