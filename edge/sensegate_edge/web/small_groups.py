"""Finds the places for which an output sends no figure, because they have fewer than k rooms.

It applies the release stage's own grouping to the streams' latest readings, so it tells what a
time bucket would do if each of those streams reported in it.
"""

import asyncio
from collections import defaultdict
from collections.abc import Iterable
from operator import itemgetter
from typing import NamedTuple

from sensegate_common.web.search import natural_key
from sensegate_edge.core.readings import Place
from sensegate_edge.pipeline.release.k_anonymity import count_rooms, group_rooms
from sensegate_edge.pipeline.release.stage import ReleaseStage
from sensegate_edge.web.streams import StreamRow

Member = tuple[Place, str]  # a place, and a device in it


class SmallGroup(NamedTuple):
    """A floor or building that has no figure of its own for some attributes.

    Attributes:
        rooms: How many of its rooms count towards k. It is 0 for devices that have no room.
        pooled_in: The wider place whose figure its readings join, or None if they are withheld.
    """

    place: Place
    rooms: int
    pooled_in: Place | None
    attributes: list[str]


async def small_groups(stage: ReleaseStage, rows: Iterable[StreamRow]) -> list[SmallGroup]:
    """Those of one output, the withheld ones first."""
    members: dict[str, list[Member]] = defaultdict(list)
    for row in rows:
        counts = row.state != "silent" and row.judgement.verdict != "untrusted"
        if counts and row.field in stage.grouped_fields(row.sample):
            members[row.field.attribute].append((row.sample.place, row.sample.device))
    settings = stage.terms.settings
    return await asyncio.to_thread(_under_k, members, settings.policy.spatial, settings.k)


def _under_k(members: dict[str, list[Member]], spatial: int, k: int) -> list[SmallGroup]:
    found: dict[tuple[Place, int, Place | None], list[str]] = defaultdict(list)
    for attribute, alike in sorted(members.items()):
        groups = group_rooms(alike, itemgetter(0, 1), spatial, k)
        joins = {member: place for place, within in groups for member in within}
        left_out: dict[tuple[Place, bool, Place | None], list[Place]] = defaultdict(list)
        for member in alike:
            own, joined = Place(*member[0][:spatial]), joins.get(member)
            if joined != own:
                left_out[own, bool(member[0].room), joined].append(member[0])
        for (own, _, joined), places in left_out.items():
            found[own, count_rooms(places), joined].append(attribute)
    small = (SmallGroup(*key, attributes) for key, attributes in found.items())
    return sorted(small, key=lambda one: (one.pooled_in is not None, natural_key(*one.place)))
