"""The dashboard's Alerts page: what each alert is, when it began and ended, and what to do."""

import time
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

from sqlalchemy import Connection, RowMapping

from sensegate_cloud.store import silences
from sensegate_cloud.web import alert_queries
from sensegate_cloud.web.page_types import Csv, Html, PageRequest
from sensegate_cloud.web.policy_words import reported_policy
from sensegate_common.alerts.kinds import ABOUT_GATEWAY
from sensegate_common.alerts.wording import meaning_of
from sensegate_common.web.formatting import format_place, format_quantity, format_rfc3339
from sensegate_common.web.search import searchable
from sensegate_common.web.tables import ROWS_ON_A_PAGE, Page, paginate, wants_csv
from sensegate_models.privacy.buckets import MIN_BUCKET_SECONDS

Alert = dict[str, Any]

_SEARCHED = (
    *("node", "kind", "rule", "reason", "acknowledged_by", "device", "attribute", "channel"),
    *("building", "floor", "room", "zone"),
)
_CSV_COLUMNS = (*_SEARCHED, "handle", "advice")
_CSV_TIMES = ("began", "began_by", "ended", "ended_by")
# The longest that a bucket lasts, at each Temporal level.
_BUCKET_SECONDS = (31 * 86400, 31 * 86400, 86400, 3600, MIN_BUCKET_SECONDS)


class Moment(NamedTuple):
    """What the cloud knows of when something happened, in Unix seconds.

    It was at `earliest` if `latest` is None, and otherwise between the two. If the policy hides
    times, `earliest` is None and `latest` is when the cloud heard of it.
    """

    earliest: float | None
    latest: float | None


def alerts_page(connection: Connection, request: PageRequest) -> Html | Csv:
    """The open alerts, or the cleared ones."""
    if wants_csv(request.query):
        rows = [
            [
                *(alert[key] for key in _CSV_COLUMNS),
                *(
                    format_rfc3339(at)
                    for key in ("began", "ended")
                    for at in alert[key] or [None] * 2
                ),
            ]
            for alert in _load(connection, _matching_ids(connection, request))
        ]
        return Csv("alerts", _CSV_COLUMNS + _CSV_TIMES, rows)
    cleared = _state(request) == "cleared"
    return Html("alerts", {"alerts": find_alerts(connection, request), "cleared": cleared})


def find_alerts(connection: Connection, request: PageRequest, size: int = ROWS_ON_A_PAGE) -> Page:
    """The page of alerts that a URL's `state`, `node`, `q` and `page` ask for."""
    page = paginate(_matching_ids(connection, request), request.query, size)
    return page._replace(rows=_load(connection, page.rows))


def _state(request: PageRequest) -> str:
    return "cleared" if request.query.get("state") == "cleared" else "raised"


def _matching_ids(connection: Connection, request: PageRequest) -> Sequence[int]:
    state, node, search = _state(request), request.query.get("node"), request.search
    if not search:
        return alert_queries.list_ids(connection, state, node)

    @cache  # many alerts differ only in their node and handle
    def text_of(*cells: Any) -> str:
        kind, rule, reason, operator, device, attribute, channel, *place = cells
        what = meaning_of({"kind": kind, "rule": rule, "attribute": attribute}).what
        handling = operator and f"acknowledged by {operator}"
        quantity = format_quantity(attribute, channel)
        where = format_place(*place)
        return searchable(kind, rule, what, reason, handling, device, attribute, quantity, where)

    rows = alert_queries.list_texts(connection, state, node, _SEARCHED)
    return [
        id_
        for id_, handle, last_reason, name, *cells in rows
        if search.matches(f"{searchable(name, handle, last_reason)}|{text_of(*cells)}")
    ]


def _load(connection: Connection, ids: Sequence[int]) -> list[Alert]:
    silenced = silences.in_force(connection, time.time())
    return [
        {
            **row,
            **meaning_of(dict(row))._asdict(),
            "began": _moment(row, "") if row["state"] == "raised" else None,
            "ended": _moment(row, "last_") if row["last_state"] == "cleared" else None,
            "silenced_until": silences.end_for(row, silenced),
            "is_about_gateway": row["kind"] in ABOUT_GATEWAY,
            "readings_query": _readings_query(row),
        }
        for row in alert_queries.load(connection, ids)
    ]


def _readings_query(row: RowMapping) -> dict[str, str]:
    """The query for the Readings page that finds the series that an alert may be about."""
    place = format_place(row["building"], row["floor"], row["room"], row["zone"])
    words = row["device"] or place, format_quantity(row["attribute"], row["channel"])
    return {"node": row["node"], "q": " ".join(filter(None, words))}


def _moment(row: RowMapping, prefix: str) -> Moment:
    start, end, arrival, reason = (
        row[prefix + key] for key in ("time", "time_end", "arrival", "reason")
    )
    if start is None:
        return Moment(None, arrival)
    if end is not None:
        return Moment(start, end)
    # Version 0.1.0 sent no bucket's end. Its alerts have a reason only if their time is exact.
    policy = reported_policy(row["policy"])
    is_round = row["kind"] in ("untrusted", "silent") and start % MIN_BUCKET_SECONDS == 0
    if is_round and not reason and policy and policy.aggregates:
        return Moment(start, start + _BUCKET_SECONDS[policy.temporal])
    return Moment(start, None)
