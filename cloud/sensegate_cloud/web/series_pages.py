"""The dashboard's Readings page, and the page of each series (one field of one device)."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from sqlalchemy import Connection, RowMapping

from sensegate_cloud.web import series_queries as queries
from sensegate_cloud.web.page_types import Csv, Html, PageRequest
from sensegate_cloud.web.series_index import Entry
from sensegate_cloud.web.series_queries import Point, Reading
from sensegate_common.web.charts import Chart, Line, lay_out_chart
from sensegate_common.web.formatting import format_rfc3339
from sensegate_common.web.search import searchable
from sensegate_common.web.spans import SPANS, Span, choose_span
from sensegate_common.web.tables import (
    ROWS_ON_A_PAGE,
    Page,
    page_number,
    paginate,
    query_number,
    wants_csv,
)

MAX_CHARTED_READINGS = 12_000  # a span with more is charted from samples
_SAMPLES = 800
_CARDS_ON_A_PAGE = 12
_READINGS_IN_A_CARD = 200
_ROWS_PER_CSV_BATCH = 2000
_CSV_SERIES = ("node", "device", "building", "floor", "room", "zone", "attribute", "channel")
_CSV_UNIT = ("unit", "unit_guessed", "unit_doubtful")
_CSV_READING = ("trust", "verdict", "reason", "time_replaced", "time_unknown")


class Card(NamedTuple):
    """A series with its latest reading, and a chart of those before it."""

    series: RowMapping
    latest: Reading | None
    plot: Chart | None


def readings_page(connection: Connection, request: PageRequest) -> Html:
    """A card for each series."""
    return Html("readings", {"cards": find_cards(connection, request, _CARDS_ON_A_PAGE)})


def find_cards(connection: Connection, request: PageRequest, size: int) -> Page:
    """The page of cards that a URL's `node`, `q` and `page` ask for."""
    page = paginate(_matching_series(connection, request), request.query, size)
    return page._replace(rows=[_card(connection, entry.id) for entry in page.rows])


def series_page(connection: Connection, request: PageRequest) -> Html | Csv:
    """The readings of a span of time as a chart and a table, or those whose time is hidden."""
    series = queries.get_series(connection, query_number(request.query, "id") or 0)
    id_, query = series["id"], request.query
    span = None
    if not query.get("untimed"):
        span = _span(connection, id_, {"span": _default_span(connection, id_), **query})
    if wants_csv(query):
        headings = ("time", "value", *_CSV_UNIT, *_CSV_READING, *_CSV_SERIES)
        spans = [span, None] if span and span.name == "all" else [span]
        return Csv(f"series-{id_}", headings, _csv_batches(series, spans))
    points: list[Point] = []
    sample_seconds = None
    if span and queries.has_more_than(connection, id_, span, MAX_CHARTED_READINGS):
        sample_seconds = math.ceil((span.end - span.start) / _SAMPLES)
        points = queries.sampled_points(connection, id_, span, sample_seconds)
    elif span:
        points = queries.newest_points(connection, id_, span, MAX_CHARTED_READINGS)
    number = page_number(query)
    start = (number - 1) * ROWS_ON_A_PAGE
    rows = queries.newest(connection, id_, span, ROWS_ON_A_PAGE + 1, start)
    values = {
        "series": series,
        "latest": _latest(connection, id_, _span(connection, id_, {"span": "all"})),
        "span": span,
        "plot": _chart(series, points, span and (span.start, span.end)),
        "sample_seconds": sample_seconds,
        "readings": Page(rows[:ROWS_ON_A_PAGE], number, start, len(rows) > ROWS_ON_A_PAGE),
        "has_untimed": bool(queries.newest(connection, id_, None, 1)),
    }
    return Html("series", values)


def _matching_series(connection: Connection, request: PageRequest) -> list[Entry]:
    entries, search = request.series_index.entries(connection), request.search
    if node := request.query.get("node"):
        entries = [entry for entry in entries if entry.node == node]
    latest = None
    for term in search.terms:
        found = [entry for entry in entries if term.search(entry.text)]
        if entries and not found:  # it may be about the latest readings, which are slower to read
            latest = latest or queries.latest_words(connection)
            found = [one for one in entries if term.search(searchable(*latest.get(one.id, ())))]
        entries = found
    return entries


def _span(connection: Connection, series_id: int, query: Mapping[str, str]) -> Span | None:
    """The span that a URL's query asks for, or None if no reading has a time."""
    first, last = (queries.time_of(connection, series_id, place) for place in (0, -1))
    return None if first is None or last is None else choose_span(query, first, last)


def _default_span(connection: Connection, series_id: int) -> str:
    """The longest span in which every reading is charted. It is empty if all are."""
    last, beyond = (
        queries.time_of(connection, series_id, place) for place in (-1, -1 - MAX_CHARTED_READINGS)
    )
    if last is None or beyond is None:
        return ""
    return next((name for name in reversed(SPANS) if SPANS[name] <= last - beyond), "hour")


def _latest(connection: Connection, series_id: int, whole: Span | None) -> Reading | None:
    """The reading with the latest time. An untimed one counts by its arrival."""
    found = [
        one for span in {whole, None} for one in queries.newest(connection, series_id, span, 1)
    ]
    return max(found, key=lambda one: one.arrival if one.time is None else one.time, default=None)


def _card(connection: Connection, series_id: int) -> Card:
    series = queries.get_series(connection, series_id)
    whole = _span(connection, series_id, {"span": "all"})
    points = whole and queries.newest_points(connection, series_id, whole, _READINGS_IN_A_CARD)
    return Card(series, _latest(connection, series_id, whole), _chart(series, points or [], None))


def _chart(
    series: RowMapping, points: list[Point], x_range: tuple[float, float] | None
) -> Chart | None:
    return lay_out_chart([Line("Value", points)], series["attribute"], series["unit"], x_range)


def _csv_batches(series: RowMapping, spans: list[Span | None]) -> Callable[[Connection], list[Any]]:
    """A function that gives the next rows of these spans, oldest first."""
    unit, origin = ([series[key] for key in keys] for keys in (_CSV_UNIT, _CSV_SERIES))
    last: Reading | None = None

    def row(one: Reading) -> list[object]:
        cells = (getattr(one, key) for key in _CSV_READING)
        return [format_rfc3339(one.time), one.value, *unit, *cells, *origin]

    def next_rows(connection: Connection) -> list[Any]:
        nonlocal last
        while spans:
            found = queries.oldest_after(
                connection, series["id"], spans[0], last, _ROWS_PER_CSV_BATCH
            )
            if found:
                last = found[-1]
                return list(map(row, found))
            del spans[0]
            last = None
        return []

    return next_rows
