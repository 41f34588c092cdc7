"""Prints a command's rows as a table, as CSV that is safe in a spreadsheet, or as JSON."""

import csv
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any

import click
import orjson

from sensegate_common.spreadsheets import spreadsheet_cell
from sensegate_edge.cli.options import json_option
from sensegate_edge.core.text import printable

MAX_COLUMN_WIDTH = 60  # a longer cell is printed whole, and does not widen the others


def with_format(command: Callable[..., None]) -> Callable[..., None]:
    """Decorator that adds --csv and --json, and passes the choice as `style`."""

    @click.option("--csv", "as_csv", is_flag=True, help="Print CSV, for a spreadsheet.")
    @json_option
    @wraps(command)
    def wrapper(as_csv: bool, as_json: bool, **options: Any) -> None:
        if as_csv and as_json:
            raise click.UsageError("Give either --csv or --json.")
        command(style="csv" if as_csv else "json" if as_json else "table", **options)

    return wrapper


def print_rows(rows: Sequence[Mapping[str, Any]], columns: Sequence[str], style: str) -> None:
    """JSON has every key of the rows. A table leaves out the columns that are empty."""
    if style == "json":
        click.echo(orjson.dumps(rows))
    elif style == "csv":
        writer = csv.writer(sys.stdout)
        writer.writerow(columns)
        writer.writerows([spreadsheet_cell(row[key]) for key in columns] for row in rows)
    elif rows:
        shown = [key for key in columns if any(row[key] is not None for row in rows)]
        lines = [[key.upper() for key in shown]]
        lines += [["" if r[key] is None else printable(str(r[key])) for key in shown] for r in rows]
        widths = [min(max(map(len, cells)), MAX_COLUMN_WIDTH) for cells in zip(*lines, strict=True)]
        click.echo("\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines))
