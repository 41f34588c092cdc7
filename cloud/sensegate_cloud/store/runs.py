"""Queries on training runs, their rounds and their checkpoints.

A run's whole state is in the database, so any replica can resume it.
"""

from collections.abc import Collection, Sequence
from typing import Any

import sqlalchemy as sa
from sqlalchemy import Connection

from sensegate_cloud.store import models, rollouts, schema
from sensegate_cloud.store.locks import advisory_lock
from sensegate_cloud.store.training_schema import models as versions
from sensegate_cloud.store.training_schema import rounds, runs
from sensegate_common.errors import UserError
from sensegate_proto.v1.operator_pb2 import StartRolloutRequest
from sensegate_proto.v1.runs_pb2 import Checkpoint, Round, Run, StartRunRequest
from sensegate_proto.v1.training_pb2 import AdoptStep

_REQUEST_COLUMNS = ("task", "rounds", "per_round", "selector", "seed")
_RUNS = sa.select(
    *(column for column in runs.c if column is not runs.c.checkpoint),
    versions.c.version,
    sa.exists()
    .where(
        schema.rollouts.c.subject == runs.c.task,
        schema.rollouts.c.value == sa.cast(versions.c.version, sa.Text),
    )
    .label("promoted"),
    versions.c.result.label("best"),
).select_from(runs.outerjoin(versions))
_SAVE = runs.update().where(runs.c.id == sa.bindparam("run"), runs.c.state == "running")
_ADD_ROUND = rounds.insert()


def create(connection: Connection, request: StartRunRequest, now: float) -> int:
    """Insert a run, and return its id. Raises UserError if its task has one running."""
    advisory_lock(connection, "runs")
    same_task = sa.select(runs.c.id).where(runs.c.task == request.task, runs.c.state == "running")
    if other := connection.scalar(same_task):
        raise UserError(
            f"Run {other} is training {request.task} already. "
            f"Wait for it, or end it: sensegate train stop {other}"
        )
    # Refuse a bad choice of trial nodes now, and not after the training.
    rollouts.choose_canaries(connection, _rollout_request(request, ""), ())
    audience = StartRunRequest(
        nodes=request.nodes, trial=request.trial if request.HasField("trial") else None
    )
    values = {key: getattr(request, key) for key in _REQUEST_COLUMNS} | {
        "audience": audience.SerializeToString()
    }
    insert = (
        runs.insert().values(**values, state="running", started=now, notes="").returning(runs.c.id)
    )
    return int(connection.execute(insert).scalar_one())


def save(connection: Connection, run: int, state: Checkpoint, result: Round | None) -> None:
    """Store a checkpoint, with the round that led to it, or with None before the first round.

    A former leader cannot overwrite its successor's work: the round's primary key is taken.
    """
    values = {"run": run, "checkpoint": state.SerializeToString(), "notes": "\n".join(state.notes)}
    if result is None:
        connection.execute(_SAVE.where(runs.c.checkpoint.is_(None)), values)
    elif connection.execute(_SAVE, values).rowcount:
        row = {"run": run, "number": result.number, "result": result.SerializeToString()}
        connection.execute(_ADD_ROUND, row)


def checkpoint(connection: Connection, run: int) -> Checkpoint | None:
    """The latest checkpoint of a run that has not ended."""
    saved = connection.scalar(sa.select(runs.c.checkpoint).where(runs.c.id == run))
    return Checkpoint.FromString(saved) if saved else None


def publish(
    connection: Connection,
    run: int,
    model: AdoptStep,
    best: Round,
    promote: bool,
    connected: Collection[str],
    now: float,
) -> None:
    """Store a run's model as a new version, and with `promote`, start its rollout.

    It does nothing if the run has been stopped, or has published already.
    """
    connection.execute(sa.select(runs.c.id).where(runs.c.id == run).with_for_update())
    found = connection.execute(_RUNS.where(runs.c.id == run)).one()
    if found.state != "running" or found.version is not None:
        return
    model.unless_worse = promote
    models.add(connection, found.task, run, model, best)
    try:
        if promote:
            rollouts.start(
                connection, _rollout_request(_request_of(found), str(model.version)), connected, now
            )
    except UserError as error:  # its first nodes have gone since the run began
        add_note(connection, run, f"The model is not rolled out. {error}")


def add_note(connection: Connection, run: int, note: str) -> None:
    """Add a note for the operator. The next checkpoint replaces it."""
    notes = connection.scalar(sa.select(runs.c.notes).where(runs.c.id == run))
    change = runs.update().where(runs.c.id == run)
    connection.execute(change.values(notes=f"{notes}\n{note}".strip()))


def nodes_seen_since(connection: Connection, task: str, since: float) -> set[str]:
    """The nodes that have joined a task, are not revoked, and were connected after this time."""
    nodes = schema.nodes.c
    query = sa.select(nodes.name, nodes.tasks).where(
        nodes.revoked.is_(None), nodes.last_seen > since
    )
    return {name for name, tasks in connection.execute(query) if task in (tasks or ())}


def end(connection: Connection, run: int, state: str, error: str | None = None) -> None:
    """Give a running run its final state, and delete its checkpoint."""
    running = runs.update().where(runs.c.id == run, runs.c.state == "running")
    connection.execute(running.values(state=state, error=error, checkpoint=None))


def unfinished(connection: Connection) -> list[Run]:
    """The running runs, without their rounds."""
    return [
        _run_message(row, []) for row in connection.execute(_RUNS.where(runs.c.state == "running"))
    ]


def get(connection: Connection, run: int, after_round: int = 0) -> Run:
    """A run with its rounds after `after_round`. Run 0 is the latest."""
    query = _RUNS.order_by(runs.c.id.desc()).limit(1)
    row = connection.execute(query.where(runs.c.id == run) if run else query).first()
    if row is None:
        raise UserError(
            f"There is no run {run}. See: sensegate train list"
            if run
            else "There has been no run yet. Start one: sensegate train start TASK"
        )
    results = sa.select(rounds.c.result).where(
        rounds.c.run == row.id, rounds.c.number > after_round
    )
    return _run_message(row, connection.scalars(results.order_by(rounds.c.number)).all())


def list_all(connection: Connection) -> list[Run]:
    """Every run, with its last round only."""
    results = sa.select(rounds.c.result).where(rounds.c.run == runs.c.id)
    last = results.order_by(rounds.c.number.desc()).limit(1).scalar_subquery().label("last")
    rows = connection.execute(_RUNS.add_columns(last).order_by(runs.c.id))
    return [_run_message(row, [row.last] if row.last else []) for row in rows]


def _request_of(row: Any) -> StartRunRequest:
    request = StartRunRequest(**{key: getattr(row, key) for key in _REQUEST_COLUMNS})
    request.MergeFromString(row.audience)
    return request


def _rollout_request(request: StartRunRequest, version: str) -> StartRolloutRequest:
    trial = request.trial if request.HasField("trial") else None
    return StartRolloutRequest(
        subject=request.task, value=version, scope=request.nodes, trial=trial
    )


def _run_message(row: Any, results: Sequence[bytes]) -> Run:
    return Run(
        id=row.id,
        plan=_request_of(row),
        state=row.state,
        error=row.error,
        started=row.started,
        version=row.version,
        promoted=row.promoted,
        best=Round.FromString(row.best) if row.best else None,
        notes=row.notes.splitlines(),
        rounds=map(Round.FromString, results),
    )
