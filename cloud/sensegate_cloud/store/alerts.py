"""Stores alerts: those that gateways send, and the cloud's own about gateways.

An alert is identified by its node (the gateway) and its *handle*, an opaque id that the gateway
chooses. Each raising and each clearing is a row, and an alert's newest row gives its state. A row
that is `silenced` is not passed on to the alert destinations.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, RowMapping, func, or_, select

from sensegate_cloud.store import named_values, node_selection, nodes, silences
from sensegate_cloud.store.locks import advisory_lock
from sensegate_cloud.store.schema import alerts
from sensegate_cloud.store.schema import nodes as fleet
from sensegate_common.alerts.kinds import OFFLINE, SHARED_KEY
from sensegate_common.web.formatting import format_rfc3339
from sensegate_proto.channels import MAX_QUERY_ITEMS
from sensegate_proto.v1.gateway_pb2 import AlertHandles, AlertSync
from sensegate_proto.v1.operator_pb2 import Nodes

_IS_RAISED = alerts.c.state == "raised"
_FORGOTTEN = "The gateway no longer has this alert."
_INTERNAL_COLUMNS = ("id", "arrival", "closed_by_cloud", "silenced")


def is_latest_row(*conditions: ColumnElement[bool]) -> ColumnElement[bool]:
    """The condition that a row is the newest of its alert. `conditions` narrows the rows."""
    newest = (
        select(func.max(alerts.c.id)).where(*conditions).group_by(alerts.c.node, alerts.c.handle)
    )
    return alerts.c.id.in_(newest.correlate(None))


def list_newest(
    connection: Connection, with_cleared: bool, limit: int, of: Nodes | None = None
) -> Sequence[RowMapping]:
    """The newest row of each alert, newest first."""
    chosen = []
    if of and (of.names or of.selector):
        chosen = [
            node_selection.is_in(
                alerts.c.node, node_selection.select_nodes(connection, of, with_retired=True)
            )
        ]
    query = alerts.select().where(is_latest_row(*chosen))
    if not with_cleared:
        query = query.where(_IS_RAISED)
    return connection.execute(query.order_by(alerts.c.id.desc()).limit(limit)).mappings().all()


def add(connection: Connection, rows: Sequence[Mapping[str, Any]]) -> None:
    """Insert rows under a lock, so that ids are committed in order and a cursor skips none."""
    if rows:
        advisory_lock(connection, "alerts")
        connection.execute(alerts.insert(), _mark_silenced(connection, rows))


def add_copies(connection: Connection, rows: Iterable[RowMapping], changes: dict[str, Any]) -> None:
    """Add a changed copy of each row."""
    add(connection, [{k: v for k, v in row.items() if k != "id"} | changes for row in rows])


def clearing(reason: str, now: float) -> dict[str, Any]:
    """The changes that turn a copy of an alert's raising into its clearing."""
    return {"state": "cleared", "reason": reason, "time": now, "time_end": None, "arrival": now}


def add_own(
    connection: Connection, kind: str, reasons: dict[str, str], state: str, now: float
) -> None:
    """Add one of the cloud's own alerts for each node that has a reason."""
    about = {"kind": kind, "handle": kind, "state": state, "time": now, "arrival": now}
    add(connection, [about | {"node": node, "reason": why} for node, why in reasons.items()])


def clear_own(
    connection: Connection, kind: str, names: Collection[str], reason: str, now: float
) -> None:
    """Clear one of the cloud's own alerts for each of these nodes, if it is still open."""
    if names:
        own = is_latest_row(node_selection.is_in(alerts.c.node, names), alerts.c.handle == kind)
        _copy(connection, own & _IS_RAISED, clearing(reason, now))


def end_silences(connection: Connection, now: float) -> None:
    """Delete the silences that have ended, and pass on the open alerts that they held back."""
    if silences.delete_ended(connection, now):
        ends = silences.in_force(connection, now)
        query = alerts.select().where(is_latest_row(), _IS_RAISED, alerts.c.silenced)
        held = connection.execute(query.order_by(alerts.c.id)).mappings()
        due = [row for row in held if not silences.end_for(row, ends)]
        add_copies(connection, due, {"arrival": now})


def create_cursor(connection: Connection, cursor: str) -> None:
    """Create a destination's cursor if it has none, at the end of the present alerts."""
    advisory_lock(connection, "alerts")
    if named_values.get(connection, cursor) is None:
        named_values.put(connection, cursor, connection.scalar(select(func.max(alerts.c.id))) or 0)


def after_cursor(connection: Connection, cursor: str, limit: int) -> Sequence[RowMapping]:
    """The oldest rows beyond a cursor that are to be passed on."""
    query = alerts.select().where(alerts.c.id > named_values.get(connection, cursor))
    query = query.where(~alerts.c.silenced)
    return connection.execute(query.order_by(alerts.c.id).limit(limit)).mappings().all()


def raise_offline(connection: Connection, seen_before: float, now: float) -> None:
    """Raise an offline alert for each node that has not been seen since `seen_before`."""
    gone = fleet.update().where(
        ~fleet.c.offline, fleet.c.revoked.is_(None), fleet.c.last_seen < seen_before
    )
    last_heard = func.coalesce(fleet.c.last_heard, fleet.c.last_seen)
    found = connection.execute(gone.values(offline=True).returning(fleet.c.name, last_heard))
    seen = {name: f"The gateway was last seen at {format_rfc3339(int(at))}." for name, at in found}
    add_own(connection, OFFLINE, seen, "raised", now)


def clear_offline(connection: Connection, seen_since: float, now: float) -> None:
    """Clear the offline alert of each node that has been seen since `seen_since`."""
    back = fleet.update().where(fleet.c.offline, fleet.c.last_seen >= seen_since)
    names = connection.scalars(back.values(offline=False).returning(fleet.c.name)).all()
    clear_own(connection, OFFLINE, names, "The gateway is back.", now)


def revoke_nodes(connection: Connection, wanted: Nodes, now: float, retire: bool) -> list[str]:
    """Revoke nodes and clear their alerts. Returns their names."""
    names = nodes.revoke(connection, wanted, now, retire)
    clear_for_revoked(connection, now)
    return names


def clear_for_revoked(connection: Connection, now: float) -> None:
    """Clear the alerts of revoked and retired nodes, which can no longer clear their own."""
    is_revoked = fleet.c.revoked.is_not(None)
    connection.execute(fleet.update().where(is_revoked, fleet.c.offline).values(offline=False))
    for state, chosen in (("retired", fleet.c.retired.is_not(None)), ("revoked", is_revoked)):
        of_these = alerts.c.node.in_(select(fleet.c.name).where(chosen))
        _close(connection, f"The gateway is {state}.", now, of_these)


def clear_for_replaced(connection: Connection, node: str, now: float) -> None:
    """Clear the alerts of a node that is enrolled again. `sync` reopens any that still hold."""
    _close(connection, "The gateway was enrolled again.", now, *_sent_by(node))


def sync(connection: Connection, node: str, request: AlertSync, now: float) -> AlertHandles:
    """Apply a gateway's corrections. Returns the handles that it has not cleared itself."""
    own = _sent_by(node)
    if request.ended:
        ended = node_selection.is_in(alerts.c.handle, request.ended)
        _close(connection, _FORGOTTEN, now, *own, ended)
        confirmed = alerts.update().where(*own, ended, alerts.c.closed_by_cloud)
        connection.execute(confirmed.values(closed_by_cloud=False))
    if request.still_open:
        named = node_selection.is_in(alerts.c.handle, request.still_open)
        closed = select(alerts.c.handle).where(is_latest_row(*own, named), alerts.c.closed_by_cloud)
        was_closed = alerts.c.handle.in_(closed.correlate(None))
        _copy(connection, is_latest_row(*own, was_closed, _IS_RAISED), {"arrival": now})
    query = select(alerts.c.handle, alerts.c.closed_by_cloud).where(
        is_latest_row(*own), or_(_IS_RAISED, alerts.c.closed_by_cloud)
    )
    rows = connection.execute(query.order_by(alerts.c.id.desc()).limit(MAX_QUERY_ITEMS)).all()
    return AlertHandles(
        open=[handle for handle, is_closed in rows if not is_closed],
        closed_by_cloud=[handle for handle, is_closed in rows if is_closed],
    )


def make_forgotten_reopenable(connection: Connection, node: str) -> None:
    """Let `sync` reopen the alerts that it has ended, since another gateway may still have them."""
    ended = is_latest_row(*_sent_by(node)), alerts.c.reason == _FORGOTTEN
    connection.execute(alerts.update().where(*ended).values(closed_by_cloud=True))


def _sent_by(node: str) -> tuple[ColumnElement[bool], ...]:
    return alerts.c.node == node, alerts.c.handle.not_in((OFFLINE, SHARED_KEY))


def _close(
    connection: Connection, reason: str, now: float, *conditions: ColumnElement[bool]
) -> None:
    cleared = clearing(reason, now) | {"closed_by_cloud": True}
    _copy(connection, is_latest_row(*conditions) & _IS_RAISED, cleared)


def _copy(connection: Connection, chosen: ColumnElement[bool], changes: dict[str, Any]) -> None:
    """Add a changed copy of each chosen row."""
    advisory_lock(connection, "alerts")
    rows = connection.execute(alerts.select().where(chosen).order_by(alerts.c.id)).mappings()
    add_copies(connection, rows, changes)


def _mark_silenced(
    connection: Connection, rows: Sequence[Mapping[str, Any]]
) -> list[dict[str, Any]]:
    """Mark a raising that a silence covers, and the clearing of a raising that is marked."""
    ends = silences.in_force(connection, min(row["arrival"] for row in rows))
    known = (
        node_selection.is_in(alerts.c[key], {row[key] for row in rows})
        for key in ("node", "handle")
    )
    query = select(alerts.c.node, alerts.c.handle, alerts.c.silenced)
    earlier = connection.execute(query.where(is_latest_row(*known), _IS_RAISED))
    is_held = {(node, handle): silenced for node, handle, silenced in earlier}  # of open alerts
    marked = []
    for row in rows:
        key = row["node"], row["handle"]
        if row["state"] == "raised":
            silenced = is_held[key] = is_held.get(key, True) and bool(silences.end_for(row, ends))
        else:
            silenced = is_held.pop(key, False)
        marked.append({**row, "silenced": silenced})
    return marked


def as_dict(row: RowMapping, silenced_until: float | None = None) -> dict[str, Any]:
    """An alert's row as the JSON object that operators and alert destinations get."""
    # SQLAlchemy's names are a subclass of str, which orjson refuses.
    alert = {str(key): value for key, value in row.items() if key not in _INTERNAL_COLUMNS}
    alert["silenced_until"] = silenced_until
    for key in ("time", "time_end", "acknowledged", "silenced_until"):
        alert[key] = None if alert[key] is None else format_rfc3339(alert[key])
    return alert
