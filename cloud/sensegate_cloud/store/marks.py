"""Named numbers that outlast a restart, and that every server of a cloud sees."""

from sqlalchemy import Connection, select

from sensegate_cloud.store.schema import marks

# Rises whenever what some node should have may have changed.
REVISION = "revision"


def get(connection: Connection, name: str) -> int | None:
    return connection.scalar(select(marks.c.position).where(marks.c.name == name))


def put(connection: Connection, name: str, position: int) -> None:
    change = marks.update().where(marks.c.name == name).values(position=position)
    if not connection.execute(change).rowcount:
        connection.execute(marks.insert().values(name=name, position=position))


def revise(connection: Connection) -> None:
    """Call it before a change. It also locks the row, so that changes take turns."""
    revision = marks.update().where(marks.c.name == REVISION)
    connection.execute(revision.values(position=marks.c.position + 1))
