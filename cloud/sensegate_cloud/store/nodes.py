"""The enrolled gateways, and what each last said of itself."""

from collections.abc import Iterable, Mapping, Sequence

from sqlalchemy import Connection, RowMapping, bindparam, select

from sensegate_cloud.store.schema import nodes
from sensegate_models.errors import UserError
from sensegate_proto.v1.gateway_pb2 import Directive, Hello, Report


def exists(connection: Connection, name: str) -> bool:
    return connection.execute(nodes.select().where(nodes.c.name == name)).first() is not None


def enrol(connection: Connection, name: str, fingerprint: str, now: float) -> None:
    """A name that is enrolled again keeps its readings, and its old key stops working."""
    known = exists(connection, name)
    change = nodes.update().where(nodes.c.name == name) if known else nodes.insert()
    connection.execute(
        change.values(name=name, fingerprint=fingerprint, enrolled=now, revoked=None)
    )


def speaks_for(connection: Connection, name: str, fingerprint: str) -> bool:
    query = select(nodes.c.fingerprint).where(nodes.c.name == name, nodes.c.revoked.is_(None))
    return bool(connection.scalar(query) == fingerprint)


def valid_keys(connection: Connection) -> set[tuple[str, str]]:
    query = select(nodes.c.name, nodes.c.fingerprint).where(nodes.c.revoked.is_(None))
    return {(name, fingerprint) for name, fingerprint in connection.execute(query)}


def revoke(connection: Connection, name: str, now: float) -> None:
    change = nodes.update().where(nodes.c.name == name).values(revoked=now)
    if not connection.execute(change).rowcount:
        raise UserError(f"There is no node {name[:60]!r}. See: sensegate nodes list")


def greet(connection: Connection, name: str, hello: Hello, now: float) -> Directive:
    told = {"version": hello.version, "machine": hello.machine, "tasks": list(hello.tasks)}
    connection.execute(nodes.update().where(nodes.c.name == name).values(last_seen=now, **told))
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


def add_stored(connection: Connection, counts: Mapping[str, int]) -> None:
    total = nodes.c.readings_stored + bindparam("count")
    change = nodes.update().where(nodes.c.name == bindparam("node")).values(readings_stored=total)
    connection.execute(change, [{"node": node, "count": count} for node, count in counts.items()])


def lock_as_seen(connection: Connection, names: Iterable[str], now: float) -> None:
    """Locks their rows in one order, so that two servers take turns and cannot deadlock."""
    change = nodes.update().where(nodes.c.name == bindparam("node")).values(last_seen=now)
    connection.execute(change, [{"node": name} for name in sorted(names)])


def list_all(connection: Connection) -> Sequence[RowMapping]:
    return connection.execute(nodes.select().order_by(nodes.c.name)).mappings().all()
