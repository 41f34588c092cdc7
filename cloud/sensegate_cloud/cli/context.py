"""The `sensegate context` commands, which save the addresses and credentials of clouds by name."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import click

from sensegate_cloud.cli import saved_contexts
from sensegate_cloud.cli.client import load_credentials
from sensegate_cloud.cli.printing import Row, json_option, print_rows
from sensegate_common.errors import UserError
from sensegate_proto.addresses import Address

_name_argument = click.argument("name", shell_complete=saved_contexts.complete)


@click.group()
def context() -> None:
    """Name the clouds that you operate, and choose the one that commands go to."""


@context.command()
@click.argument("name")
@click.option(
    "--credentials",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A file from `sensegate operators create`. It is copied.",
)
@click.option(
    "--state-dir",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="The folder of a cloud on this machine.",
)
@click.option(
    "--address", type=Address.parse, metavar="HOST:PORT", help="Dial this, not the file's address."
)
def add(
    name: str, credentials: Path | None, state_dir: Path | None, address: Address | None
) -> None:
    """Remember a cloud as NAME. If no context is in use, this one will be."""
    if credentials and not state_dir:
        loaded = load_credentials(credentials)
        saved_contexts.add(name, replace(loaded, address=str(address or loaded.address)))
    elif state_dir and not (credentials or address):
        saved_contexts.add(name, state_dir)
    else:
        raise click.UsageError("Give either --credentials, with any --address, or --state-dir.")
    if saved_contexts.current() is None:
        saved_contexts.use(name)
    click.echo(f"Added {name}. Commands go to {saved_contexts.current()}.", err=True)


@context.command()
@_name_argument
def use(name: str) -> None:
    """Send commands to NAME from now on."""
    saved_contexts.use(name)
    click.echo(f"Commands go to {name}.", err=True)


@context.command()
@_name_argument
@click.argument("address", type=Address.parse, metavar="HOST:PORT")
def move(name: str, address: Address) -> None:
    """Dial the cloud NAME at a new address, with the same credentials."""
    file = saved_contexts.file_of(name)
    if file.is_symlink():
        raise UserError(f"{name} is a state folder, which always has the cloud's present address.")
    replace(load_credentials(file), address=str(address)).save(file)
    click.echo(f"Commands for {name} go to {address}.", err=True)


@context.command("list")
@json_option
def list_contexts(as_json: bool) -> None:
    """List the contexts."""
    empty = "No contexts yet. Add one: sensegate context add NAME --credentials FILE"
    print_rows(map(_row, saved_contexts.names()), ("name", "current", "address"), as_json, empty)


@context.command()
@_name_argument
def remove(name: str) -> None:
    """Forget NAME and its credentials. The cloud is not told."""
    saved_contexts.remove(name)
    click.echo(f"Removed {name}.", err=True)


def _row(name: str) -> Row:
    address = None
    with suppress(OSError, UserError):  # a local cloud's folder may be gone
        address = load_credentials(saved_contexts.file_of(name)).address
    return {"name": name, "current": name == saved_contexts.current(), "address": address}
