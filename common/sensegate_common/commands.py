"""What the two command-line programs share: lazily imported subcommands, and error handling."""

import sys
from collections.abc import Mapping
from pkgutil import resolve_name
from typing import Any, NamedTuple

import click

from sensegate_common.errors import UserError


class LazyCommand(NamedTuple):
    """A subcommand's import path, as "module:attribute", and its line in the group's --help."""

    import_path: str
    summary: str


class LazyGroup(click.Group):
    """A click group that imports a subcommand only to run it, so that --help imports none.

    Args:
        lazy: The subcommands by name. The other arguments are those of `click.Group`.
    """

    def __init__(self, *args: Any, lazy: Mapping[str, LazyCommand], **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._lazy = lazy

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted({*self.commands, *self._lazy})

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in self._lazy and cmd_name not in self.commands:
            self.add_command(resolve_name(self._lazy[cmd_name].import_path), cmd_name)
        return super().get_command(ctx, cmd_name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        listed = {name: click.Command(name, help=lazy.summary) for name, lazy in self._lazy.items()}
        click.Group(commands=dict(self.commands) | listed).format_commands(ctx, formatter)


def run(group: click.Command) -> None:
    """Run a command line and exit. An error that the user can fix is printed with no traceback."""
    try:
        sys.exit(_exit_status(group))
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except click.Abort:  # Ctrl-C
        sys.exit(130)
    except UserError as error:
        sys.exit(f"Error: {error}")
    except ModuleNotFoundError as error:
        sys.exit(
            f"Error: this needs the package {error.name}, which is not installed. "
            'To add all that the cloud can use, run this in a clone: pip install ".[cloud]"'
        )
    except OSError as error:
        path = f"{error.filename}: " if error.filename else ""
        sys.exit(f"Error: {path}{error.strerror or error}")


def _exit_status(group: click.Command) -> int:
    # click exits quietly on a closed pipe only if the write fails inside `main`, so flush there.
    if isinstance(group, click.Group):
        group.result_callback()(lambda *_, **__: sys.stdout.flush())
    status = group.main(standalone_mode=False)
    return status if isinstance(status, int) else 0


def format_count(number: int, noun: str) -> str:
    """A number with its noun, such as "1 node" or "2,000 nodes"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
