"""The Set aside page: the messages that could not be read, and the releases that were refused."""

import asyncio
from collections.abc import Iterable

from aiohttp import web
from yarl import URL

from sensegate_common.web import tables
from sensegate_common.web.formatting import format_rfc3339, shorten
from sensegate_common.web.search import Query
from sensegate_edge.runtime.agent import Agent
from sensegate_edge.store.records import Rejected
from sensegate_edge.store.report import read_rejected
from sensegate_edge.web.rendering import render

_MAX_REJECTED = 500
_MAX_PAYLOAD_CHARS = 2000


async def set_aside_page(agent: Agent, url: URL) -> web.Response:
    """The newest messages and releases that were set aside, each with the reason."""
    log, query = agent.pipeline.rejects.log, Query(url.query.get("q", ""))
    unsaved = log.in_memory(log.durable)

    def matching() -> list[Rejected]:
        saved = read_rejected(agent.context.state_dir, _MAX_REJECTED)
        both = saved if saved[-1:] == unsaved[-1:] else saved + unsaved  # a commit may have come
        newest_first = reversed(both[-_MAX_REJECTED:])
        return query.filter(newest_first, lambda one: (one.topic, one.output, one.reason))

    rows = await asyncio.to_thread(matching)
    if tables.wants_csv(url.query):
        headings = "time", "topic", "output", "reason", "payload"
        return tables.csv_download("set-aside", headings, map(_csv_row, rows))
    page = tables.paginate(rows, url.query)
    page = page._replace(rows=[(one, _payload(one)) for one in page.rows])
    total = agent.pipeline.totals.rejected
    return render(agent, url, "set_aside", page=page, total=total, max_rows=_MAX_REJECTED)


def _payload(rejected: Rejected) -> str:
    return shorten(rejected.payload_bytes.decode(errors="backslashreplace"), _MAX_PAYLOAD_CHARS)


def _csv_row(one: Rejected) -> Iterable[object]:
    return format_rfc3339(one.arrival), one.topic, one.output, one.reason, _payload(one)
