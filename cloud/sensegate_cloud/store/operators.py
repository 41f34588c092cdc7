"""Stores the operators, who are the people that may call the cloud."""

from collections.abc import Sequence

from sqlalchemy import Connection, RowMapping

from sensegate_cloud.store.schema import operators
from sensegate_common.errors import UserError


def put(connection: Connection, name: str, fingerprint: str, role: str, expires: float) -> None:
    """Add an operator. An earlier one of that name loses access."""
    remove(connection, name)
    connection.execute(
        operators.insert().values(name=name, fingerprint=fingerprint, role=role, expires=expires)
    )


def remove(connection: Connection, name: str) -> None:
    """Delete an operator, if there is one of this name."""
    connection.execute(operators.delete().where(operators.c.name == name))


def is_active(connection: Connection, name: str, now: float) -> bool:
    """Whether an operator of this name exists, and is neither revoked nor expired."""
    query = operators.select().where(
        operators.c.name == name, operators.c.revoked.is_(None), operators.c.expires > now
    )
    return connection.execute(query).first() is not None


def roles(connection: Connection) -> dict[tuple[str, str], str]:
    """The role of each operator who is not revoked, by name and key fingerprint."""
    rows = connection.execute(operators.select().where(operators.c.revoked.is_(None)))
    return {(row.name, row.fingerprint): row.role for row in rows}


def revoke(connection: Connection, name: str, now: float) -> None:
    """Revoke an operator. Raises UserError if there is none of this name."""
    change = operators.update().where(operators.c.name == name).values(revoked=now)
    if not connection.execute(change).rowcount:
        raise UserError(f"There is no operator {name[:60]!r}. See: sensegate operators list")


def list_all(connection: Connection) -> Sequence[RowMapping]:
    """Every operator's row, by name."""
    return connection.execute(operators.select().order_by(operators.c.name)).mappings().all()
