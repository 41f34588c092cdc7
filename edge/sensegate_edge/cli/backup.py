"""`sensegate-edge backup`: saves what a replacement for this gateway would need."""

from pathlib import Path

import click

from sensegate_common.errors import UserError
from sensegate_edge.cli.options import config_option
from sensegate_edge.config import load_config
from sensegate_edge.runtime.backup.create import back_up


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@config_option
@click.option("--force", is_flag=True, help="Replace FILE if it exists.")
def backup(file: Path, config_path: Path, force: bool) -> None:
    """Save the config, the identity and all that was learned in FILE. The agent may be running.

    The journal's readings are not saved, so FILE is small. It holds keys and passwords.
    """
    if file.exists() and not (force and file.is_file()):
        raise UserError(f"{file} exists already. Give another name, or --force to replace a file.")
    if not file.parent.is_dir():
        raise UserError(f"There is no folder {file.parent}. Make it, or give another name.")
    back_up(config_path, load_config(config_path), file)
    click.echo(
        f"Wrote {file} ({file.stat().st_size / 1e3:,.0f} kB), without the journal's readings. "
        "It holds the gateway's keys, so keep it private, and on another disk.",
        err=True,
    )
