"""Tells the interpreter what each message is, and learns from those that describe their source.

Most messages cost one lookup of their topic. Everything else is decided once for a topic or a plan.
"""

import logging
import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple

import orjson
from cachetools import FIFOCache

from sensegate_edge.core.readings import BadMessageError, Message, Value
from sensegate_edge.pipeline.interpret.descriptions import DescribedRecord, FieldDescription
from sensegate_edge.pipeline.interpret.device_and_time import MAX_ID_LENGTH
from sensegate_edge.pipeline.interpret.limits import MAX_TOPIC_LENGTH
from sensegate_edge.pipeline.interpret.overrides import FieldRule
from sensegate_edge.pipeline.interpret.schema import RecordSchema
from sensegate_edge.pipeline.interpret.sources import home_assistant, homie, zigbee2mqtt
from sensegate_edge.pipeline.interpret.sources.availability import Notice, Presence, read_state
from sensegate_edge.pipeline.interpret.sources.field_descriptions import (
    ValueSlot,
    can_have_kind,
    combine,
    from_profile,
)
from sensegate_edge.pipeline.interpret.sources.patterns import fill, placeholders
from sensegate_edge.pipeline.interpret.sources.profile_files import Kind, Profile, built_in_profiles
from sensegate_edge.pipeline.interpret.sources.routes import Check, Match, Route, Router

log = logging.getLogger(__name__)

MAX_DESCRIPTION_BYTES = 16 * 1024 * 1024  # a list of some hundred Zigbee devices has several MiB
_MAX_ROUTES = 30_000
_MAX_NAMER_BYTES = 4 * 1024 * 1024
_HOMIE_ENDINGS = ("/$description", "/$homie", "/$name", "/$settable", "/$unit")
_has_description_key = re.compile(rb'(?:_topic|stat_t|cmd_t|cmps|ieee_address)"\s*:').search
_PARSERS = {
    "home-assistant": home_assistant.parse,
    "homie": homie.parse,
    "zigbee2mqtt": zigbee2mqtt.parse,
}


def may_describe(topic: str, payload: bytes) -> bool:
    """Whether a message has the form of a description, or of the withdrawal of one."""
    if topic.endswith(("/config", "/bridge/devices")):
        return not payload or bool(_has_description_key(payload))
    return topic.endswith(_HOMIE_ENDINGS)


class _Namer(NamedTuple):
    """How the messages of one topic and structure name their device."""

    device: str | None  # the name, or a template if there are `indexes`
    parts: dict[str, str]  # of the topic
    indexes: tuple[tuple[str, int], ...]  # the values that the template needs, by path
    size_bytes: int


class Sources:
    """The profiles, and the descriptions that the site's sources have published.

    Args:
        profiles: In order of precedence. None stands for the built-in ones.
        rules: The operator's own, which rank above any profile or description.
        replan: Is given a test for the topics whose fields must be described again.

    Attributes:
        on_skipped: Is told the kind of each message that has no readings.
        on_notice: Is told when a device goes online or offline.
        records: Those of the current message, which the interpreter sets.
        unsaved: Whether something has been learned since the last `snapshot`.
    """

    def __init__(
        self,
        profiles: Sequence[Profile] | None,
        rules: Sequence[FieldRule],
        replan: Callable[[Callable[[str], bool]], None],
    ) -> None:
        self.on_skipped: Callable[[Kind], None] = lambda kind: None
        self.on_notice: Callable[[Notice], None] = lambda notice: None
        self._replan = replan
        self.records: tuple[RecordSchema, ...] = ()
        self.unsaved = False
        self._router = Router(built_in_profiles() if profiles is None else profiles, rules)
        self._catalogue = self._router.catalogue
        self._presence = Presence()
        self._device_rules = [rule for rule in rules if rule.attribute == "device_id"]
        self._routes: dict[str, Route] = {}  # emptied whenever something is learned
        self._planned: dict[str, Route] = {}  # the routes that plans may have been made from
        self._has_overflowed = False  # there are plans for topics that are not in `_planned`
        self._namers: FIFOCache[Hashable, _Namer] = FIFOCache(
            _MAX_NAMER_BYTES, lambda one: min(one.size_bytes, _MAX_NAMER_BYTES)
        )
        self._last_read: tuple[Route | None, object, Match | None] = None, None, None
        self._paths: tuple[tuple[RecordSchema, ...], dict[str, ValueSlot]] = (), {}

    def route(self, message: Message) -> Route | None:
        """None if the message has no readings. Raises BadMessageError for a bad description."""
        route = self._routes.get(message.topic) or self._route(message.topic)
        for check in route.checks:
            if self._handle_if_matching(check, message):
                self.on_skipped(check.kind)
                return None
        return route

    def device(self, route: Route, topic: str, values: list[Value]) -> str | None:
        """The device of the current message, on a route that `needs_payload`."""
        try:
            device, parts, indexes, _ = self._namers[route, self.records]
        except KeyError:
            namer = self._namers[route, self.records] = self._namer(route, topic)
            device, parts, indexes, _ = namer
        if device and indexes:
            return fill(device, parts | {path: values[at] for path, at in indexes})[:MAX_ID_LENGTH]
        return device

    def describe(self, record: DescribedRecord) -> Sequence[FieldDescription | None] | None:
        """The `Describer` of the current message."""
        route = self._route(record.topic)
        paths = self._current_paths()
        if self._last_read[0] is not route or self._last_read[1] is not paths:
            self._last_read = route, paths, route.reader(paths)  # for the message's other records
        match = self._last_read[2]
        if match:
            self._note_match(match, record.device)
        if not (match and match.parts) and self._catalogue.note_name(record.topic, record.device):
            self._note_change()
        if not (match or route.described):
            return None
        announced = [
            one if one and can_have_kind(one.attribute, paths[path].kind) else None
            for path, one in zip(record.paths, map(route.described.get, record.paths), strict=True)
        ]
        if not match:
            return announced
        profiled = from_profile(match.profile, match.parts, record, paths)
        return list(map(combine, announced, profiled))

    def is_former_name(self, device: str, topic: str, is_known: Callable[[str], bool]) -> bool:
        """Whether a topic that gave this device now gives another known one, or no readings."""
        route = self._route(topic)
        if any(one.kind != "availability" and not one.needs_payload for one in route.checks):
            return True
        names = {route.device, *(self._router.device(one) for one in route.readers)}
        return device not in names and any(map(is_known, filter(None, names)))

    def announced_topics(self) -> Iterator[str]:
        """The topics of readings and availability that descriptions have named."""
        return self._catalogue.topics()

    def erase(self, matches: Callable[[str, str], bool]) -> None:
        """Drop what is known of the devices that `matches` selects by a name and a topic."""
        self._router.erase(matches)
        self._presence.erase(matches)
        self._namers.clear()
        self._note_change()

    def needs_saving(self, is_checkpoint: bool) -> bool:
        """A broker sends a retained description only once, so it must be saved with that commit.

        Which devices are offline may change often, so that waits for a checkpoint.
        """
        return self.unsaved or (is_checkpoint and self._presence.unsaved)

    def snapshot(self) -> bytes:
        """All that has been learned."""
        self.unsaved = self._presence.unsaved = False
        return orjson.dumps(self._router.state() | self._presence.state(), default=list)

    def restore(self, snapshot: bytes) -> None:
        """Take what was learned from a `snapshot`."""
        try:
            state = orjson.loads(snapshot)
            self._router.restore(state)
            self._presence.restore(state)
        except (ValueError, KeyError, TypeError) as error:
            log.error("The stored descriptions of devices are unusable: %r", error)
        self._routes.clear()

    def _route(self, topic: str) -> Route:
        if route := self._routes.get(topic):
            return route
        if len(topic) > MAX_TOPIC_LENGTH:
            return self._router.unknown
        if len(self._planned) >= _MAX_ROUTES:
            self._routes, self._planned, self._has_overflowed = {}, {}, True
        route, earlier = self._router.route(topic), self._planned.get(topic)
        self._routes[topic] = self._planned[topic] = route
        if earlier and (earlier.readers, earlier.described) != (route.readers, route.described):
            self._replan(topic.__eq__)
        return route

    def _note_change(self) -> None:
        self.unsaved = True
        self._routes.clear()

    def _handle_if_matching(self, check: Check, message: Message) -> bool:
        """Act on a message of the check's kind. Returns True if it then needs no interpreting."""
        rule = check.match and check.match.rule
        if rule and rule.payload_regex and not rule.payload_regex.search(message.payload):
            return False
        if check.kind == "availability":
            is_online = read_state(check, message.payload)
            if is_online is None:
                return False
            notice = Notice(check.device, is_online, message.topic, check.is_bridge)
            self._send_notices(self._presence.note(notice, message.payload))
        elif rule and rule.format:
            self._learn(rule.format, message)
        if check.match:
            self._note_match(check.match, check.device)
        return not check.has_readings

    def _learn(self, format_name: str, message: Message) -> None:
        if len(message.payload) > MAX_DESCRIPTION_BYTES:
            raise BadMessageError(
                f"a description over the limit of {MAX_DESCRIPTION_BYTES >> 20} MiB"
            )
        parse = _PARSERS[format_name]
        try:
            announcements = parse(message.topic, message.payload) if message.payload else []
            is_changed = self._catalogue.put(message.topic, announcements)
        except ValueError as error:
            raise BadMessageError(str(error)) from None
        if not is_changed:
            return
        self._note_change()
        if self._has_overflowed:
            self._has_overflowed = False
            self._replan(lambda topic: True)
        # A device may have gone offline before the description came that says which it is.
        for topic in {one.topic for each in announcements for one in each.availability}:
            if payload := self._presence.last_payload(topic):
                for check in self._route(topic).checks:
                    if check.kind == "availability" and self._handle_if_matching(
                        check, Message(topic, payload, 0)
                    ):
                        break

    def _note_match(self, match: Match, device: str) -> None:
        if match.rule.identifies and self._router.learn_base(match):
            self._note_change()
        if match.rule.sleeps:
            self._send_notices(self._presence.note_sleeper(device))

    def _send_notices(self, notices: list[Notice]) -> None:
        for notice in notices:
            self.on_notice(notice)

    def _namer(self, route: Route, topic: str) -> _Namer:
        paths = self._current_paths()
        size_bytes = sum(record.size_bytes for record in self.records)
        if any(
            rule.matches(path, field.name, topic, "")
            for rule in self._device_rules
            for record in self.records
            for path, field in zip(record.paths, record.fields, strict=True)
        ):
            return _Namer(None, {}, (), size_bytes)
        match = route.reader(paths)
        if not (match and match.parts):
            return _Namer(route.device, {}, (), size_bytes)
        template = match.rule.device or ""
        indexes = tuple(
            (path, paths[path].position) for path in placeholders(template) if path in paths
        )
        if not indexes:
            return _Namer(self._router.device(match) or None, {}, (), size_bytes)
        return _Namer(template, match.parts, indexes, size_bytes)

    def _current_paths(self) -> dict[str, ValueSlot]:
        """The values of the current message, by path."""
        if self._paths[0] is not self.records:
            leaves = {
                path: ValueSlot(at, field.kind)
                for one in self.records
                for path, at, field in zip(one.paths, one.indexes, one.fields, strict=True)
            }
            self._paths = self.records, leaves
        return self._paths[1]
