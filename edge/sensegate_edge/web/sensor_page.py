"""A sensor's page: its values and verdicts, what was expected, its neighbours and its alerts."""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence

from aiohttp import web
from yarl import URL

from sensegate_common.errors import UserError
from sensegate_common.web import tables
from sensegate_common.web.charts import Chart, Line, lay_out_chart
from sensegate_common.web.formatting import format_rfc3339
from sensegate_common.web.spans import Span, choose_span
from sensegate_edge.pipeline.latest_readings import latest_by_stream
from sensegate_edge.pipeline.score.evidence import Finding
from sensegate_edge.pipeline.score.streams import Quantity
from sensegate_edge.runtime.agent import Agent
from sensegate_edge.store.history import HistoryPoint, StreamKey
from sensegate_edge.web.alert_rows import AlertRow, ended_alerts, open_alerts
from sensegate_edge.web.rendering import in_batches, render
from sensegate_edge.web.sensor_history import (
    Limits,
    Source,
    expected_lines,
    neighbour_lines,
    read_span,
)
from sensegate_edge.web.streams import StreamRow, list_streams, share_read

_MAX_ALERTS_LISTED = 20
_MAX_SIBLINGS_LISTED = 24
_QUICK, _WHOLE = Limits(0.12, 10_000), Limits(20, 300_000)


async def sensor_page(agent: Agent, url: URL) -> web.Response:
    """The stream that the query names by `device`, `attribute`, `channel` and `path`."""
    device, state_dir = url.query.get("device", ""), agent.context.state_dir
    siblings = await list_streams(agent, device)
    row = _choose_stream(siblings, url.query)
    alerts = await _alerts_of(agent, device, row)
    if row is None:
        if not alerts and share_read(agent) == 1:
            raise UserError("The gateway knows no such sensor. It may be erased, or long silent.")
        return render(agent, url, "sensor_gone", device=device, alerts=alerts)

    quantity = Quantity(*row.field[:3])
    source = Source(state_dir, device, StreamKey(*quantity, row.id[3]))
    findings = agent.pipeline.scorer.evidence(device).get(quantity, ())
    last = row.sample.time
    first = agent.pipeline.latest.first_times.get(device, last)
    if tables.wants_csv(url.query):
        span = choose_span(url.query, first, last)
        headings = "time", "value", "unit", "trust", "verdict", "reason"
        return tables.csv_download("readings", headings, _csv_batches(source, span))

    compared = [(n.device, n.channel) for one in reversed(findings) for n in one.neighbours]
    compared += [(n, key.channel) for n, key in agent.pipeline.scorer.neighbours(device, quantity)]
    neighbours = [
        Source(state_dir, name, source.key._replace(channel=channel))
        for name, channel in dict.fromkeys(compared)
    ]
    names = {one.device for one in neighbours}
    latest = latest_by_stream(e for e in agent.pipeline.latest.entries() if e[0].device in names)
    keys = ((one.device, quantity.attribute, one.key.channel, None) for one in neighbours)
    limits = _WHOLE if url.query.get("whole") else _QUICK
    span, points, is_cut_short = await asyncio.to_thread(
        read_span, source, url.query, first, last, limits
    )
    if span.start < last <= span.end and not (points and points[-1].time >= last):
        points.append(HistoryPoint(last, row.value, *row.judgement[:3]))  # it is not yet committed
    x_range = (points[0].time if is_cut_short and points else span.start), span.end
    plot = await asyncio.to_thread(_chart, source, points, neighbours, findings, x_range, limits)
    return render(
        agent,
        url,
        "sensor",
        row=row,
        siblings=siblings[:_MAX_SIBLINGS_LISTED],
        streams=len(siblings),
        span=span,
        plot=plot,
        is_cut_short=is_cut_short,
        untrusted=sum(point.verdict == "untrusted" for point in points),
        page=tables.paginate(points[::-1], url.query),
        findings=findings[::-1],
        neighbours=[latest[key] for key in keys if key in latest],
        alerts=alerts,
    )


def _choose_stream(rows: Sequence[StreamRow], query: Mapping[str, str]) -> StreamRow | None:
    wanted = query.get("attribute"), query.get("channel"), query.get("path")
    return next((row for row in rows if wanted[0] is None or row.id[1:] == wanted), None)


async def _alerts_of(agent: Agent, device: str, row: StreamRow | None) -> list[AlertRow]:
    """The newest alerts on the stream or on its whole device, the open ones first."""
    rows = open_alerts(agent, device) + await ended_alerts(agent, device)
    return [
        one
        for one in rows
        if one.alert.device == device
        and (
            not (row and one.alert.attribute)
            or (one.alert.attribute, one.alert.channel) == row.id[1:3]
        )
    ][:_MAX_ALERTS_LISTED]


def _chart(
    source: Source,
    points: Sequence[HistoryPoint],
    neighbours: Sequence[Source],
    findings: Sequence[Finding],
    x_range: tuple[float, float],
    limits: Limits,
) -> Chart | None:
    lines = [
        Line("Value", [(one.time, one.value, one.verdict) for one in points]),
        *expected_lines(findings),
        *neighbour_lines(neighbours, findings, x_range, limits.seconds / 2, limits.points),
    ]
    return lay_out_chart(lines, source.key.attribute, source.key.unit, x_range)


async def _csv_batches(source: Source, span: Span) -> AsyncIterator[tables.Rows]:
    batches, unit = source.batches(span.start, span.end), source.key.unit
    while (points := await asyncio.to_thread(next, batches, None)) is not None:
        rows = ((format_rfc3339(one.time), one.value, unit, *one[2:]) for one in points)
        async for batch in in_batches(rows):
            yield batch
