"""Stores the audit log: who changed what, and which calls were refused."""

from collections.abc import Sequence

from sqlalchemy import Connection, RowMapping, select

from sensegate_cloud.store.schema import audit


def record(connection: Connection, /, now: float, **entry: str) -> int:
    """Add an entry to the audit log, and return its id."""
    added = connection.execute(audit.insert().values(time=now, **entry).returning(audit.c.id))
    return int(added.scalar_one())


def record_outcome(connection: Connection, entry: int, outcome: str) -> None:
    """Set the outcome of an entry in the audit log."""
    connection.execute(audit.update().where(audit.c.id == entry).values(outcome=outcome))


def newest_records(connection: Connection, limit: int) -> Sequence[RowMapping]:
    """The latest entries of the audit log, newest first."""
    query = select(audit).order_by(audit.c.id.desc()).limit(limit)
    return connection.execute(query).mappings().all()
