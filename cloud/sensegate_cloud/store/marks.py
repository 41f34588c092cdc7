"""Named numbers that outlast a restart, and that every server of a cloud sees."""

from zlib import crc32

from sqlalchemy import Connection, func, select

from sensegate_cloud.store.schema import marks

# Rises whenever what some node should have may have changed.
REVISION = "revision"
# Of the one authority that every replica must have.
AUTHORITY = "authority"


def get(connection: Connection, name: str) -> int | None:
    position: int | None = connection.scalar(select(marks.c.position).where(marks.c.name == name))
    return position


def put(connection: Connection, name: str, position: int) -> None:
    change = marks.update().where(marks.c.name == name).values(position=position)
    if not connection.execute(change).rowcount:
        connection.execute(marks.insert().values(name=name, position=position))


def take_turn(connection: Connection, name: str) -> None:
    """Wait for other transactions that have taken this turn, and keep it to the end of this one."""
    if connection.dialect.name == "postgresql":  # SQLite has only one writer
        connection.execute(select(func.pg_advisory_xact_lock(crc32(name.encode()))))


def revise(connection: Connection) -> None:
    """Call it before a change. It also locks the row, so that changes take turns."""
    revision = marks.update().where(marks.c.name == REVISION)
    connection.execute(revision.values(position=marks.c.position + 1))
