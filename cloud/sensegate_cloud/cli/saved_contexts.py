"""Stores the contexts of `sensegate context`: the credentials of clouds, by name.

Each is a file NAME.json in a private part of the user's config folder. The file `current` there
names the one in use.
"""

import re
from pathlib import Path

import click

from sensegate_cloud.server import OPERATOR_FILE
from sensegate_common.errors import UserError
from sensegate_common.files import write_private
from sensegate_proto.channels import Credentials

_NAME_PATTERN = r"[A-Za-z0-9][A-Za-z0-9._-]{0,47}"


def names() -> list[str]:
    """The names of all contexts, sorted."""
    return sorted(path.stem for path in _folder().glob("*.json"))


def file_of(name: str) -> Path:
    """A context's credentials file.

    For a cloud on this machine it is a symbolic link, since each start renews the credentials.
    """
    if name not in names():
        raise UserError(f"There is no context {name[:60]!r}. See: sensegate context list")
    return _folder() / f"{name}.json"


def current() -> str | None:
    """The name of the context in use, if any."""
    file = _folder() / "current"
    return file.read_text().strip() if file.exists() else None


def add(name: str, source: Credentials | Path) -> None:
    """Save a context. `source` is an operator's credentials, or a local cloud's state folder."""
    if not re.fullmatch(_NAME_PATTERN, name):
        raise UserError(f"{name[:60]!r} cannot name a context. Use letters, digits, . _ and -.")
    if name in names():
        raise UserError(f"There is a context {name} already: sensegate context remove {name}")
    _folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    file = _folder() / f"{name}.json"
    if isinstance(source, Path):
        file.symlink_to(source.resolve() / OPERATOR_FILE)
    else:
        source.save(file)


def use(name: str) -> None:
    """Make a context the one in use."""
    write_private(file_of(name).with_name("current"), name.encode())


def remove(name: str) -> None:
    """Delete a context. If it was in use, none is."""
    file_of(name).unlink()
    if current() == name:
        (_folder() / "current").unlink()


def complete(_: click.Context, __: click.Parameter, prefix: str) -> list[str]:
    """The names that start with a prefix, for click's shell completion."""
    return [name for name in names() if name.startswith(prefix)]


def _folder() -> Path:
    return Path(click.get_app_dir("sensegate")) / "contexts"
