"""The `sensegate emulate` commands, which try federated training or a fleet without hardware.

`emulate table` is here, with the options that `study federation` shares. The code that does the
work is imported inside the functions, so that `--help` stays quick.
"""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import orjson

from sensegate_cloud.cli.dask_cluster import dask_client, dask_option
from sensegate_cloud.cli.emulate_fleet import fleet
from sensegate_cloud.cli.printing import json_object_option, print_rows
from sensegate_cloud.cli.train import SELECTOR_HELP

if TYPE_CHECKING:
    from sensegate_cloud.lab.simulation.table_loading import LabelledTable

_COUNT = click.IntRange(1, 10_000)
_TABLE_OPTIONS = (
    click.argument("file", type=click.Path(exists=True, path_type=Path)),
    click.option("--label", required=True, metavar="COL", help="The column that names attacks."),
    click.option("--drop", multiple=True, metavar="COL,...", help="Columns to leave out."),
    click.option("--benign", multiple=True, metavar="VALUE", help="The benign label, if unusual."),
    click.option("--nodes", type=_COUNT, default=100, show_default=True),
    click.option("--per-round", type=_COUNT, default=10, show_default=True),
    click.option("--rounds", type=_COUNT, default=80, show_default=True),
    click.option(
        "--fleet", type=click.Choice(["ideal", "uneven"]), default="ideal", show_default=True
    ),
    click.option(
        "--updates",
        type=click.Choice(["masked", "plain"]),
        default="masked",
        show_default=True,
        help="Train in cohorts whose sums alone the cloud sees, or send each node's own update.",
    ),
    click.option("--keep-duplicates", is_flag=True, help="Let test rows also occur in training."),
    click.option("--target", type=click.FloatRange(0, 1), default=0.97, show_default=True),
    click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0, show_default=True),
)


def table_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options that `emulate table` and `study federation` share."""
    for option in reversed(_TABLE_OPTIONS):
        command = option(command)
    return command


def read_table(
    file: Path, label: str, drop: tuple[str, ...], benign: tuple[str, ...], keep_duplicates: bool
) -> "LabelledTable":
    """Load a labelled table, and print how it was read and any label leakage."""
    from sensegate_cloud.lab.simulation.table_loading import load_table, without_duplicates
    from sensegate_models.federation.label_leakage import find_leaking_columns, leakage_warning

    dropped = [name for names in drop for name in names.split(",") if name.strip()]
    loaded = load_table(file, label, dropped, benign)
    if not keep_duplicates:
        loaded = without_duplicates(loaded)
    for note in loaded.notes:
        click.echo(note, err=True)
    if leaking := find_leaking_columns(loaded.frame, loaded.labels):
        click.echo(leakage_warning(leaking), err=True)
    return loaded


@click.group(commands=[fleet])
def emulate() -> None:
    """Try a fleet, or federated training, without hardware."""


@emulate.command()
@table_options
@click.option("--selector", default="dqn", show_default=True, help=SELECTOR_HELP)
@click.option(
    "--fault",
    type=click.Choice(["mislabel", "scale", "reverse"]),
    help="A fifth of the nodes flip their labels, or multiply their updates by 10 or -10.",
)
@dask_option
@json_object_option
def table(
    file: Path,
    label: str,
    drop: tuple[str, ...],
    benign: tuple[str, ...],
    keep_duplicates: bool,
    selector: str,
    cluster: int | str | None,
    as_json: bool,
    **config: Any,
) -> None:
    """Federate the labelled flows in FILE, a CSV table or a folder of them."""
    from tqdm import tqdm

    from sensegate_cloud.lab.simulation.table_emulation import Emulation, EmulationConfig
    from sensegate_cloud.selection.registry import create_selector

    chosen = create_selector(selector, config["target"])
    loaded = read_table(file, label, drop, benign, keep_duplicates)
    with (
        dask_client(cluster) as dask,
        tqdm(desc="training", total=config["rounds"], unit=" rounds", disable=None) as bar,
    ):
        result = Emulation(loaded, EmulationConfig(**config), chosen, dask).run(
            lambda _: bar.update()
        )
    if result.left_out:
        names = ", ".join(map(repr, result.left_out))
        why = "addresses, times, names that never recur, or columns that no cohort shares"
        click.echo(f"Left out, as {why}: {names}.", err=True)
    if not result.promoted:
        click.echo("A cloud would not put this model to use: most nodes do better alone.", err=True)
    row = result.figures()
    if as_json:
        click.echo(orjson.dumps(row))
    else:
        print_rows([rounded(row)], list(row), False, "")


def rounded(row: dict[str, Any]) -> dict[str, Any]:
    """A row with its floats rounded for display."""
    return {key: round(cell, 4) if isinstance(cell, float) else cell for key, cell in row.items()}
