"""Enrolment tokens, known only by a hash."""

from typing import Literal, NamedTuple

from sqlalchemy import Connection

from sensegate_cloud.store.schema import tokens


class StoredToken(NamedTuple):
    fingerprint: str
    name: str | None
    created: float
    expires: float
    used_by: str | None

    def state(self, now: float) -> Literal["unused", "used", "expired"]:
        if self.used_by is not None:
            return "used"
        return "unused" if now < self.expires else "expired"


def add(
    connection: Connection, fingerprint: str, name: str | None, created: float, expires: float
) -> None:
    connection.execute(
        tokens.insert().values(fingerprint=fingerprint, name=name, created=created, expires=expires)
    )


def lock(connection: Connection, fingerprint: str) -> StoredToken | None:
    """The token, which nobody else can spend until this transaction ends."""
    query = tokens.select().where(tokens.c.fingerprint == fingerprint).with_for_update()
    row = connection.execute(query).first()
    return None if row is None else StoredToken(*row)


def spend(connection: Connection, fingerprint: str, node: str) -> None:
    connection.execute(
        tokens.update().where(tokens.c.fingerprint == fingerprint).values(used_by=node)
    )


def list_all(connection: Connection) -> list[StoredToken]:
    rows = connection.execute(tokens.select().order_by(tokens.c.created))
    return [StoredToken(*row) for row in rows]
