"""Parses the descriptions of the Homie convention.

Versions 3 and 4 have a topic for each attribute of a property, such as `$unit`. Version 5 has one
JSON document for each device, on `$description`.
"""

from collections.abc import Iterator
from typing import Any

from sensegate_edge.pipeline.interpret.sources.announcements import (
    MAX_TEXT_LENGTH,
    Announcement,
    Entity,
    parse_json,
    table_of,
    tables_of,
    text_of,
)

ORIGIN = "its Homie description"


def parse(topic: str, payload: bytes) -> list[Announcement]:
    """Raises ValueError if the payload is malformed."""
    owner, _, attribute = topic.rpartition("/$")
    if attribute == "description":
        entities = [
            _entity(f"{owner}/{node_id}/{property_id}", attributes)
            for node_id, node in _members(table_of(parse_json(payload)).get("nodes"))
            for property_id, attributes in _members(node.get("properties"))
        ]
    else:
        entities = [_entity(owner, {attribute: payload.decode(errors="replace")})]
    known = tuple(entity for entity in entities if any(entity[2:]))
    return [Announcement(ORIGIN, entities=known)] if known else []


def _entity(topic: str, attributes: dict[str, Any]) -> Entity:
    return Entity(
        topic,
        "",
        unit=text_of(attributes.get("unit")),
        name=text_of(attributes.get("name")),
        is_setting=attributes.get("settable") in (True, "true") or None,
    )


def _members(members: object) -> Iterator[tuple[str, dict[str, Any]]]:
    """Nodes or properties, by id. Drafts of version 5 had arrays of them."""
    if isinstance(members, list):
        members = {str(one.get("id")): one for one in tables_of(members)}
    return ((key[:MAX_TEXT_LENGTH], table_of(one)) for key, one in table_of(members).items())
