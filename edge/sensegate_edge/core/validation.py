"""Turns TOML tables into settings dataclasses, with errors that name the key and the fix."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields, is_dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Literal, TypeVar, get_args, get_origin

from cattrs import BaseValidationError, Converter, ForbiddenExtraKeysError, transform_error
from cattrs.gen import make_dict_structure_fn, override

Settings = TypeVar("Settings")


def read_settings(
    table: Mapping[str, Any],
    kind: type[Settings],
    folder: Path,
    plugins: Mapping[type, Mapping[str, str]],
) -> Settings:
    """Build the dataclass `kind` from a TOML table. Raises ValueError, with a line for each fault.

    Relative paths start at `folder`. `plugins` maps a base class to the subclasses that a table's
    `type` key chooses from.
    """
    converter = Converter(forbid_extra_keys=True)
    converter.register_structure_hook(str, _text)
    converter.register_structure_hook(bool, _exactly((bool,), "true or false, without quotes"))
    converter.register_structure_hook(int, _exactly((int,), "a whole number, without quotes"))
    converter.register_structure_hook(float, _exactly((int, float), "a number, without quotes"))
    converter.register_structure_hook(
        bool | float | None, _exactly((bool, int, float), "a number, true or false, without quotes")
    )
    # A key that Python reserves, such as `for`, is a field whose name ends in an underscore.
    converter.register_structure_hook_factory(
        is_dataclass,
        lambda hint: make_dict_structure_fn(
            hint,
            converter,
            **{one.name: override(rename=key_of(one.name)) for one in fields(hint) if one.init},  # type: ignore[arg-type]
        ),
    )
    converter.register_structure_hook(
        Path, lambda value, _: folder / Path(_text(value, str)).expanduser()
    )
    converter.register_structure_hook_func(
        lambda hint: _origin(hint) is Literal, lambda value, hint: choose(value, get_args(hint))
    )

    def tuple_hook(hint: Any) -> Callable[[Any, Any], Any]:
        # One item may stand without its brackets. Otherwise text would be read letter by letter.
        item = get_args(hint)[0]
        return lambda value, _: tuple(
            converter.structure(value if isinstance(value, list) else [value], list[item])  # type: ignore[valid-type]
        )

    def plugin(value: Any, base: type) -> Any:
        kinds = plugins[base]
        if not isinstance(value, dict) or "type" not in value:
            raise ValueError(f"needs a type, which is one of {', '.join(kinds)}")
        rest = dict(value)
        chosen = choose(rest.pop("type"), kinds, "type ")
        return converter.structure(rest, resolve_name(kinds[chosen]))

    converter.register_structure_hook_factory(lambda hint: _origin(hint) is tuple, tuple_hook)
    converter.register_structure_hook_func(lambda hint: hint in plugins, plugin)
    try:
        return converter.structure(table, kind)
    except BaseValidationError as error:
        faults = transform_error(error, format_exception=_explain)
        raise ValueError("\n".join(map(_key_first, faults))) from None


def key_of(field_name: str) -> str:
    """The key in the config for a field of a settings dataclass."""
    return field_name.removesuffix("_")


def choose(value: object, choices: Iterable[str], what: str = "") -> str:
    """The choice that `value` names, in any letter case."""
    for choice in choices:
        if choice.casefold() == str(value).casefold():
            return choice
    raise ValueError(f"{what}{value!r} is unknown. {_suggest(str(value), choices)}")


def _suggest(typed: str, choices: Iterable[str]) -> str:
    from difflib import get_close_matches

    close = get_close_matches(typed.lower(), list(choices), n=1)
    return f"Did you mean {close[0]!r}?" if close else f"Use one of: {', '.join(choices)}."


def _text(value: object, _: type) -> str:
    # People write floor = 4 and privacy = 2134, and both are clear.
    if type(value) not in (str, int):
        raise ValueError(f"{value!r} is not text. Put it in quotes.")
    return str(value)


def _exactly(types: tuple[type, ...], expected: str) -> Callable[[object, type], object]:
    def check(value: object, _: type) -> object:
        if type(value) not in types:
            raise ValueError(f"{value!r} does not fit. Write {expected}.")
        return value

    return check


def _explain(error: BaseException, _: type | None) -> str:
    if isinstance(error, KeyError):
        return f'is missing. Add a line: {error.args[0]} = "..."'
    if isinstance(error, ForbiddenExtraKeysError):
        known = [key_of(field.name) for field in fields(error.cl) if field.init]
        return " ".join(
            f"has no key {key!r}. {_suggest(key, known)}" for key in sorted(error.extra_fields)
        )
    if isinstance(error, ValueError):
        return str(error)
    return "must be a table of keys, under a [heading]."


def _key_first(fault: str) -> str:
    text, _, key = fault.rpartition(" @ $")
    if not key and re.match(r"\w+\[\d+\]: ", text):  # it names its own table
        return text
    return f"{key_of(key.lstrip('.')) or 'the top level'}: {text}"


def _origin(hint: object) -> object:
    return get_origin(hint)
