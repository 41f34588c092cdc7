"""Stores rollouts, and works out from them what configuration each node should have.

A rollout sets one subject (the policy, the mappings, or a task's model) to a value on some nodes.
It is live while it is on trial or promoted. A node should have the value of the newest live
rollout that reaches it, or else the empty value. So undoing a rollout only changes its state.
"""

from collections.abc import Collection, Mapping, Sequence
from functools import reduce
from typing import NamedTuple

from sqlalchemy import Connection, select

from sensegate_cloud.store import node_selection, revisions
from sensegate_cloud.store.labels import Labels, matcher
from sensegate_cloud.store.schema import nodes, outcomes, rollouts
from sensegate_common.errors import UserError
from sensegate_models.privacy.levels import EVERYTHING, Policy
from sensegate_proto.rollout_subjects import MAPPINGS, POLICY
from sensegate_proto.v1.operator_pb2 import StartRolloutRequest

TRIAL, PROMOTED, ABORTED, ROLLED_BACK = "on trial", "promoted", "aborted", "rolled back"
LIVE = (TRIAL, PROMOTED)

Fleet = Mapping[str, Labels]


class Rollout(NamedTuple):
    """One row of the rollouts table. `names` and `selector` give its scope."""

    id: int
    subject: str
    value: str
    state: str
    names: list[str]
    selector: str
    first: list[str]  # the canary nodes, which are the only ones reached during the trial
    created: float

    def reach(self, fleet: Fleet) -> set[str]:
        """The nodes of `fleet` that it applies to, or applied to before it was undone."""
        tried = {name for name in self.first if name in fleet}
        if self.state in (TRIAL, ABORTED):
            return tried
        matches = matcher(self.selector)
        return tried | {n for n in self.names or fleet if n in fleet and matches(fleet[n])}


def newest_first(
    connection: Connection, subject: str | None = None, only_live: bool = False
) -> list[Rollout]:
    """The rollouts, of one subject if it is given."""
    query = rollouts.select().order_by(rollouts.c.id.desc())
    if subject:
        query = query.where(rollouts.c.subject == subject)
    if only_live:
        query = query.where(rollouts.c.state.in_(LIVE))
    return [Rollout(*row) for row in connection.execute(query)]


def get(connection: Connection, id_: int) -> Rollout:
    """The rollout with this id, or the latest if the id is 0."""
    query = rollouts.select().order_by(rollouts.c.id.desc()).limit(1)
    row = connection.execute(query.where(rollouts.c.id == id_) if id_ else query).first()
    if row is None:
        raise UserError(f"There is no rollout {id_ or 'yet'}. See: sensegate rollouts list")
    return Rollout(*row)


def deciding_rollouts(connection: Connection, subject: str, fleet: Fleet) -> dict[str, Rollout]:
    """The rollout that decides each node's value, for the nodes that have one."""
    return _deciding(newest_first(connection, subject, only_live=True), fleet)


def _deciding(live: Sequence[Rollout], fleet: Fleet) -> dict[str, Rollout]:
    found, left = {}, dict(fleet)
    for rollout in live:
        for name in rollout.reach(left):
            found[name] = rollout
            del left[name]
    return found


def desired_values(connection: Connection, names: Collection[str]) -> dict[str, dict[str, str]]:
    """For each node, its value by subject. Empty values are left out."""
    fleet = node_selection.labels_of(connection, names)
    values: dict[str, dict[str, str]] = {name: {} for name in fleet}
    for subject in connection.scalars(select(rollouts.c.subject).distinct()).all():
        for name, rollout in deciding_rollouts(connection, subject, fleet).items():
            if rollout.value:
                values[name][subject] = rollout.value
    for name, held in held_policies(connection, names).items():
        values[name][POLICY] = tightest(values[name].get(POLICY, ""), held)
    return values


def refused_models(connection: Connection, names: Collection[str]) -> set[tuple[str, str]]:
    """Each of these nodes that did not take the last model it was given, with the task."""
    query = select(outcomes.c.node, outcomes.c.subject).where(
        outcomes.c.problem != "",
        outcomes.c.subject.not_in((POLICY, MAPPINGS)),
        node_selection.is_in(outcomes.c.node, names),
    )
    return {(node, task) for node, task in connection.execute(query)}


def held_policies(connection: Connection, names: Collection[str] | None = None) -> dict[str, str]:
    """The tightenings that nodes keep from before a restore (see `policy_holds`), by node.

    A hold is lifted by a later live rollout that clears the node's policy, or is at least as
    tight. Undoing that rollout brings the hold back.
    """
    query = select(nodes.c.name, nodes.c.labels, nodes.c.held_policy, nodes.c.held_after)
    if names is not None:
        query = query.where(node_selection.is_in(nodes.c.name, names))
    holds = connection.execute(query.where(nodes.c.held_policy.is_not(None))).all()
    live = newest_first(connection, POLICY, only_live=True) if holds else []
    return {
        name: held
        for name, labels, held, after in holds
        if not any(
            one.id > after and _lifts(one.value, held) and one.reach({name: labels}) for one in live
        )
    }


def tightest(*policies: str) -> str:
    """The lowest of each digit. An empty policy sets no limit. Raises ValueError."""
    return str(reduce(Policy.intersect, map(Policy.parse, filter(None, policies)), EVERYTHING))


def is_as_tight(policy: str, other: str) -> bool:
    """Whether `policy` hides everything that `other` hides."""
    return tightest(policy, other) == tightest(policy)


def _lifts(value: str, held: str) -> bool:
    return not value or is_as_tight(value, held)


def start(
    connection: Connection, request: StartRolloutRequest, connected: Collection[str], now: float
) -> Rollout | None:
    """Add a rollout. Returns None if it would change nothing, even for nodes that enrol later."""
    revisions.add(connection)
    scope = node_selection.select_nodes(connection, request.scope)
    first = choose_canaries(connection, request, connected)
    names, selector = sorted(set(request.scope.names)), request.scope.selector
    new = Rollout(
        0, request.subject, request.value, TRIAL if first else PROMOTED, names, selector, first, now
    )
    live = newest_first(connection, new.subject, only_live=True)
    holds = held_policies(connection, scope).values() if new.subject == POLICY else ()
    lifts_a_hold = any(_lifts(new.value, held) for held in holds)
    retries_a_refused_model = any(
        task == new.subject for _, task in refused_models(connection, scope)
    )
    if not (lifts_a_hold or retries_a_refused_model) and _changes_nothing(
        new, live, node_selection.labels_of(connection, scope)
    ):
        return None
    row = {key: value for key, value in new._asdict().items() if key != "id"}
    added = connection.execute(rollouts.insert().values(row).returning(rollouts.c.id))
    return new._replace(id=added.scalar_one())


def change_state(connection: Connection, id_: int, state: str) -> Rollout:
    """Promote, abort or roll back a rollout."""
    revisions.add(connection)
    rollout = get(connection, id_)
    if rollout.state == state:
        return rollout
    if rollout.state not in LIVE:
        raise UserError(f"Rollout {rollout.id} is {rollout.state} already. Start a new one.")
    if state == ABORTED and rollout.state == PROMOTED:
        raise UserError(
            f"Rollout {rollout.id} is past its trial. "
            f"To undo it: sensegate rollouts rollback {rollout.id}"
        )
    if state == ROLLED_BACK and rollout.state == TRIAL:
        state = ABORTED
    connection.execute(rollouts.update().where(rollouts.c.id == rollout.id).values(state=state))
    return rollout._replace(state=state)


def eligible_nodes(connection: Connection, subject: str, only: str | None = None) -> Fleet:
    """The nodes that a subject applies to. For a model, those that may have joined its task."""
    query = select(nodes.c.name, nodes.c.labels, nodes.c.tasks).where(nodes.c.revoked.is_(None))
    query = query if only is None else query.where(nodes.c.name == only)
    return {
        name: labels
        for name, labels, tasks in connection.execute(query.order_by(nodes.c.name))
        if subject in (POLICY, MAPPINGS) or tasks is None or subject in tasks
    }


def choose_canaries(
    connection: Connection, request: StartRolloutRequest, connected: Collection[str]
) -> list[str]:
    """The canary nodes for the request's trial. Connected nodes are preferred."""
    if not request.HasField("trial"):
        return []
    scope = node_selection.select_nodes(connection, request.scope)
    trial, able = (
        request.trial,
        set(scope).intersection(eligible_nodes(connection, request.subject)),
    )
    if outside := set(trial.nodes.names) - able:
        raise UserError(
            f"{min(outside)[:60]!r} cannot go first: it is not among the nodes that this is for."
        )
    chosen = able.intersection(node_selection.select_nodes(connection, trial.nodes))
    if not chosen:
        raise UserError("No node can go first. See: sensegate nodes list")
    by_readiness = sorted(chosen, key=lambda name: (name not in connected, name))
    return sorted(by_readiness[: trial.count or None])


def _changes_nothing(new: Rollout, live: Sequence[Rollout], scope: Fleet) -> bool:
    if live and live[0]._replace(id=0, created=new.created) == new:
        return True
    promoted = [one for one in live if one.state == PROMOTED]
    for rollouts_that_count in (live, promoted):  # a trial may yet be aborted
        current = _deciding(rollouts_that_count, scope)
        if any((current[name].value if name in current else "") != new.value for name in scope):
            return False
    if new.names:
        return True
    for one in promoted:
        if not one.names and (one.value != new.value or one.selector in ("", new.selector)):
            return one.value == new.value
    return not new.value
