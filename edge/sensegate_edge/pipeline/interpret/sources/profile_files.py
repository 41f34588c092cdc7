"""Reads and checks profiles: data files that say what an ecosystem's topics and fields are.

docs/messages.md explains their keys to users.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from dataclasses import field as dataclass_field
from functools import cache, cached_property
from pathlib import Path
from typing import Literal

from sensegate_common.errors import UserError
from sensegate_common.files import read_toml
from sensegate_edge.core.validation import read_settings
from sensegate_edge.pipeline.interpret.overrides import AttributeRule, FieldRule, build_vocabulary
from sensegate_edge.pipeline.interpret.sources.patterns import Pattern, compile_regex, placeholders

BASE = "{base}"
Kind = Literal["readings", "command", "log", "bridge", "availability", "description"]
DescriptionFormat = Literal["home-assistant", "homie", "zigbee2mqtt"]


@dataclass(frozen=True, eq=False)
class MessageRule:
    """Says what some messages are. The first rule that matches a message applies."""

    topic: tuple[str, ...] = ()  # with none, the rule is for every topic
    kind: Kind = "readings"
    has: tuple[str, ...] = ()  # paths that a message of readings must have
    payload: str | None = None  # a regular expression to find in any other kind of message
    identifies: bool = False  # a match shows that its {base} is one of this profile's
    device: str | None = None
    sleeps: bool = False  # the device disconnects between reports, so its last will is ignored
    is_bridge: bool = False  # the device has no readings of its own
    path: str = ""  # of the availability, if the payload is JSON
    online: tuple[str, ...] = ("online",)
    offline: tuple[str, ...] = ("offline",)
    format: DescriptionFormat | None = None

    @cached_property
    def patterns(self) -> list[tuple[Pattern, Pattern | None]]:
        """For each topic, its pattern for any base, and that of what follows a known base."""
        return [
            (
                Pattern(topic.replace(BASE, "{base:.+}")),
                Pattern(topic.removeprefix(BASE)) if topic.startswith(BASE) else None,
            )
            for topic in self.topic
        ]

    @cached_property
    def payload_regex(self) -> re.Pattern[bytes] | None:
        return re.compile(self.payload.encode(), re.DOTALL) if self.payload else None


@dataclass(frozen=True, eq=False)
class ProfileField:
    """Says what some fields are. Rules add to each other, up to the first with an attribute."""

    path: tuple[str, ...]
    has: tuple[str, ...] = ()
    when: dict[str, str] = dataclass_field(default_factory=dict)  # by path, a regular expression
    type: Literal["number", "text"] | None = None  # of the field's value
    value: str | None = None  # a regular expression for it
    attribute: str | None = None
    unit: str | None = None
    scale: float | None = None
    channel: str | None = None
    words: str | None = None  # name the field, for the classifier and for its channel
    on: tuple[str, ...] = ()  # the values that stand for true and for false
    off: tuple[str, ...] = ()
    inverted: bool = False
    secret: bool = False

    @cached_property
    def patterns(self) -> list[tuple[Pattern, bool]]:
        """Each pattern, and whether it is for the path alone and not for the topic plus path."""
        return [(Pattern(path, path[:1] != "/"), path[:1] == "/") for path in self.path]


@dataclass(frozen=True, eq=False)
class Profile:
    """One ecosystem's conventions. Its `name` is that of its file."""

    name: str
    title: str = ""  # for the operator
    base: tuple[str, ...] = ()  # patterns of the topics that {base} stands for from the start
    replace: bool = False  # it stands in place of the built-in profile of its name
    fallback: bool = False  # it ranks below what sources say of themselves
    message: tuple[MessageRule, ...] = ()
    field: tuple[ProfileField, ...] = ()

    @cached_property
    def uses_base(self) -> bool:
        return any(topic.startswith(BASE) for rule in self.message for topic in rule.topic)

    @cached_property
    def base_patterns(self) -> list[Pattern]:
        return [Pattern(base) for base in self.base]


@dataclass(frozen=True)
class _Profiles:
    profile: tuple[Profile, ...]


@cache
def built_in_profiles() -> tuple[Profile, ...]:
    """The profiles that come with the agent. Tests check them, so that a start need not."""
    folder = Path(__file__).with_name("profiles")
    tables = [read_toml(path) | {"name": path.stem} for path in sorted(folder.glob("*.toml"))]
    return read_settings({"profile": tables}, _Profiles, folder, {}).profile


def load_profiles(
    paths: Sequence[Path], attributes: Sequence[AttributeRule]
) -> tuple[Profile, ...]:
    """The user's profiles, and then the built-in ones. Raises ValueError if one is wrong."""
    built_in = {profile.name: profile for profile in built_in_profiles()}
    own = []
    for path in paths:
        profile = _read(path, attributes)
        extended = built_in.pop(profile.name, None)
        if extended and not profile.replace:
            profile = replace(
                extended,
                base=profile.base + extended.base,
                message=profile.message + extended.message,
                field=profile.field + extended.field,
            )
        elif not profile.message and not profile.replace:
            raise ValueError(
                f"{path}: message: is missing, so the profile matches nothing. Add a [[message]] "
                f"with a topic, or name the file after one of: {', '.join(built_in)}."
            )
        own.append(profile)
    return (*own, *built_in.values())


def check_profile(profile: Profile, attributes: Sequence[AttributeRule]) -> None:
    """Raises ValueError, which names the key and the fix."""
    with _naming("base"):
        _ = [pattern.regex for pattern in profile.base_patterns]
    for number, rule in enumerate(profile.message):
        _check_message(f"message[{number}]", rule)
    meanings = []
    for number, field in enumerate(profile.field):
        key = f"field[{number}]"
        with _naming(f"{key}.path"):
            _ = [pattern.regex for pattern, _ in field.patterns]
        with _naming(f"{key}.when"):
            _ = [compile_regex(expression) for expression in field.when.values()]
        with _naming(f"{key}.value"):
            compile_regex(field.value or "")
        with _naming(key):
            _check_paths([*field.has, *field.when])
            meanings.append(
                FieldRule("/", None, None, None, field.attribute, field.unit, field.scale, 0)
            )
    build_vocabulary(attributes, meanings)  # which checks their attributes and units


def _read(path: Path, attributes: Sequence[AttributeRule]) -> Profile:
    try:
        profile = read_settings(read_toml(path) | {"name": path.stem.lower()}, Profile, path, {})
        check_profile(profile, attributes)
    except OSError as error:
        raise ValueError(f"profiles: {path} cannot be read: {error.strerror}.") from None
    except UserError as error:
        raise ValueError(f"profiles: {error}") from None
    except ValueError as error:
        raise ValueError("\n".join(f"{path}: {one}" for one in str(error).splitlines())) from None
    return profile


def _check_message(key: str, rule: MessageRule) -> None:
    is_readings = rule.kind == "readings"
    with _naming(f"{key}.payload"):
        compile_regex(rule.payload or "")
    with _naming(f"{key}.topic"):
        parts = [set(pattern.regex.groupindex) for pattern, _ in rule.patterns]
        if any(BASE in topic[1:] for topic in rule.topic):
            raise ValueError("{base} can only come first. Move it, or give the part another name")
    with _naming(key):
        _check_paths([*rule.has, rule.path])
        if not rule.topic and not (is_readings and rule.has and not rule.device):
            raise ValueError('needs a topic. Add one, such as topic = "acme/{id}/data"')
        if rule.has and not is_readings:
            raise ValueError("has is only for readings. Use payload, a regular expression")
        if rule.payload and is_readings:
            raise ValueError("payload is not for readings. Use has, a list of paths")
        if rule.kind == "availability" and not rule.device:
            raise ValueError('needs a device. Add one, such as device = "acme/{id}"')
        if (rule.kind == "description") != bool(rule.format):
            raise ValueError('a format goes with kind = "description". Give both or neither')
    for name in placeholders(rule.device or ""):
        is_value = is_readings and name[0] == "/"
        if not (is_value or name == "topic" or any(name in one for one in parts)):
            raise ValueError(f"{key}.device: its topic has no {{{name}}}. Add it, or remove this.")


def _check_paths(paths: list[str]) -> None:
    for path in paths:
        if path and path[0] != "/":
            raise ValueError(f'the path {path!r} must start with a slash. Write "/{path}"')


@contextmanager
def _naming(key: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{key}: {str(error).rstrip('.')}.") from None
