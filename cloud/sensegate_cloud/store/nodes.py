"""The enrolled gateways, and what each last said of itself."""

from collections.abc import Sequence

from sqlalchemy import Connection, RowMapping

from sensegate_cloud.store.schema import nodes
from sensegate_proto.v1.gateway_pb2 import Hello


def exists(connection: Connection, name: str) -> bool:
    return connection.execute(nodes.select().where(nodes.c.name == name)).first() is not None


def enrol(connection: Connection, name: str, fingerprint: str, now: float) -> None:
    """A name that is enrolled again keeps its readings, and its old certificate stops working."""
    known = exists(connection, name)
    change = nodes.update().where(nodes.c.name == name) if known else nodes.insert()
    connection.execute(change.values(name=name, fingerprint=fingerprint, enrolled=now))


def greet(connection: Connection, name: str, fingerprint: str, hello: Hello, now: float) -> bool:
    """Record a hello, if this is the certificate that speaks for the node."""
    change = (
        nodes.update()
        .where(nodes.c.name == name, nodes.c.fingerprint == fingerprint)
        .values(
            last_seen=now,
            version=hello.version,
            machine=hello.machine,
            policy=hello.policy,
            tasks=list(hello.tasks),
        )
    )
    return connection.execute(change).rowcount == 1


def mark_seen(connection: Connection, name: str, now: float) -> None:
    connection.execute(nodes.update().where(nodes.c.name == name).values(last_seen=now))


def add_stored(connection: Connection, name: str, count: int) -> None:
    total = nodes.c.readings_stored + count
    connection.execute(nodes.update().where(nodes.c.name == name).values(readings_stored=total))


def list_all(connection: Connection) -> Sequence[RowMapping]:
    return connection.execute(nodes.select().order_by(nodes.c.name)).mappings().all()
