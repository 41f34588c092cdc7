"""Keeps what sources have announced, finds it by topic, and names the devices that it describes.

Places, rules and history go by a device's name, so a name changes only where it is wrong. A device
keeps the name that its topics give it, unless they give it several, or give another device the
same. Once readings have gone out under a name, it stays.
"""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import orjson

from sensegate_edge.pipeline.interpret.sources.announcements import (
    Announcement,
    Availability,
    Entity,
    from_row,
)

log = logging.getLogger(__name__)

MAX_ENTITIES_PER_DEVICE = 2000
MAX_CATALOGUE_BYTES = 8 * 1024 * 1024  # as JSON; about 25,000 of Home Assistant's entities


class DefaultName(NamedTuple):
    """The device's name that an entity's topic leads to by itself."""

    is_from_profile: bool
    name: str  # "" if it leads to none


class Catalogue:
    """The announcements, by the topic on which they came."""

    def __init__(self, default_name: Callable[[Entity], DefaultName]) -> None:
        self._default_name = default_name
        self._announced: dict[str, tuple[Announcement, ...]] = {}
        self._size_bytes = 0
        self._by_topic: dict[str, dict[Announcement, int]] = defaultdict(dict)  # with their counts
        self._by_identifier: dict[str, dict[Announcement, int]] = defaultdict(dict)
        # By identifier: the name in use, and the topic that gave it, if one did.
        self._in_use: dict[str, tuple[str, str]] = {}
        self._candidates: dict[str, tuple[set[DefaultName], str]] = {}  # a cache, by identifier
        self._names: dict[str, tuple[str, bool]] | None = None

    def put(self, source: str, announcements: Sequence[Announcement]) -> bool:
        """Replace what came on a topic. Returns whether that changes anything.

        Raises ValueError if the catalogue is full, or a device has too many entities.
        """
        old = self._announced.get(source, ())
        new = _with_earlier_names(announcements, old)
        if new == old:
            return False
        size_bytes = self._size_bytes + _size(source, new) - _size(source, old)
        if size_bytes > MAX_CATALOGUE_BYTES:
            raise ValueError(
                f"the descriptions of devices are over the limit of {MAX_CATALOGUE_BYTES >> 20} MiB"
            )
        self._check_entities(new, old)
        self._size_bytes, self._names = size_bytes, None
        for announcement in new:
            self._index(announcement, 1)
        for announcement in old:
            self._index(announcement, -1)
        self._announced[source] = new
        if not new:
            del self._announced[source]
        return True

    def entities(self, topic: str) -> list[tuple[Announcement, Entity]]:
        """The fields of a topic's messages, in an order that does not depend on their arrival."""
        found = [(a, e) for a in self._about(topic) for e in a.entities if e.topic == topic]
        return sorted(found, key=lambda pair: (pair[0].origin, not pair[1].unit, repr(pair[1])))

    def siblings(self, announcement: Announcement) -> list[Entity]:
        """All the entities of an announcement's device."""
        others = self._by_identifier.get(announcement.identifier) or [announcement]
        return [entity for one in others for entity in one.entities]

    def topics(self) -> Iterator[str]:
        """The topics of readings and of availability."""
        for announcements in self._announced.values():
            for one in announcements:
                yield from (part.topic for part in one.entities + one.availability)

    def is_command(self, topic: str) -> bool:
        return any(topic in one.commands for one in self._about(topic))

    def listed(self, base: str) -> Announcement | None:
        """The device that a bridge has listed as publishing under this topic."""
        return next((one for one in self._about(base) if one.base == base), None)

    def availability(self, topic: str) -> tuple[Availability, set[str]] | None:
        """How a topic says that devices are online, and the names of those devices."""
        found = [
            (a, one) for a in self._about(topic) for one in a.availability if one.topic == topic
        ]
        names = {self.name(announcement) for announcement, _ in found}
        return (min(one for _, one in found), names - {""}) if found else None

    def device(self, topic: str) -> str | None:
        """The device of a topic's messages, or None if they name it well enough themselves."""
        identifier = self._only_identifier(topic)
        if not identifier:
            return None
        if identifier in self._in_use:
            name, given_by = self._in_use[identifier]
            return None if topic == given_by else name
        name, is_default = self._proposed_names()[identifier]
        return None if is_default else name

    def name(self, announcement: Announcement) -> str:
        """The name under which an announced device's readings go."""
        if announcement.base:
            return announcement.name
        if not announcement.identifier:
            return next((self._default_name(one).name for one in announcement.entities), "")
        in_use = self._in_use.get(announcement.identifier)
        return (in_use or self._proposed_names()[announcement.identifier])[0]

    def note_name(self, topic: str, name: str) -> bool:
        """Record the name under which a topic's readings have gone out. Returns True if new."""
        identifier = self._only_identifier(topic)
        if not identifier or identifier in self._in_use:
            return False
        self._in_use[identifier] = name, topic if self.device(topic) is None else ""
        return True

    def erase(self, matches: Callable[[str, str], bool]) -> None:
        """Drop the devices that `matches` selects by a name and a topic."""

        def is_erased(one: Announcement) -> bool:
            name, topics = self.name(one), [entity.topic for entity in one.entities] or [one.base]
            return any(matches(name, topic) or matches(topic, topic) for topic in topics)

        kept = {key: [a for a in some if not is_erased(a)] for key, some in self._announced.items()}
        for source, announcements in kept.items():
            self.put(source, announcements)

    def state(self) -> dict[str, Any]:
        """What a snapshot must hold."""
        return {"announced": self._announced, "names": self._in_use}

    def restore(self, state: dict[str, Any]) -> None:
        for source, rows in state["announced"].items():
            self.put(source, [from_row(row) for row in rows])
        self._in_use = {key: (name, topic) for key, (name, topic) in state["names"].items()}

    def _check_entities(self, new: Sequence[Announcement], old: Sequence[Announcement]) -> None:
        added: Counter[str] = Counter()
        for sign, announcements in ((1, new), (-1, old)):
            for one in announcements:
                added[one.identifier] += sign * len(one.entities)
        for identifier, count in added.items():
            known = self._by_identifier.get(identifier, ())
            if count + sum(len(one.entities) for one in known) > MAX_ENTITIES_PER_DEVICE:
                raise ValueError(
                    f"a device is over the limit of {MAX_ENTITIES_PER_DEVICE:,} entities"
                )

    def _about(self, topic: str) -> Iterator[Announcement]:
        return iter(self._by_topic.get(topic, ()))

    def _only_identifier(self, topic: str) -> str:
        """The device that publishes on a topic, or "" if there is not exactly one."""
        found = {one.identifier for one, _ in self.entities(topic) if not one.base}
        return found.pop() if len(found) == 1 else ""

    def _proposed_names(self) -> dict[str, tuple[str, bool]]:
        """For each identifier, a name, and whether it is the one that its topics give."""
        if self._names is not None:
            return self._names
        users = defaultdict(set)
        for identifier in self._by_identifier:
            defaults, own_name = self._candidate_names(identifier)
            in_use = self._in_use.get(identifier, ())[:1]
            for name in (*(one.name for one in defaults), own_name, *in_use):
                users[name].add(identifier)
        self._names = {}
        for identifier in self._by_identifier:
            defaults, name = self._candidate_names(identifier)
            is_from_profile, default = max(defaults, default=(False, ""))
            if is_from_profile or (default and len(defaults) == len(users[default]) == 1):
                self._names[identifier] = default, not is_from_profile
            else:
                unique = name if len(users[name]) == 1 else f"{name} {identifier}"
                self._names[identifier] = unique, False
        return self._names

    def _candidate_names(self, identifier: str) -> tuple[set[DefaultName], str]:
        """The names that a device's topics give it, and the one that it has announced."""
        if identifier not in self._candidates:
            announcements = self._by_identifier[identifier]
            defaults = {self._default_name(one) for each in announcements for one in each.entities}
            own_name = max(one.name for one in announcements) or identifier
            self._candidates[identifier] = defaults, own_name
        return self._candidates[identifier]

    def _index(self, announcement: Announcement, change: int) -> None:
        topics = {one.topic for one in announcement.entities + announcement.availability}
        for topic in filter(None, topics.union(announcement.commands, [announcement.base])):
            _change_count(self._by_topic, topic, announcement, change)
        if announcement.base:  # the names that its profile gives may have changed
            self._candidates.clear()
        elif announcement.identifier:
            self._candidates.pop(announcement.identifier, None)
            _change_count(self._by_identifier, announcement.identifier, announcement, change)
            if announcement.identifier not in self._by_identifier:
                self._in_use.pop(announcement.identifier, None)


def _change_count(
    index: dict[str, dict[Announcement, int]], key: str, announcement: Announcement, change: int
) -> None:
    counts = index[key]
    counts[announcement] = counts.get(announcement, 0) + change
    if not counts[announcement]:
        del counts[announcement]
    if not counts:
        del index[key]


def _with_earlier_names(
    new: Sequence[Announcement], old: Sequence[Announcement]
) -> tuple[Announcement, ...]:
    """A device that its bridge has renamed keeps its name.

    It does not if that was only its address, or if another device now has that name.
    """
    earlier = {one.identifier: one for one in old if one.base}
    taken = {one.base for one in new}
    named = []
    for one in new:
        before = earlier.get(one.identifier)
        if before and before.name not in taken and not before.name.endswith(one.identifier):
            if before.base != one.base:
                log.info("%r now publishes on %r, and keeps its name.", before.name, one.base)
            one = one._replace(name=before.name)
        named.append(one)
    return tuple(named)


def _size(source: str, announcements: tuple[Announcement, ...]) -> int:
    return len(source) + len(orjson.dumps(announcements, default=list)) if announcements else 0
