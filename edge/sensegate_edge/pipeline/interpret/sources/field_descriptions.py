"""Describes a message's fields, from a profile's rules and from what the source has announced."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple, TypeVar

from sensegate_edge.pipeline.interpret import keywords
from sensegate_edge.pipeline.interpret.descriptions import DescribedRecord, FieldDescription
from sensegate_edge.pipeline.interpret.field_names import channel_of
from sensegate_edge.pipeline.interpret.sources.announcements import Announcement, Entity
from sensegate_edge.pipeline.interpret.sources.catalogue import MAX_ENTITIES_PER_DEVICE, Catalogue
from sensegate_edge.pipeline.interpret.sources.patterns import fill
from sensegate_edge.pipeline.interpret.sources.profile_files import Profile, ProfileField
from sensegate_edge.pipeline.interpret.topic_names import is_quantity, topic_name
from sensegate_edge.pipeline.interpret.value_types import FLAG, TEXT
from sensegate_models.attributes.units import parse_unit
from sensegate_models.attributes.vocabulary import OTHER, STANDARD
from sensegate_models.attributes.words import words

_MAX_MATCHED_PATH_LENGTH = 512
_topic_name = lru_cache(MAX_ENTITIES_PER_DEVICE)(topic_name)  # each is compared with its siblings
_NO_CHANNEL = frozenset((*keywords.CONTAINERS, "degrees", "percent", "relative"))
_Record = TypeVar("_Record", Entity, FieldDescription)
# A device class is wider than an attribute. The first of these to be in the name narrows it.
_NARROWER = {
    "temperature": {
        r"dew|taupunkt": "dew_point",
        r"set ?point|target|soll": "temperature_setpoint",
        r"\b(cpu|chip|mcu|board|device|internal|esp)\b": "device_temperature",
        r"feels|apparent|chill|heat index|offset|calibration|delta": OTHER,
    },
    "humidity": {r"set ?point|target|soll": "humidity_setpoint", r"soil": "soil_moisture"},
    "voltage": {r"\bbat(t|\b)": "battery_voltage"},
    "rssi": {r"\bsnr\b": "snr"},
}
_is_setpoint = re.compile(r"^temperature$|set ?point|target|soll|desired").search


class ValueSlot(NamedTuple):
    """Where one of a message's values is, and its type."""

    position: int
    kind: str  # as in value_types.py


def from_profile(
    profile: Profile,
    parts: Mapping[str, str],
    record: DescribedRecord,
    leaves: Mapping[str, ValueSlot],
) -> list[FieldDescription | None]:
    """Apply a profile's field rules.

    Args:
        parts: The named parts of the topic.
        leaves: The values of the whole message, of which the record may be a part, by path.
    """
    origin = f"the {profile.title or profile.name} profile"
    rules = [rule for rule in profile.field if all(path in leaves for path in rule.has)]
    positions = {path: position for position, path in enumerate(record.paths)}

    def holds(rule: ProfileField, own_path: str) -> bool:
        conditions = rule.when | ({own_path: rule.value} if rule.value else {})
        return _fits_type(rule, leaves[own_path].kind) and all(
            path in positions and re.fullmatch(wanted, str(record.value(positions[path])))
            for path, wanted in conditions.items()
        )

    return [_apply(rules, holds, origin, parts, record.topic, path) for path in record.paths]


def from_announcements(catalogue: Catalogue, topic: str) -> dict[str, FieldDescription]:
    """The descriptions of a topic's fields, by path."""
    merged: dict[str, tuple[Announcement, Entity]] = {}
    for announcement, entity in catalogue.entities(topic):
        if entity.path is None or not any(entity[2:]):
            continue
        first, earlier = merged.get(entity.path, (announcement, entity))
        # Two entities with a class are two views of one value, and must not be mixed.
        merged[entity.path] = first, earlier if earlier.attribute else _filled(earlier, entity)
    return {
        path: _describe(entity, announcement, catalogue.siblings(announcement))
        for path, (announcement, entity) in merged.items()
    }


def combine(
    announced: FieldDescription | None, profiled: FieldDescription | None
) -> FieldDescription | None:
    """The source's own description wins. A profile may name the same quantity more exactly."""
    if not (announced and profiled):
        return announced or profiled
    if not (announced.is_stored and profiled.is_stored):
        return announced._replace(is_stored=False)
    if not profiled.attribute:
        channel = announced.channel if profiled.channel is None else profiled.channel
        label = " ".join(dict.fromkeys(filter(None, (profiled.label, announced.label))))
        return announced._replace(channel=channel, label=label or None)
    if not (announced.unit or announced.states):
        return profiled
    if not _can_be(announced, profiled.attribute):
        return announced
    is_inverted = profiled.is_inverted and not announced.states
    return announced._replace(
        attribute=profiled.attribute, channel=profiled.channel, is_inverted=is_inverted
    )


def _apply(
    rules: Sequence[ProfileField],
    holds: Callable[[ProfileField, str], bool],
    origin: str,
    parts: Mapping[str, str],
    topic: str,
    path: str,
) -> FieldDescription | None:
    description = None
    for rule in rules if len(path) <= _MAX_MATCHED_PATH_LENGTH else ():
        matches = (one.match(path if is_path else topic + path) for one, is_path in rule.patterns)
        found = next((match for match in matches if match is not None), None)
        if found is None or not holds(rule, path):
            continue
        found = {**parts, **found}
        label = rule.words and " ".join(words(fill(rule.words, found)))
        channel = _channel(label, rule.attribute) if label else None
        if rule.channel is not None:
            channel = "_".join(re.findall(r"[^\W_]+", fill(rule.channel, found))).lower()
        new = FieldDescription(
            origin,
            rule.attribute,
            rule.unit,
            rule.scale,
            channel=channel,
            is_inverted=rule.inverted,
            is_stored=not rule.secret,
            is_profile=True,
            label=None if rule.attribute else label,
            states=(*((one, True) for one in rule.on), *((one, False) for one in rule.off)),
        )
        description = _filled(description or new, new)._replace(
            is_inverted=new.is_inverted, is_stored=new.is_stored, states=new.states
        )
        if rule.attribute or rule.secret:
            break
    return description


def can_have_kind(attribute: str | None, kind: str) -> bool:
    """Whether a value of this type can be the attribute. "unavailable" is no temperature."""
    known = STANDARD.get(attribute or OTHER)
    return kind not in (TEXT, FLAG) or not known or known.kind not in ("level", "meter")


def _fits_type(rule: ProfileField, kind: str) -> bool:
    fits = {None: True, "text": kind == TEXT, "number": kind not in (TEXT, FLAG)}[rule.type]
    return fits and can_have_kind(rule.attribute, kind)


def _describe(
    entity: Entity, announcement: Announcement, siblings: list[Entity]
) -> FieldDescription:
    key = words(_key(entity))
    name = _own_words(entity, announcement)
    attribute = _attribute(entity, " ".join(name or key), " ".join(key))
    channel = None  # which leaves it to the field's key, as it was before the description came
    is_key_enough = set(name) <= set(key) and (name or not attribute or is_quantity(" ".join(key)))
    if attribute != OTHER and not is_key_enough:
        channel = _channel(" ".join(name), attribute)
    same_stream = [
        other
        for other in siblings
        if other[:2] != entity[:2]
        and other.attribute == entity.attribute
        and (_key(other) == _key(entity) if channel is None else other.name == entity.name)
    ]
    if same_stream:  # only their names or their places tell them apart
        is_named = all(other.name != entity.name for other in same_stream)
        place = words(entity.topic + (entity.path or ""))
        shared = {word for other in same_stream for word in words(other.topic + (other.path or ""))}
        distinct = name if is_named else [word for word in place if word not in shared] or place
        channel = _channel(" ".join(distinct), attribute)
    return FieldDescription(
        announcement.origin,
        attribute,
        entity.unit,
        entity.scale,
        entity.offset,
        channel,
        is_stored=not entity.is_secret,
        label=None if attribute else " ".join(name) or None,
        states=tuple(
            (text, state) for text, state in ((entity.on, True), (entity.off, False)) if text
        ),
    )


def _attribute(entity: Entity, name: str, key: str) -> str | None:
    if entity.is_setting and not entity.attribute and entity.unit != "%":
        if _dimension(entity.unit) == "temperature" and (_is_setpoint(name) or _is_setpoint(key)):
            return "temperature_setpoint"
        return OTHER if entity.unit else None
    narrower = _NARROWER.get(entity.attribute or "", {})
    found = (narrower[word] for word in narrower if re.search(word, f"{name} {key}"))
    return next(found, entity.attribute)


def _key(entity: Entity) -> str:
    """What the message itself calls the field."""
    return entity.path or _topic_name(entity.topic).name


def _own_words(entity: Entity, announcement: Announcement) -> list[str]:
    """The words of an entity's name, without those of its device's name before them."""
    name, device = words(entity.name or ""), words(announcement.name)
    return name[len(device) :] or name if name[: len(device)] == device else name


def _channel(label: str, attribute: str | None) -> str:
    if attribute == OTHER:
        return label.replace(" ", "_")
    kept = tuple(word for word in label.split() if word not in _NO_CHANNEL)
    return channel_of((), kept, attribute or "") or ""


def _can_be(announced: FieldDescription, attribute: str) -> bool:
    """Whether a profile's attribute fits what the source has announced."""
    is_vague = announced.attribute in (None, OTHER)
    if attribute == OTHER or attribute not in STANDARD:
        return is_vague
    if not announced.unit:
        return STANDARD[attribute].kind == "state" and announced.attribute in (None, attribute)
    unit = STANDARD[attribute].unit
    return attribute == announced.attribute or _dimension(announced.unit) == _dimension(unit)


def _dimension(unit: str | None) -> str | None:
    known = parse_unit(unit) if unit else None
    return known.dimension if known else None


def _filled(first: _Record, second: _Record) -> _Record:
    """The first, with what it lacks from the second."""
    lacking = (name for name, value in first._asdict().items() if value is None)
    return first._replace(**{name: getattr(second, name) for name in lacking})
