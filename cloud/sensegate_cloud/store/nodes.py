"""The enrolled gateways, and what each last said of itself."""

from collections.abc import Sequence

from sqlalchemy import Connection, RowMapping, select

from sensegate_cloud.store.schema import nodes
from sensegate_models.errors import UserError
from sensegate_proto.v1.gateway_pb2 import Directive, Hello, Report


def exists(connection: Connection, name: str) -> bool:
    return connection.execute(nodes.select().where(nodes.c.name == name)).first() is not None


def enrol(connection: Connection, name: str, fingerprint: str, now: float) -> None:
    """A name that is enrolled again keeps its readings, and its old certificate stops working."""
    known = exists(connection, name)
    change = nodes.update().where(nodes.c.name == name) if known else nodes.insert()
    connection.execute(change.values(name=name, fingerprint=fingerprint, enrolled=now))


def greet(
    connection: Connection, name: str, fingerprint: str, hello: Hello, now: float
) -> Directive | None:
    """Record a hello, if this is the certificate that speaks for the node."""
    change = (
        nodes.update()
        .where(nodes.c.name == name, nodes.c.fingerprint == fingerprint)
        .values(
            last_seen=now,
            version=hello.version,
            machine=hello.machine,
            tasks=list(hello.tasks),
        )
    )
    if not connection.execute(change).rowcount:
        return None
    note_report(connection, name, hello.report)
    asked = connection.scalar(select(nodes.c.asked_policy).where(nodes.c.name == name))
    return Directive(policy=asked)


def note_report(connection: Connection, name: str, report: Report) -> None:
    told = {"policy": report.policy, "own_policy": report.own_policy, "problem": report.problem}
    connection.execute(nodes.update().where(nodes.c.name == name).values(told))


def ask_policy(connection: Connection, names: Sequence[str], policy: str | None) -> list[str]:
    """Gives the nodes that were asked. No names means all of them."""
    change = nodes.update().values(asked_policy=policy).returning(nodes.c.name)
    asked = list(connection.scalars(change.where(nodes.c.name.in_(names)) if names else change))
    if unknown := set(names) - set(asked):
        raise UserError(f"There is no node {min(unknown)!r}. See: sensegate nodes list")
    return asked


def mark_seen(connection: Connection, name: str, now: float) -> None:
    connection.execute(nodes.update().where(nodes.c.name == name).values(last_seen=now))


def add_stored(connection: Connection, name: str, count: int) -> None:
    total = nodes.c.readings_stored + count
    connection.execute(nodes.update().where(nodes.c.name == name).values(readings_stored=total))


def list_all(connection: Connection) -> Sequence[RowMapping]:
    return connection.execute(nodes.select().order_by(nodes.c.name)).mappings().all()
