"""Parses Zigbee2MQTT's list of devices, which it publishes on `<base topic>/bridge/devices`."""

from collections.abc import Iterator

from sensegate_edge.formats.document import pointer
from sensegate_edge.pipeline.interpret.sources.announcements import (
    Announcement,
    Entity,
    parse_json,
    state_text,
    table_of,
    tables_of,
    text_of,
)

ORIGIN = "Zigbee2MQTT's device list"
_CAN_BE_SET = 0b010  # in an expose's `access`
_MAX_FEATURE_DEPTH = 4


def parse(topic: str, payload: bytes) -> list[Announcement]:
    """Raises ValueError if the payload is malformed."""
    root = topic.rsplit("/", 2)[0]
    announcements = []
    for device in tables_of(parse_json(payload)):
        address, name = text_of(device.get("ieee_address")), text_of(device.get("friendly_name"))
        if address and name and device.get("type") != "Coordinator":
            base = f"{root}/{name}"
            exposes = table_of(device.get("definition")).get("exposes")
            entities = tuple(_entities(base, exposes, "", 0))
            announcements.append(
                Announcement(ORIGIN, address, base, entities, profile="zigbee2mqtt", base=base)
            )
    return announcements


def _entities(topic: str, exposes: object, parent: str, depth: int) -> Iterator[Entity]:
    for expose in tables_of(exposes) if depth < _MAX_FEATURE_DEPTH else ():
        key = text_of(expose.get("property"))
        path = parent + pointer(key) if key else parent
        access, on, off = expose.get("access"), expose.get("value_on"), expose.get("value_off")
        if "features" in expose:
            yield from _entities(topic, expose["features"], path, depth + 1)
        elif key and expose.get("type") == "numeric":
            is_setting = isinstance(access, int) and bool(access & _CAN_BE_SET)
            unit = text_of(expose.get("unit"))
            if unit or is_setting:
                yield Entity(topic, path, unit=unit, is_setting=is_setting or None)
        elif key and isinstance(on, str) and isinstance(off, str):
            yield Entity(topic, path, on=state_text(on), off=state_text(off))
