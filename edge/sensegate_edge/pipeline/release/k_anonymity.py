"""Decides whether enough rooms share an aggregate to hide each of them (k-anonymity)."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from sensegate_edge.core.readings import Place

_Item = TypeVar("_Item")
_Room = tuple[str | None, str | None, str | None]  # building, floor and room


def count_rooms(places: Iterable[Place]) -> int:
    """The number of rooms that are certainly distinct."""
    return len(_distinct_rooms(places))


def has_k_rooms(members: Iterable[tuple[Place, str]], k: int) -> bool:
    """Whether k distinct rooms can each be given a device of their own.

    `members` are places, each with a device that was heard there. A tag that receivers in five
    rooms hear is still one sensor, so this finds a maximum matching of rooms to devices.
    """
    heard = set(members)
    rooms = _distinct_rooms(place for place, _ in heard)
    devices_in: dict[_Room, list[str]] = defaultdict(list)
    for place, device in heard:
        if place[:3] in rooms:
            devices_in[place[:3]].append(device)
    room_of: dict[str, _Room] = {}
    for room in devices_in:
        _augment(room, devices_in, room_of)
        if len(room_of) >= k:
            return True
    return False


def group_rooms(
    items: Iterable[_Item], member: Callable[[_Item], tuple[Place, str]], spatial: int, k: int
) -> Iterator[tuple[Place, list[_Item]]]:
    """The groups of at least k rooms, each with its place. An item in none of them is withheld.

    Floors under k are pooled within their building, and then buildings within the site. `member`
    gives an item's place and device, and `spatial` is the policy's level.
    """
    ungrouped = [item for item in items if member(item)[0].room]
    for depth in range(spatial, -1, -1):
        by_place: dict[Place, list[_Item]] = defaultdict(list)
        for item in ungrouped:
            by_place[Place(*member(item)[0][:depth])].append(item)
        ungrouped = []
        for place, within in by_place.items():
            # A group that lacks this level's name would look like the wider pool, so it joins that.
            if (depth == 0 or place[depth - 1]) and has_k_rooms(map(member, within), k):
                yield place, within
            else:
                ungrouped += within


def _distinct_rooms(places: Iterable[Place]) -> set[_Room]:
    """Room 12 with no floor given may be the room 12 on floor 1, so they count as one."""
    rooms = {place[:3] for place in places if place.room}
    less_specific = {
        partial
        for building, floor, room in rooms
        for partial in ((None, floor, room), (building, None, room), (None, None, room))
        if partial != (building, floor, room)
    }
    return rooms - less_specific


def _augment(start: _Room, devices_in: dict[_Room, list[str]], room_of: dict[str, _Room]) -> None:
    """Match one more room if an augmenting path exists, found by breadth-first search."""
    reached_from: dict[str, _Room] = {}
    gives_up: dict[_Room, str] = {}  # the device that a matched room on the path now has
    queue = deque([start])
    while queue:
        room = queue.popleft()
        for device in devices_in[room]:
            if device in reached_from:
                continue
            reached_from[device] = room
            if device in room_of:
                gives_up[room_of[device]] = device
                queue.append(room_of[device])
                continue
            moved: str | None = device
            while moved is not None:
                room_of[moved] = reached_from[moved]
                moved = gives_up.get(room_of[moved])
            return
