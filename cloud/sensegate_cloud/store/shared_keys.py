"""Detects two gateways that use one node's key, as when a memory card has been cloned.

An agent draws a random *instance* id at each start, and keeps it when it reconnects. A node has one
connection, so two gateways keep replacing each other's, and an instance that was replaced comes
back. That never happens after a reconnect, a restart, or a restore of a gateway that has died.
"""

from sqlalchemy import Connection, select

from sensegate_cloud.store import alerts
from sensegate_cloud.store.schema import nodes
from sensegate_common.alerts.kinds import SHARED_KEY

MIN_QUIET_SECONDS = 120.0  # an agent reconnects within 30 seconds
_MAX_INSTANCES = 8


def note_instance(connection: Connection, node: str, instance: str, now: float) -> None:
    """Take note of the instance that has connected, and raise the alert if it had been replaced."""
    if not instance:  # an earlier version of the agent
        return
    query = select(nodes.c.instances, nodes.c.key_shared).where(nodes.c.name == node)
    known, shared = connection.execute(query.with_for_update(key_share=True)).one()
    known = known or []
    if known[-1:] == [instance]:
        return
    latest = [*(one for one in known if one != instance), instance][-_MAX_INSTANCES:]
    change = nodes.update().where(nodes.c.name == node)
    connection.execute(change.values(instances=latest))
    if instance in known:
        connection.execute(change.values(key_shared=now))
        if shared is None:
            reason = "Two gateways keep taking the connection from each other."
            alerts.add_own(connection, SHARED_KEY, {node: reason}, "raised", now)
            alerts.make_forgotten_reopenable(connection, node)


def clear_quiet(connection: Connection, now: float) -> None:
    """Clear the alert of each node whose gateways have stopped replacing each other."""
    quiet = nodes.update().where(nodes.c.key_shared < now - MIN_QUIET_SECONDS)
    names = connection.scalars(quiet.values(key_shared=None).returning(nodes.c.name)).all()
    alerts.clear_own(connection, SHARED_KEY, names, "Only one gateway uses the key now.", now)
