"""The history of configuration changes, by which the cloud notices that it has been restored.

Each change of rollouts or labels adds a revision with a random token. Gateways keep the token
that came with their last directive. A restored database lacks the tokens made since its backup,
and, unlike a counter, never makes the same ones again.
"""

import secrets
from collections.abc import Collection

from sqlalchemy import Connection, select

from sensegate_cloud.store.locks import advisory_lock
from sensegate_cloud.store.node_selection import is_in
from sensegate_cloud.store.schema import revisions


def add(connection: Connection) -> None:
    """Call this before a change. It also takes a lock, so that changes are serialised."""
    advisory_lock(connection, "revisions")
    connection.execute(revisions.insert().values(token=secrets.token_hex(8)))


def latest(connection: Connection) -> str:
    """The token of the newest revision."""
    newest = select(revisions.c.token).order_by(revisions.c.id.desc()).limit(1)
    return str(connection.scalar(newest))


def unknown(connection: Connection, tokens: Collection[str]) -> set[str]:
    """The tokens that are not in this database's history."""
    known = select(revisions.c.token).where(is_in(revisions.c.token, tokens))
    return set(tokens).difference(connection.scalars(known))
