"""`sensegate-edge erase`: erases what the gateway holds of a device or room."""

from pathlib import Path

import click
import orjson

from sensegate_common.commands import format_count
from sensegate_common.errors import UserError
from sensegate_edge.cli.options import config_option, json_option
from sensegate_edge.config import load_config
from sensegate_edge.runtime import control


@click.command()
@config_option
@click.option("--device", "devices", multiple=True, help="A device's name. May be repeated.")
@click.option("--room", "rooms", multiple=True, help="A room's name. May be repeated.")
@click.option("--building", help="Only the rooms of this building.")
@json_option
def erase(
    config_path: Path,
    devices: tuple[str, ...],
    rooms: tuple[str, ...],
    building: str | None,
    as_json: bool,
) -> None:
    """Erase for good what the gateway holds of a device or room.

    What outputs have already sent stays with their recipients. To keep new readings from leaving,
    give the place `opt_out = true`.
    """
    if not (devices or rooms) or not all(name.strip() for name in devices + rooms):
        raise UserError("Say what to erase, with --device NAME or --room NAME.")
    config = load_config(config_path)
    counts = control.call(config, "erase", devices=devices, rooms=rooms, building=building)
    if as_json:
        click.echo(orjson.dumps(counts))
    elif any(counts.values()):
        click.echo(
            f"Erased {format_count(counts['readings'], 'reading')} "
            f"of {format_count(counts['devices'], 'device')}, "
            f"{format_count(counts['rejected'], 'message')} set aside, "
            f"{format_count(counts['alerts'], 'alert')}, "
            f"{format_count(counts['aggregates'], 'aggregate')} "
            f"and {format_count(counts['flows'], 'flow record')}."
        )
    else:
        click.echo("The gateway holds nothing by that name. Check its spelling.")
