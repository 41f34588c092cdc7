"""`sensegate-edge score`: runs the agent's trust scorer over a table of recorded readings."""

import csv
import sys
from importlib.util import find_spec
from math import inf
from pathlib import Path

import click
import orjson

from sensegate_common.errors import UserError
from sensegate_common.spreadsheets import spreadsheet_cell
from sensegate_edge.cli.options import FILE, json_option, parse_time_option
from sensegate_edge.cli.score_table import interpret_columns, read_rows
from sensegate_edge.config import Config, load_config
from sensegate_edge.core.timestamps import format_time
from sensegate_edge.formats.table import open_table
from sensegate_edge.pipeline.interpret import Interpreter
from sensegate_edge.pipeline.score import Scorer
from sensegate_edge.pipeline.score.recorded import score_windows
from sensegate_models.runtimes import open_runtime

HEADER = ("sensor", "attribute", "start", "end", "trust", "verdict", "reason")


@click.command()
@click.argument("file", type=FILE)
@click.argument("more_values", nargs=-1, metavar="")
@click.option("--sensor", required=True, metavar="COL", help="The column that names the sensor.")
@click.option("--time", required=True, metavar="COL", help="The column of times.")
@click.option(
    "--value", "values", required=True, multiple=True, metavar="COL...", help="Columns to score."
)
@click.option("--calibrate-until", metavar="TIME", help="Take the readings before this as normal.")
@click.option(
    "--plot",
    type=click.Path(dir_okay=False, path_type=Path),
    is_flag=False,
    flag_value="trust.png",
    help="Draw each series and its distrusted spans, in this file or trust.png.",
)
@click.option("--config", "config_path", type=FILE, help="Use this agent's zone and settings.")
@json_option
def score(
    file: Path,
    more_values: tuple[str, ...],
    sensor: str,
    time: str,
    values: tuple[str, ...],
    calibrate_until: str | None,
    plot: Path | None,
    config_path: Path | None,
    as_json: bool,
) -> None:
    """Score a table of readings as the agent would, and print a row for each two-hour window.

    \b
    Example:
      sensegate-edge score lab.csv --sensor mote --time timestamp --value temperature humidity
    """
    if plot and not find_spec("matplotlib"):
        raise UserError("--plot needs matplotlib. Install it with: pip install 'sensegate[plot]'")
    config = load_config(config_path) if config_path else Config()
    until = (
        parse_time_option("--calibrate-until", calibrate_until, config.zone)
        if calibrate_until
        else -inf
    )
    with open_table(file) as table:
        asked = [
            part
            for name in values + more_values
            for part in ([name] if name in table.columns else name.split(","))
        ]
        columns = list(dict.fromkeys(table.column(name) for name in asked))
        rows = read_rows(table, sensor, time, columns, config.zone)
        headers = [table.columns[index] for index in columns]
    if calibrate_until and not rows[0][0] < until <= rows[-1][0]:
        first, last = format_time(rows[0][0]), format_time(rows[-1][0])
        raise UserError(
            f"--calibrate-until is outside the table. Use a time from {first} to {last}."
        )

    runtime = open_runtime(config.runtime)
    interpreter = Interpreter(runtime, config.zone, config.vocabulary, config.field)
    names, layout, vocabulary = interpret_columns(headers, rows, interpreter, config.vocabulary)
    scorer = Scorer(config.trust, runtime, vocabulary)
    scorer.calibrate_until = until
    windows = list(score_windows(scorer, layout, rows))
    lines = (
        (
            one.sensor,
            names[one.field],
            format_time(one.start),
            format_time(one.end),
            *one.judgement[:3],
        )
        for one in windows
    )
    if as_json:
        click.echo(orjson.dumps([dict(zip(HEADER, line, strict=True)) for line in lines]))
    else:
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerow(HEADER)
        writer.writerows(map(spreadsheet_cell, line) for line in lines)
    if plot:
        # Imported here because matplotlib is optional.
        from sensegate_edge.cli.score_plot import draw

        draw(plot, names, rows, windows)
        click.echo(f"The plot is in {plot}.", err=True)
