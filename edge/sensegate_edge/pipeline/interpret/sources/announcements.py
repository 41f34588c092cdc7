"""What a source has announced of itself, in one form for every convention."""

from typing import Any, NamedTuple

import orjson

MAX_TEXT_LENGTH = 256


class Entity(NamedTuple):
    """A field of a device's messages. Snapshots store these by position."""

    topic: str
    path: str | None  # a JSON Pointer, "" for the whole payload, or None if it is not known
    attribute: str | None = None
    unit: str | None = None
    scale: float | None = None
    offset: float | None = None
    name: str | None = None
    on: str | None = None  # the values that stand for true and false, in lower case
    off: str | None = None
    is_setting: bool | None = None  # it can be written to
    is_secret: bool | None = None


class Availability(NamedTuple):
    """A topic that says whether a device is online. Snapshots store these by position."""

    topic: str
    path: str
    online: str  # in lower case
    offline: str


class Announcement(NamedTuple):
    """What one message says of one device. Snapshots store these by position."""

    origin: str  # the convention, for the operator
    identifier: str = ""  # is the same in all announcements of the device; "" if there is none
    name: str = ""
    entities: tuple[Entity, ...] = ()
    commands: tuple[str, ...] = ()  # topics
    availability: tuple[Availability, ...] = ()
    # If set, the device publishes under the topic `base`, as this profile describes.
    profile: str = ""
    base: str = ""


def from_row(row: list[Any]) -> Announcement:
    """The announcement that was stored as nested lists."""
    origin, identifier, name, entities, commands, availability, profile, base = row
    return Announcement(
        origin,
        identifier,
        name,
        tuple(Entity(*one) for one in entities),
        tuple(commands),
        tuple(Availability(*one) for one in availability),
        profile,
        base,
    )


def text_of(value: object) -> str | None:
    """A description's text, or None if it is empty or something else."""
    return (value.strip()[:MAX_TEXT_LENGTH] or None) if isinstance(value, str) else None


def state_text(value: object) -> str:
    """One spelling for a state such as ON, "on" or true."""
    return str(value).strip().lower()[:MAX_TEXT_LENGTH]


def table_of(value: object) -> dict[str, Any]:
    """A JSON object, or an empty one in place of anything else."""
    return value if isinstance(value, dict) else {}


def tables_of(value: object) -> list[dict[str, Any]]:
    """The objects of a JSON array, or one object."""
    items = value if isinstance(value, list) else [value]
    return [item for item in items if isinstance(item, dict)]


def parse_json(payload: bytes) -> object:
    """Raises ValueError, with a reason for the operator."""
    try:
        return orjson.loads(payload)
    except orjson.JSONDecodeError as error:
        raise ValueError(f"malformed JSON: {error}") from None
