"""What an operator can do with alerts: acknowledge, silence and close them.

An alert is identified by its node (the gateway) and its handle, an opaque id.
"""

from sqlalchemy import Connection, RowMapping, bindparam

from sensegate_cloud.store import alerts, node_selection, silences
from sensegate_cloud.store.locks import advisory_lock
from sensegate_cloud.store.schema import alerts as table
from sensegate_common.alerts.silences import MAX_SILENCE
from sensegate_common.errors import UserError
from sensegate_proto.v1.operator_pb2 import Alerts, SilenceAlertsRequest

MAX_HANDLES = 1000


def acknowledge(connection: Connection, wanted: Alerts, operator: str, now: float) -> int:
    """Note that an operator is dealing with open alerts. Returns their number."""
    if rows := _select(connection, wanted, with_cleared=False):
        change = table.update().where(table.c.id == bindparam("row"))
        change = change.values(acknowledged=now, acknowledged_by=operator)
        connection.execute(change, [{"row": row["id"]} for row in rows])
    return len(rows)


def close(connection: Connection, wanted: Alerts, operator: str, now: float) -> int:
    """Clear open alerts, although their gateway may still have them. Returns their number."""
    rows = _select(connection, wanted, with_cleared=False)
    reason = f"Closed by the operator {operator}."
    alerts.add_copies(connection, rows, alerts.clearing(reason, now))
    return len(rows)


def silence(connection: Connection, request: SilenceAlertsRequest, now: float) -> int:
    """Begin silences, or with no duration end them. Returns their number."""
    wanted, seconds = request.alerts, request.duration.ToNanoseconds() / 1e9
    if not 0 <= seconds <= MAX_SILENCE.total_seconds():
        raise UserError(f"A silence may last {MAX_SILENCE.days} days at most.")
    advisory_lock(connection, "alerts")
    ends = silences.in_force(connection, now)
    if not wanted.all or wanted.handles:
        # An alert that comes and goes may be cleared just now.
        scopes = set(map(silences.scope_of, _select(connection, wanted, with_cleared=True)))
    else:
        names = _chosen_nodes(connection, wanted)
        scopes = {(node, silences.EVERY) for node in names or [silences.EVERY]}
        if not seconds:
            scopes = {scope for scope in ends if not names or scope[0] in names}
    if not seconds and not (scopes := scopes & ends.keys()):
        wider = " To end those of whole nodes or of the fleet, give --all alone." if ends else ""
        raise UserError(f"There is no such silence.{wider}")
    silences.put(connection, scopes, now + seconds)
    alerts.end_silences(connection, now)
    return len(scopes)


def _chosen_nodes(connection: Connection, wanted: Alerts) -> set[str]:
    """Empty if the request does not narrow the nodes."""
    is_narrowed = wanted.nodes.names or wanted.nodes.selector
    return set(node_selection.select_at_least_one(connection, wanted.nodes) if is_narrowed else ())


def _select(connection: Connection, wanted: Alerts, with_cleared: bool) -> list[RowMapping]:
    """The newest row of each alert that is meant. Raises UserError for a handle that is unclear."""
    if bool(wanted.handles) == wanted.all or not all(map(str.strip, wanted.handles)):
        raise UserError("Give some handles, or else --all.")
    if len(wanted.handles) > MAX_HANDLES:
        raise UserError(f"Give {MAX_HANDLES:,} handles at most, or use --all.")
    advisory_lock(connection, "alerts")
    names = _chosen_nodes(connection, wanted)
    of_nodes = [node_selection.is_in(table.c.node, names)] if names else []
    query = table.select() if with_cleared else table.select().where(table.c.state == "raised")
    if wanted.all:
        return list(connection.execute(query.where(alerts.is_latest_row(*of_nodes))).mappings())
    found: dict[int, RowMapping] = {}
    for handle in wanted.handles:
        begins = table.c.handle.startswith(handle.strip().lower(), autoescape=True)
        matching = query.where(alerts.is_latest_row(*of_nodes, begins))
        rows = connection.execute(matching).mappings().all()
        if not rows:
            which = "alert" if with_cleared else "open alert"
            raise UserError(f"No {which} has the handle {handle!r}. See: sensegate alerts list")
        if len({row["handle"] for row in rows}) > 1:
            raise UserError(f"Several handles begin with {handle!r}. Give more of it.")
        if len(rows) > 1 and not names:
            raise UserError(f"Several nodes have an alert {handle!r}. Choose with --node or -l.")
        found |= {row["id"]: row for row in rows}
    return list(found.values())
