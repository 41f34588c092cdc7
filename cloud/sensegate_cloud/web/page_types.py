"""What a page of the dashboard is given, and what it returns.

A page is a function that runs in a thread, within one database transaction, and changes nothing.
It raises UserError if its URL names something that does not exist.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection

from sensegate_cloud.web.series_index import SeriesIndex
from sensegate_common.web.search import Query


class PageRequest(NamedTuple):
    """The URL's query, and the server's state.

    Attributes:
        connected: The nodes (gateways) that are connected now, to any replica.
    """

    query: Mapping[str, str]
    connected: frozenset[str]
    series_index: SeriesIndex

    @property
    def search(self) -> Query:
        return Query(self.query.get("q", ""))


class Html(NamedTuple):
    """A template's name, and its values."""

    template: str
    values: dict[str, Any]


class Csv(NamedTuple):
    """A download. `rows` may be a function, which gives the next rows until none are left."""

    name: str
    headings: Sequence[str]
    rows: list[Any] | Callable[[Connection], list[Any]]


PageFunction = Callable[[Connection, PageRequest], Html | Csv]
