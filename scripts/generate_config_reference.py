"""Write docs/configuration.md from the agent's settings classes.

Each key's description is the docstring below its field. With --check, fail if the page is stale.
"""

import ast
import inspect
import json
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import MISSING, Field, fields, is_dataclass
from itertools import pairwise
from pathlib import Path
from pkgutil import resolve_name
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from sensegate_edge.config import Config
from sensegate_edge.config.file import PLUGINS
from sensegate_edge.core.validation import key_of

PAGE = Path(__file__).resolve().parents[1] / "docs" / "configuration.md"

_INTRODUCTION = """\
# Configuration reference

This page lists every key of the agent's configuration. It is generated from the settings by
`python scripts/generate_config_reference.py`, so edit their docstrings and not this page.

The file is TOML, and relative paths start at its folder. A key that takes a list also takes a
single item without brackets. `sensegate-edge check` validates the file, and `sensegate-edge reload`
applies it to a running agent.
"""
_TYPE_NAMES = {str: "text", int: "integer", float: "number", bool: "true or false", Path: "path"}


def render() -> str:
    return "\n".join([_INTRODUCTION, "## Top-level keys\n", *_section(Config, "")])


def _section(kind: type, prefix: str, skipped: Iterable[Field[Any]] = ()) -> Iterator[str]:
    """A table of a class's plain keys, and then a section for each of its nested tables."""
    hints, descriptions = get_type_hints(kind), _descriptions(kind)
    own = [one for one in fields(kind) if one.init and one not in skipped]
    if missing := [one.name for one in own if one.name not in descriptions]:
        raise SystemExit(f"{kind.__name__} has no docstring for: {', '.join(missing)}")
    nested = {one.name: table for one in own if (table := _table_of(hints[one.name]))}
    if plain := [one for one in own if one.name not in nested]:
        yield "| Key | Type | Default | Meaning |\n|---|---|---|---|"
        for one in plain:
            cells = (
                f"`{key_of(one.name)}`",
                _type(hints[one.name]),
                _default(one),
                descriptions[one.name],
            )
            yield "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"
        yield ""
    for name, table in nested.items():
        is_list = get_origin(hints[name]) is tuple
        heading = f"[[{prefix}{name}]]" if is_list else f"[{prefix}{name}]"
        yield f"{'###' if prefix else '##'} `{heading}`\n\n{descriptions[name]}\n"
        if table in PLUGINS:
            yield from _plugins(table, heading, f"{prefix}{name}.", PLUGINS[table])
        else:
            yield from _section(table, f"{prefix}{name}.")


def _plugins(base: type, heading: str, prefix: str, kinds: Mapping[str, str]) -> Iterator[str]:
    names = ", ".join(f"`{name}`" for name in kinds)
    yield f"The key `type` is required, and is one of {names}.\n"
    if fields(base):
        yield "Every type takes these keys.\n"
        yield from _section(base, prefix)
    for name, address in kinds.items():
        yield f'### `{heading}` with `type = "{name}"`\n'
        keys = list(_section(resolve_name(address), prefix, skipped=fields(base)))
        yield from keys or ["It has no keys of its own.\n"]


def _descriptions(kind: type) -> dict[str, str]:
    """The attribute docstrings of a dataclass and its bases, each on one line."""
    found = {}
    for owner in filter(is_dataclass, reversed(kind.__mro__)):
        [definition] = ast.parse(inspect.getsource(owner)).body
        assert isinstance(definition, ast.ClassDef)
        for pair in pairwise(definition.body):
            match pair:
                case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                    found[name] = " ".join(text.split())
    return found


def _table_of(hint: Any) -> type | None:
    """The settings class within a hint such as `tuple[Rule, ...]`, if there is one."""
    candidates: tuple[type, ...] = (hint, *get_args(hint))
    return next(filter(is_dataclass, candidates), None)


def _type(hint: Any) -> str:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Literal:
        return ", ".join(f"`{choice}`" for choice in arguments)
    if origin in (Union, UnionType):
        return " or ".join(_type(one) for one in arguments if one is not NoneType)
    if origin is tuple:
        return f"list of {_type(arguments[0])}"
    return "table" if origin is dict else _TYPE_NAMES[hint]


def _default(field: Field[Any]) -> str:
    if field.default is MISSING:
        return "required" if field.default_factory is MISSING else ""
    return "" if field.default in (None, ()) else f"`{json.dumps(field.default, default=str)}`"


def main() -> None:
    text = render()
    if "--check" not in sys.argv:
        PAGE.write_text(text)
    elif PAGE.read_text() != text:
        sys.exit(f"{PAGE} is stale. Run: python scripts/generate_config_reference.py")


if __name__ == "__main__":
    main()
