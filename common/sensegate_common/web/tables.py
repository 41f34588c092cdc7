"""Splits a table's rows into pages, and sends all of them as a CSV download."""

import csv
import io
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from aiohttp import web

from sensegate_common.errors import UserError
from sensegate_common.spreadsheets import json_style_cell

ROWS_ON_A_PAGE = 50
_MAX_DIGITS = 15

Rows = Iterable[Iterable[object]]


class Page(NamedTuple):
    """One page of rows, for the `pager` macro.

    Attributes:
        number: Counts from 1.
        start: The number of rows on earlier pages.
        total: The number of rows on all pages, or None if they have not been counted.
    """

    rows: Sequence[Any]
    number: int
    start: int
    has_more: bool
    total: int | None = None


def query_number(query: Mapping[str, str], name: str) -> int | None:
    """A whole number from a URL's query, or None if it is absent. Raises UserError."""
    if not (text := query.get(name)):
        return None
    if not text.removeprefix("-").isdecimal() or len(text) > _MAX_DIGITS:
        raise UserError(f"The {name} in this address is not a number.")
    return int(text)


def page_number(query: Mapping[str, str]) -> int:
    """The page that a URL's query asks for. Raises UserError."""
    return max(query_number(query, "page") or 1, 1)


def paginate(rows: Sequence[Any], query: Mapping[str, str], size: int = ROWS_ON_A_PAGE) -> Page:
    """The page that a URL's query asks for, or the last one if there are no longer as many."""
    number = min(page_number(query), max(len(rows) - 1, 0) // size + 1)
    start = (number - 1) * size
    return Page(rows[start : start + size], number, start, len(rows) > start + size, len(rows))


def wants_csv(query: Mapping[str, str]) -> bool:
    """Whether the URL is that of the `pager` macro's download link."""
    return query.get("format") == "csv"


def csv_download(
    name: str, headings: Sequence[str], rows: Rows | AsyncIterable[Rows]
) -> web.Response:
    """Respond with a CSV file, in which no text can run as a spreadsheet's formula.

    Args:
        name: The file's name without its ending. It must not be a user's text.
        rows: The rows, or batches of them, which are sent one at a time.
    """

    async def parts() -> AsyncIterator[bytes]:
        yield _as_csv([headings])
        if isinstance(rows, AsyncIterable):
            async for batch in rows:
                yield _as_csv(batch)
        else:
            yield _as_csv(rows)

    headers = {
        "Content-Type": "text/csv; charset=utf-8",
        "Content-Disposition": f'attachment; filename="{name}.csv"',
    }
    return web.Response(body=parts(), headers=headers)


def _as_csv(rows: Rows) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(map(json_style_cell, row) for row in rows)
    return text.getvalue().encode(errors="replace")
