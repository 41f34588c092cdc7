"""Stores silences: times during which some alerts are not passed on to the alert destinations.

A silence covers one node (gateway) or all of them, and one *subject* or all. A subject is a hash of
what an alert is about, so it also covers the alerts that are raised again under new handles.
"""

from collections.abc import Collection, Mapping
from hashlib import blake2b
from typing import Any

import orjson
from sqlalchemy import Connection, bindparam, func, select

from sensegate_cloud.store.locks import advisory_lock
from sensegate_cloud.store.schema import silences
from sensegate_common.errors import UserError

EVERY = ""  # as a node or a subject
MAX_SILENCES = 50_000

Scope = tuple[str, str]  # a node and a subject
_PLACE = ("building", "floor", "room", "zone")
_ABOUT = ("kind", "rule", "device", *_PLACE, "attribute", "channel")


def scope_of(alert: Mapping[Any, Any]) -> Scope:
    """The scope of an alert's row, and of the alerts that the cloud cannot tell from it."""
    about = orjson.dumps([alert.get(key) for key in _ABOUT])
    return alert["node"], blake2b(about, digest_size=16).hexdigest()


def in_force(connection: Connection, now: float) -> dict[Scope, float]:
    """When each silence ends."""
    rows = connection.execute(silences.select().where(silences.c.until > now))
    return {(node, subject): until for node, subject, until in rows}


def end_for(alert: Mapping[Any, Any], ends: Mapping[Scope, float]) -> float | None:
    """When the last of the silences that cover an alert ends. None if none covers it."""
    if not ends:
        return None
    scopes = scope_of(alert), (alert["node"], EVERY), (EVERY, EVERY)
    return max((ends[scope] for scope in scopes if scope in ends), default=None)


def put(connection: Connection, scopes: Collection[Scope], until: float) -> None:
    """Begin silences, or change when they end."""
    advisory_lock(connection, "alerts")
    if rows := [{"node": node, "subject": subject, "until": until} for node, subject in scopes]:
        same = silences.c.node == bindparam("node"), silences.c.subject == bindparam("subject")
        connection.execute(silences.delete().where(*same), rows)
        connection.execute(silences.insert(), rows)
    if (connection.scalar(select(func.count()).select_from(silences)) or 0) > MAX_SILENCES:
        raise UserError(f"There may be {MAX_SILENCES:,} silences at most. Silence whole nodes.")


def delete_ended(connection: Connection, now: float) -> bool:
    """Says whether any silence had ended."""
    advisory_lock(connection, "alerts")
    return bool(connection.execute(silences.delete().where(silences.c.until <= now)).rowcount)
