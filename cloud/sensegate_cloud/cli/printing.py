"""Lists for people and for scripts. Neither holds more than a page of rows in memory."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice

import click
import orjson

Row = Mapping[str, object]

_TABLE_ROWS = 500

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON array.")


def print_rows(rows: Iterable[Row], columns: Sequence[str], as_json: bool, empty: str) -> None:
    """JSON has every key of each row. A table has `columns`, or else `empty` on standard error."""
    if as_json:
        print_json_array(orjson.dumps(row) for row in rows)
        return
    remaining = iter(rows)
    page = list(islice(remaining, _TABLE_ROWS))
    if not page:
        click.echo(empty, err=True)
    while page:
        _print_table(page, columns)
        page = list(islice(remaining, _TABLE_ROWS))


def print_json_array(items: Iterable[bytes]) -> None:
    """The items are JSON already. If they break off, the array stays unclosed."""
    write = sys.stdout.buffer.write
    started = False
    for item in items:
        write((b",\n" if started else b"[\n") + item)
        started = True
    write(b"\n]\n" if started else b"[]\n")


def _print_table(rows: Sequence[Row], columns: Sequence[str]) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False)
    for column in columns:
        table.add_column(column.replace("_", " ").upper(), overflow="fold")
    for row in rows:
        table.add_row(*(Text(_cell(row.get(column))) for column in columns))
    # Wider than any terminal, so that a row stays one line and nothing is cut.
    with (console := Console(width=1000)).capture() as drawn:
        console.print(table)
    click.echo("\n".join(line.rstrip() for line in drawn.get().splitlines()))


def _cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list):
        value = ",".join(map(str, value))
    text = "-" if value is None or value == "" else str(value)
    # Devices choose their own names, which must not steer the terminal.
    return text if text.isprintable() else repr(text)
