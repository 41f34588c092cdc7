"""Stores the nodes (enrolled gateways): their keys, labels and last reported status."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from sqlalchemy import Connection, bindparam, select

from sensegate_cloud.store import revisions, rollout_progress, rollouts
from sensegate_cloud.store.labels import Labels, checked
from sensegate_cloud.store.node_selection import is_in, labels_of, select_at_least_one, select_nodes
from sensegate_cloud.store.schema import nodes, outcomes
from sensegate_common.alerts.kinds import KINDS, SHARED_KEY
from sensegate_common.errors import UserError
from sensegate_proto.rollout_subjects import POLICY
from sensegate_proto.v1.gateway_pb2 import Hello, Report
from sensegate_proto.v1.operator_pb2 import LabelNodesRequest, Nodes

# Only an agent of a release before masking joins a task and reports nothing of its training.
_CANNOT_MASK = "does not train: its version of SenseGate cannot mask what it sends. Upgrade it"


def exists(connection: Connection, name: str) -> bool:
    """Whether a node of this name has enrolled, even if it is revoked."""
    return connection.execute(nodes.select().where(nodes.c.name == name)).first() is not None


def enrol(
    connection: Connection, name: str, fingerprint: str, now: float, labels: Labels | None = None
) -> None:
    """Add a node. One that enrols again keeps its readings and labels, and loses its old key."""
    known = labels_of(connection, [name])
    change = nodes.update().where(nodes.c.name == name) if known else nodes.insert()
    change = change.values(labels=checked({**known.get(name, {}), **(labels or {})}))
    connection.execute(
        change.values(name=name, fingerprint=fingerprint, enrolled=now, revoked=None, retired=None)
    )
    connection.execute(outcomes.delete().where(outcomes.c.node == name))


def label(connection: Connection, request: LabelNodesRequest) -> list[str]:
    """Set and remove labels. Returns the names of the nodes."""
    revisions.add(connection)
    names = select_at_least_one(connection, request.nodes)
    for name, labels in labels_of(connection, names).items():
        kept = {key: value for key, value in labels.items() if key not in request.remove}
        change = nodes.update().where(nodes.c.name == name)
        connection.execute(change.values(labels=checked({**kept, **request.put})))
    return names


def accepts_key(connection: Connection, name: str, fingerprint: str) -> bool:
    """Whether this key is the node's current one, and the node is not revoked."""
    query = select(nodes.c.fingerprint).where(nodes.c.name == name, nodes.c.revoked.is_(None))
    return bool(connection.scalar(query) == fingerprint)


def valid_keys(connection: Connection, names: Sequence[str]) -> set[tuple[str, str]]:
    """The name and key fingerprint of each of these nodes that is not revoked."""
    query = select(nodes.c.name, nodes.c.fingerprint).where(nodes.c.revoked.is_(None))
    rows = connection.execute(query.where(is_in(nodes.c.name, names)))
    return {(name, fingerprint) for name, fingerprint in rows}


def revoke(connection: Connection, wanted: Nodes, now: float, retire: bool = False) -> list[str]:
    """Revoke nodes, and with `retire` also hide them from lists. Returns their names."""
    if not (wanted.names or wanted.selector):
        raise UserError("Name the nodes, or give a selector.")
    names = select_at_least_one(connection, wanted)
    change = nodes.update().where(is_in(nodes.c.name, names)).values(revoked=now)
    connection.execute(change.values(retired=now) if retire else change)
    return names


def store_hello(connection: Connection, name: str, hello: Hello, now: float) -> None:
    """Store what a node says of itself as it connects: its version, machine and tasks."""
    reported = {"version": hello.version, "machine": hello.machine, "tasks": list(hello.tasks)}
    change = nodes.update().where(nodes.c.name == name)
    connection.execute(change.values(last_seen=now, last_heard=now, **reported))


def store_report(connection: Connection, name: str, report: Report) -> None:
    """Store a node's status: the policy in force, its own policy, any problem, how it trains."""
    reported = {"policy": report.policy, "own_policy": report.own_policy, "problem": report.problem}
    change = nodes.update().where(nodes.c.name == name)
    connection.execute(change.values(**reported, training=dict(report.training)))


def add_stored(connection: Connection, counts: Mapping[str, int]) -> None:
    """Add to each node's count of stored readings."""
    total = nodes.c.readings_stored + bindparam("count")
    change = nodes.update().where(nodes.c.name == bindparam("node")).values(readings_stored=total)
    connection.execute(change, [{"node": node, "count": count} for node, count in counts.items()])


def mark_seen(
    connection: Connection, names: Iterable[str], now: float, heard: float | None = None
) -> None:
    """Update `last_seen`. This locks the rows, in name order so that replicas cannot deadlock.

    Args:
        heard: When the nodes were last known to be there, if that is earlier than `now`.
    """
    change = nodes.update().where(nodes.c.name == bindparam("node"))
    change = change.values(last_seen=now, last_heard=heard or now)
    connection.execute(change, [{"node": name} for name in sorted(names)])


def list_all(
    connection: Connection, wanted: Nodes | None = None, with_retired: bool = False
) -> list[dict[str, Any]]:
    """The nodes' rows, with `asked_policy`. `problem` also gets what the cloud has found."""
    chosen = set(select_nodes(connection, wanted or Nodes(), with_retired))
    query = nodes.select().order_by(nodes.c.name)
    if wanted and wanted.names:
        query = query.where(is_in(nodes.c.name, chosen))
    every = connection.execute(query).mappings()
    rows = {row["name"]: dict(row) for row in every if row["name"] in chosen}
    asked = rollouts.deciding_rollouts(
        connection, POLICY, {n: row["labels"] for n, row in rows.items()}
    )
    failures = rollout_progress.failures(connection)
    holds = rollouts.held_policies(connection)
    for name, row in rows.items():
        row["asked_policy"] = asked[name].value if name in asked else ""
        row["last_seen"] = row.pop("last_heard") or row["last_seen"]
        statuses = row["training"] or {}
        row["training"] = {task: statuses.get(task, _CANNOT_MASK) for task in row["tasks"] or ()}
        row["held_policy"] = held = holds.get(name, "")
        hold = held and (
            f"it keeps the tighter policy {held}, of which this cloud has no record. "
            f"To lift it: sensegate policy clear {name}"
        )
        shared = row["key_shared"] and KINDS[SHARED_KEY].what
        row["problem"] = "; ".join(filter(None, (shared, row["problem"], failures.get(name), hold)))
    return list(rows.values())
