"""Lists for people and for scripts. Neither holds more than a page of rows in memory."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import Any

import click
import orjson
from rich.cells import cell_len

Row = Mapping[str, object]

_TABLE_ROWS = 100
_WIDEST = 60  # a longer cell is printed whole, but does not widen its column

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON array.")
json_object_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")


def print_rows(rows: Iterable[Row], columns: Sequence[str], as_json: bool, empty: str) -> None:
    """JSON has every key of each row. A table has `columns`, or else `empty` on standard error."""
    if as_json:
        print_json_array(orjson.dumps(row) for row in rows)
        return
    # rich's Table is too slow for long lists, so only its measure of text is used.
    heading = [column.replace("_", " ").upper() for column in columns]
    lines = ([_cell(row.get(column)) for column in columns] for row in rows)
    widths = [0] * len(columns)
    while page := list(islice(lines, _TABLE_ROWS)):
        needed = [
            max(width, min(_WIDEST, max(map(cell_len, cells))))
            for width, *cells in zip(widths, heading, *page, strict=True)
        ]
        if needed != widths:
            widths = needed
            page.insert(0, heading)
        click.echo("\n".join(_aligned(cells, widths) for cells in page))
    if not any(widths):
        click.echo(empty, err=True)


def print_object(
    row: Mapping[str, Any], tables: Mapping[str, Sequence[str]], as_json: bool
) -> None:
    """A line for each key. Those in `tables` hold rows, and follow with these columns."""
    if as_json:
        click.echo(orjson.dumps(row))
        return
    width = max(map(len, row)) + 2
    for key, value in row.items():
        if key not in tables:
            click.echo(f"{key.replace('_', ' ').capitalize() + ':':{width}}{_cell(value)}")
    for key, columns in tables.items():
        if row[key]:
            click.echo(f"\n{key.capitalize()}:")
            print_rows(row[key], columns, False, "")


def print_json_array(items: Iterable[bytes]) -> None:
    """The items are JSON already. If they break off, the array stays unclosed."""
    write = sys.stdout.buffer.write
    started = False
    for item in items:
        write((b",\n" if started else b"[\n") + item)
        started = True
    write(b"\n]\n" if started else b"[]\n")


def _aligned(cells: Sequence[str], widths: Sequence[int]) -> str:
    pairs = zip(cells, widths, strict=True)
    return "  ".join(cell + " " * (width - cell_len(cell)) for cell, width in pairs).rstrip()


def _cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, dict):
        value = [f"{key}={item}" for key, item in value.items()]
    if isinstance(value, list):
        value = ",".join(map(str, value))
    text = "-" if value is None or value == "" else str(value)
    # Devices choose their own names, which must not steer the terminal.
    return text if text.isprintable() else repr(text)
