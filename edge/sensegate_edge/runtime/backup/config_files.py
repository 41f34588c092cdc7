"""Finds the files that a config names, and makes a copy of the config that works in any folder."""

import os
from collections.abc import Iterator, MutableMapping, MutableSequence
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import tomlkit

from sensegate_edge.config import Config

# These keys name the data of inputs and outputs, which is not backed up.
_DATA_KEYS = ("path", "alert_path")
_OUTSIDE = "restored-files"  # the folder for files that lay outside the config's own


def portable_config(path: Path, config: Config) -> tuple[str, dict[str, Path]]:
    """The config's text, and the files that it names by their paths from its folder.

    A file from outside that folder gets a path inside it, and the text is changed to match.
    """
    folder, named = path.absolute().parent, set(_paths_in(config))
    document = tomlkit.parse(path.read_text(encoding="utf-8-sig"))
    files: dict[str, Path] = {}
    for holder, slot, key in list(_texts_in(document)):
        source = folder / os.path.expanduser(holder[slot])  # noqa: PTH111  any text may be here
        if source not in named or key in _DATA_KEYS:
            continue
        inside = _inside(source, folder)
        if key == "state_dir":
            inside = inside or str(Config.state_dir)
        elif source.is_file():
            known = (name for name, one in files.items() if one == source)
            inside = inside or next(known, f"{_OUTSIDE}/{len(files) + 1}/{source.name}")
            files[inside] = source
        if inside and inside != holder[slot]:
            holder[slot] = inside
    return tomlkit.dumps(document), files


def _inside(path: Path, folder: Path) -> str | None:
    """The path from the folder, or None if it lies outside."""
    relative = os.path.relpath(path, folder)
    return None if Path(relative).parts[:1] == ("..",) else relative


def _paths_in(value: object) -> Iterator[Path]:
    if isinstance(value, Path):
        yield value
    elif isinstance(value, tuple):
        for item in value:
            yield from _paths_in(item)
    elif is_dataclass(value):
        for one in fields(value):
            yield from _paths_in(getattr(value, one.name, None))


def _texts_in(holder: Any, key: str = "") -> Iterator[tuple[Any, Any, str]]:
    """Each string of a TOML document: its table or array, its slot there, and its key."""
    is_table = isinstance(holder, MutableMapping)
    for slot in holder if is_table else range(len(holder)):
        name = str(slot) if is_table else key
        if isinstance(holder[slot], str):
            yield holder, slot, name
        elif isinstance(holder[slot], MutableMapping | MutableSequence):
            yield from _texts_in(holder[slot], name)
