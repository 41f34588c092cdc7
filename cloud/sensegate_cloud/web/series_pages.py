"""The dashboard's Readings page, and the page of each series (one field of one device)."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, RowMapping

from sensegate_cloud.web import series_queries as queries
from sensegate_cloud.web.alert_queries import silent_devices
from sensegate_cloud.web.page_types import Csv, Html, PageRequest
from sensegate_cloud.web.series_index import Entry
from sensegate_cloud.web.series_queries import Point, Reading
from sensegate_common.web.charts import Chart, Line, lay_out_chart
from sensegate_common.web.formatting import explain_unknown, format_rfc3339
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
from sensegate_models.attributes.vocabulary import STANDARD

MAX_CHARTED_READINGS = 12_000  # a span with more is charted from samples
_SAMPLES = 800
_CARDS_ON_A_PAGE = 12
_READINGS_IN_A_CARD = 200
_ROWS_PER_CSV_BATCH = 2000
_SERIES_PER_CSV_BATCH = 100
_CSV_SERIES = ("node", "device", "building", "floor", "room", "zone", "attribute", "channel")
_CSV_UNIT = ("unit", "unit_guessed", "unit_doubtful")
_CSV_READING = ("trust", "verdict", "reason", "time_replaced", "time_unknown")
_CSV_HEADINGS = ("time", "value", *_CSV_UNIT, *_CSV_READING, *_CSV_SERIES)


class Card(NamedTuple):
    """A series with its latest reading, and a chart of those before it.

    Attributes:
        is_silent: Its device has an open `silent` alert, which outweighs the last verdict.
    """

    series: RowMapping
    latest: Reading | None
    plot: Chart | None
    is_silent: bool


def readings_page(connection: Connection, request: PageRequest) -> Html | Csv:
    """A card for each series. The download has the latest reading of each."""
    if wants_csv(request.query):
        entries = _matching_series(connection, request)
        return Csv("latest-readings", (*_CSV_HEADINGS, "silent"), _latest_csv_batches(entries))
    return Html("readings", {"cards": find_cards(connection, request, _CARDS_ON_A_PAGE)})


def find_cards(connection: Connection, request: PageRequest, size: int) -> Page:
    """The page of cards that a URL's `node`, `q` and `page` ask for."""
    page = paginate(_matching_series(connection, request), request.query, size)
    silent = silent_devices(connection)
    cards = [_card(connection, one.id, (one.node, one.device) in silent) for one in page.rows]
    return page._replace(rows=cards)


def reason_for(reading: Reading, series: RowMapping) -> str | None:
    """The reason for a reading's verdict, or why readings like it are never judged."""
    if reading.reason or reading.verdict != "unknown":
        return reading.reason
    known = STANDARD.get(attribute := series["attribute"])
    return explain_unknown(attribute, reading.value, known is not None and known.kind == "label")


def series_page(connection: Connection, request: PageRequest) -> Html | Csv:
    """The readings of a span of time as a chart and a table, or those whose time is hidden."""
    series = queries.get_series(connection, query_number(request.query, "id") or 0)
    id_, query = series["id"], request.query
    span = None
    if not query.get("untimed"):
        span = _span(connection, id_, {"span": _default_span(connection, id_), **query})
    if wants_csv(query):
        spans = [span, None] if span and span.name == "all" else [span]
        return Csv(f"series-{id_}", _CSV_HEADINGS, _csv_batches(series, spans))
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
        "is_silent": (series["node"], series["device"]) in silent_devices(connection),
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
            latest = latest or _latest_words(connection, entries)
            found = [one for one in entries if term.search(searchable(*latest.get(one.id, ())))]
        entries = found
    return entries


def _latest_words(connection: Connection, entries: list[Entry]) -> dict[int, Sequence[str | None]]:
    """What cards show of their latest readings, where "silent" takes the place of the verdict."""
    words, silent = queries.latest_words(connection), silent_devices(connection)
    for one in entries:
        if (one.node, one.device) in silent:
            words[one.id] = "silent", *words.get(one.id, ())[1:]
    return words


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


def _card(connection: Connection, series_id: int, is_silent: bool) -> Card:
    series = queries.get_series(connection, series_id)
    whole = _span(connection, series_id, {"span": "all"})
    points = whole and queries.newest_points(connection, series_id, whole, _READINGS_IN_A_CARD)
    plot = _chart(series, points or [], None)
    return Card(series, _latest(connection, series_id, whole), plot, is_silent)


def _chart(
    series: RowMapping, points: list[Point], x_range: tuple[float, float] | None
) -> Chart | None:
    return lay_out_chart([Line("Value", points)], series["attribute"], series["unit"], x_range)


def _csv_row(series: RowMapping, reading: Reading) -> list[object]:
    return [
        *(format_rfc3339(reading.time), reading.value, *(series[key] for key in _CSV_UNIT)),
        *(getattr(reading, key) for key in _CSV_READING),
        *(series[key] for key in _CSV_SERIES),
    ]


def _latest_csv_batches(entries: list[Entry]) -> Callable[[Connection], list[Any]]:
    """A function that gives the latest readings of the next few series."""
    remaining = iter(entries)

    def next_rows(connection: Connection) -> list[Any]:
        silent, rows = silent_devices(connection), []
        for one in remaining:
            if latest := _latest(connection, one.id, _span(connection, one.id, {"span": "all"})):
                row = _csv_row(queries.get_series(connection, one.id), latest)
                rows.append([*row, (one.node, one.device) in silent])
            if len(rows) == _SERIES_PER_CSV_BATCH:
                break
        return rows

    return next_rows


def _csv_batches(series: RowMapping, spans: list[Span | None]) -> Callable[[Connection], list[Any]]:
    """A function that gives the next rows of these spans, oldest first."""
    last: Reading | None = None

    def next_rows(connection: Connection) -> list[Any]:
        nonlocal last
        while spans:
            found = queries.oldest_after(
                connection, series["id"], spans[0], last, _ROWS_PER_CSV_BATCH
            )
            if found:
                last = found[-1]
                return [_csv_row(series, one) for one in found]
            del spans[0]
            last = None
        return []

    return next_rows
