"""Works out once for each topic what its messages may be, from the profiles and the catalogue."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from cachetools import FIFOCache

from sensegate_edge.pipeline.interpret.descriptions import FieldDescription
from sensegate_edge.pipeline.interpret.device_and_time import MAX_ID_LENGTH
from sensegate_edge.pipeline.interpret.overrides import FieldRule
from sensegate_edge.pipeline.interpret.sources.announcements import Entity
from sensegate_edge.pipeline.interpret.sources.catalogue import Catalogue, DefaultName
from sensegate_edge.pipeline.interpret.sources.field_descriptions import from_announcements
from sensegate_edge.pipeline.interpret.sources.patterns import fill
from sensegate_edge.pipeline.interpret.sources.profile_files import Kind, MessageRule, Profile
from sensegate_edge.pipeline.interpret.topic_names import is_quantity, topic_name
from sensegate_models.attributes.vocabulary import OTHER

MAX_LEARNED_BASES = 20_000
_MAX_BASE_LEVELS = 12
_DISCOVERY_PREFIX = "homeassistant/"


class Match(NamedTuple):
    """A rule whose topic matches, with the topic's named parts."""

    profile: Profile
    rule: MessageRule
    parts: dict[str, str]  # empty if the rule has no topic


class Check(NamedTuple):
    """A test for a message that is not readings. It is made before the payload is decoded."""

    kind: Kind
    match: Match | None = None  # None if it comes from a description
    # For availability:
    device: str = ""
    is_bridge: bool = False
    path: str = ""
    online: tuple[str, ...] = ()
    offline: tuple[str, ...] = ()
    has_readings: bool = False  # the same message also has readings

    @property
    def needs_payload(self) -> bool:
        """Whether it holds only for some of the topic's messages."""
        return bool(self.match and self.match.rule.payload)


@dataclass(frozen=True, slots=True, eq=False)
class Route:
    """What is known of a topic."""

    checks: tuple[Check, ...]
    readers: tuple[Match, ...]  # the first whose `has` holds gives the profile of a message
    described: dict[str, FieldDescription]  # by path
    device: str | None  # if the topic decides it
    needs_payload: bool  # to decide the device

    def reader(self, paths: Collection[str]) -> Match | None:
        """The rule for a message with these paths."""
        fitting = (one for one in self.readers if all(path in paths for path in one.rule.has))
        return next(fitting, None)


class Router:
    """Makes routes, and keeps what they are made from.

    Args:
        rules: The operator's own. A topic that one names in full is always read.
    """

    def __init__(self, profiles: Sequence[Profile], rules: Sequence[FieldRule]) -> None:
        self.catalogue = Catalogue(self._default_name)
        self._profiles = sorted(profiles, key=lambda profile: profile.fallback)
        self._mapped_topics = {
            rule.topic for rule in rules if rule.attribute != OTHER and not rule.drop
        }
        self._has_device_rules = any(rule.attribute == "device_id" for rule in rules)
        self._bases: FIFOCache[str, str] = FIFOCache(MAX_LEARNED_BASES)  # each with its profile
        any_topic = (Match(p, r, {}) for p in self._profiles for r in p.message if not r.topic)
        self.unknown = Route((), tuple(any_topic), {}, None, False)

    def route(self, topic: str) -> Route:
        """Topics of which nothing is known share the route `unknown`."""
        matches = list(self._matches(topic))
        described = from_announcements(self.catalogue, topic)
        checks = () if topic in self._mapped_topics else tuple(self._checks(topic, matches))
        readers = [match for match in matches if match.rule.kind == "readings"]
        device = self.catalogue.device(topic)
        if not (checks or readers or described or device):
            return self.unknown
        needs_payload = any(match.rule.device for match in readers) or bool(readers and device)
        if readers and not readers[0].rule.has and "{/" not in (readers[0].rule.device or ""):
            device, needs_payload = self.device(readers[0]) or None, False
        needs_payload |= bool(device and self._has_device_rules)
        return Route(checks, (*readers, *self.unknown.readers), described, device, needs_payload)

    def device(self, match: Match) -> str:
        """The device that a rule names by the topic alone, or "" if it names none."""
        name = fill(match.rule.device or "", match.parts)[:MAX_ID_LENGTH]
        listed = self.catalogue.listed(name)
        return listed.name if listed else name

    def learn_base(self, match: Match) -> bool:
        """Note that a profile's ecosystem uses the match's base. Returns True if it is new."""
        base = match.parts.get("base")
        if not base or self._is_base(match.profile, base) or base in self._bases:
            return False
        self._bases[base] = match.profile.name
        return True

    def erase(self, matches: Callable[[str, str], bool]) -> None:
        self.catalogue.erase(matches)
        for base in [base for base in self._bases if matches(base, base)]:
            del self._bases[base]

    def state(self) -> dict[str, Any]:
        """What a snapshot must hold."""
        return self.catalogue.state() | {"bases": dict(self._bases)}

    def restore(self, state: dict[str, Any]) -> None:
        self._bases.update(state["bases"])
        self.catalogue.restore(state)

    def _matches(self, topic: str) -> Iterator[Match]:
        """The rules whose topic matches, up to the first that applies to every payload."""
        levels = topic.split("/")
        ends = range(min(len(levels), _MAX_BASE_LEVELS), 0, -1)
        prefixes = ["/".join(levels[:end]) for end in ends]
        for profile in self._profiles:
            uses_base = profile.uses_base
            bases = [base for base in prefixes if uses_base and self._is_base(profile, base)]
            for rule in profile.message:
                if (parts := _match(rule, topic, bases)) is not None:
                    yield Match(profile, rule, parts | {"topic": topic})
                    if not (rule.has or rule.payload or rule.kind == "availability"):
                        return

    def _is_base(self, profile: Profile, base: str) -> bool:
        if any(pattern.match(base) is not None for pattern in profile.base_patterns):
            return True
        listed = self.catalogue.listed(base)
        return profile.name == (listed.profile if listed else self._bases.get(base))

    def _checks(self, topic: str, matches: list[Match]) -> Iterator[Check]:
        others = [match for match in matches if match.rule.kind != "readings"]
        yield from (self._check(match) for match in others if not match.profile.fallback)
        paths = {entity.path for _, entity in self.catalogue.entities(topic)}
        if found := self.catalogue.availability(topic):
            (_, path, online, offline), names = found
            # A topic that several devices depend on is their bridge's.
            is_bridge = len(names) != 1
            device = topic.rpartition("/")[0] or topic if is_bridge else min(names)
            has_readings = bool(paths - {path})
            yield Check(
                "availability", None, device, is_bridge, path, (online,), (offline,), has_readings
            )
        elif not paths and self.catalogue.is_command(topic):
            yield Check("command")
        elif not paths:
            yield from (self._check(match) for match in others if match.profile.fallback)

    def _check(self, match: Match) -> Check:
        rule = match.rule
        online, offline = (tuple(map(str.lower, words)) for words in (rule.online, rule.offline))
        return Check(
            rule.kind, match, self.device(match), rule.is_bridge, rule.path, online, offline
        )

    def _default_name(self, entity: Entity) -> DefaultName:
        """The name that an entity's device has without any description."""
        topic = entity.topic
        for match in self._matches(topic):
            names_by_topic = match.rule.device and "{/" not in match.rule.device
            fits = entity.path == "" or "" not in match.rule.has
            if match.rule.kind == "readings" and names_by_topic and fits:
                return DefaultName(True, self.device(match))
        if entity.path != "":
            return DefaultName(False, topic)
        name, last_level, _ = topic_name(topic)
        # In sensors/kitchen/state, the level that was taken for the value's name is the device.
        is_vague = ("/" not in name and not is_quantity(last_level)) or (
            name.startswith(_DISCOVERY_PREFIX) and name.count("/") < 2
        )
        return DefaultName(False, "" if is_vague else name)


def _match(rule: MessageRule, topic: str, bases: list[str]) -> dict[str, str] | None:
    for whole, rest in rule.patterns:
        for base in bases if rest else ():
            if rest and (parts := rest.match(topic[len(base) :])) is not None:
                return parts | {"base": base}
        if (rule.identifies or not rest) and (parts := whole.match(topic)) is not None:
            return parts
    return None
