"""`sensegate-edge restore`: sets up a gateway from the backup of the one that it replaces."""

from collections.abc import Iterator
from datetime import UTC
from math import inf
from pathlib import Path

import click

from sensegate_edge.cli.options import FILE, parse_time_or_age
from sensegate_edge.core.timestamps import format_time
from sensegate_edge.runtime.backup.archive import Manifest
from sensegate_edge.runtime.backup.restore import restore_gateway


@click.command()
@click.argument("file", type=FILE)
@click.option(
    "--config",
    "config_path",
    type=click.Path(path_type=Path),
    default="sensegate.toml",
    envvar="SENSEGATE_CONFIG",
    show_default=True,
    help="Where to write the config. The files that it names go into its folder.",
)
@click.option(
    "--state-dir",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where to write the state.  [default: in the config's folder]",
)
@click.option(
    "--stopped-at",
    metavar="TIME",
    help="A time (UTC if bare) by which the old gateway had stopped for good, or `backup` if it "
    "has not run since the backup.  [default: now]",
)
@click.option("--force", is_flag=True, help="Replace the files that exist.")
def restore(
    file: Path, config_path: Path, state_dir: Path | None, stopped_at: str | None, force: bool
) -> None:
    """Set up this gateway from FILE, which `sensegate-edge backup` wrote.

    The gateway that made FILE must never run again, because the two have the same identity.
    """
    if config_path.is_dir():
        config_path /= "sensegate.toml"
    stopped = None
    if stopped_at is not None:
        is_unused = stopped_at.casefold() == "backup"
        stopped = -inf if is_unused else parse_time_or_age("--stopped-at", stopped_at, UTC)
    manifest = restore_gateway(file, config_path, state_dir, stopped, force)
    click.echo(f"Restored the backup of {format_time(int(manifest.made))}.", err=True)
    if stopped is None or stopped > manifest.made:
        click.echo("\n".join(_consequences(manifest, stopped_at or "now")), err=True)
    click.echo(f"Next: sensegate-edge check --config {config_path}", err=True)


def _consequences(manifest: Manifest, stopped: str) -> Iterator[str]:
    yield (
        f"The old gateway may have released the buckets that ended between then and {stopped}, so "
        "this one will not."
    )
    for task, epsilon in manifest.epsilons.items():
        if epsilon:
            yield f"It may have spent the `epsilon` of {task}. To train again, raise that."
