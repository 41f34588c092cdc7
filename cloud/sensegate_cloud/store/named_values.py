"""Named integers that the cloud keeps in its database.

The integers are the delivery cursors of alert destinations, and a hash of the CA's key.
"""

from sqlalchemy import Connection, select

from sensegate_cloud.store.schema import marks

# Holds a hash of the certificate authority, which every replica must share.
AUTHORITY = "authority"


def get(connection: Connection, name: str) -> int | None:
    """The integer of this name, or None if there is none."""
    position: int | None = connection.scalar(select(marks.c.position).where(marks.c.name == name))
    return position


def put(connection: Connection, name: str, position: int) -> None:
    """Set the integer of this name."""
    change = marks.update().where(marks.c.name == name).values(position=position)
    if not connection.execute(change).rowcount:
        connection.execute(marks.insert().values(name=name, position=position))
