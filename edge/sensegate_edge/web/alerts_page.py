"""The Alerts page: open or ended alerts, with their real devices and what to do about them."""

import asyncio
import re
from collections.abc import Iterable

from aiohttp import web
from yarl import URL

from sensegate_common.web import tables
from sensegate_common.web.formatting import format_rfc3339
from sensegate_common.web.search import Query
from sensegate_edge.runtime.agent import Agent
from sensegate_edge.web.alert_rows import MAX_RECORDS, AlertRow, ended_alerts, open_alerts
from sensegate_edge.web.rendering import in_batches, render
from sensegate_edge.web.streams import list_streams

_CSV_HEADINGS = (
    *("handle", "state", "kind", "rule", "device", "building", "floor", "room", "zone"),
    *("attribute", "channel", "reason", "raised", "cleared", "acknowledged", "silenced_until"),
)
_START_OF_A_HANDLE = re.compile(r"[0-9a-f]{6,}")


async def alerts_page(agent: Agent, url: URL) -> web.Response:
    """Open alerts, or with `show=ended` the others. A search looks among both."""
    typed, wanted = url.query.get("q", "").strip().lower(), url.query.get("show")
    query = Query(typed)
    rows = [] if wanted == "ended" else open_alerts(agent)
    reads_ended = wanted == "ended" or (query and wanted != "open")
    if reads_ended:
        rows += await ended_alerts(agent)
    rows = await asyncio.to_thread(query.filter, rows, AlertRow.shown)
    if not rows and _START_OF_A_HANDLE.fullmatch(typed):  # a handle is found however old it is
        rows = open_alerts(agent, typed) + await ended_alerts(agent, typed)
    if tables.wants_csv(url.query):
        return tables.csv_download("alerts", _CSV_HEADINGS, in_batches(map(_csv_row, rows)))
    streams = [] if reads_ended else await list_streams(agent)
    is_cut_short = reads_ended and agent.pipeline.alerts.log.head > MAX_RECORDS
    return render(
        agent,
        url,
        "alerts",
        page=tables.paginate(rows, url.query),
        wanted=wanted or (None if query else "open"),
        open_alerts=len(agent.pipeline.alerts.open),
        without_alert=sum(one.state == "untrusted" and not one.has_alert for one in streams),
        closed_by_hand=len(agent.pipeline.alerts.open_alerts()) - len(agent.pipeline.alerts.open),
        sustained_windows=agent.config.trust.sustained_windows,
        max_records=MAX_RECORDS if is_cut_short else None,
    )


def _csv_row(row: AlertRow) -> Iterable[object]:
    alert, times = row.alert, (row.began, row.ended, row.acknowledged, row.silenced_until)
    return (
        *(row.handle, row.state, alert.kind, alert.rule, alert.device, *alert.place),
        *(alert.attribute, alert.channel, alert.reason, *map(format_rfc3339, times)),
    )
