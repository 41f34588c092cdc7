"""Training runs, their rounds, and the models that they give."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa
from sqlalchemy import Connection

from sensegate_cloud.store.training_schema import rounds, runs
from sensegate_models.errors import UserError
from sensegate_proto.v1.runs_pb2 import Round, Run, StartRunRequest
from sensegate_proto.v1.training_pb2 import Model

_PLAN = ("task", "rounds", "per_round", "selector", "seed")
_WITHOUT_MODEL = sa.select(*(column for column in runs.c if column is not runs.c.model))


def create(connection: Connection, plan: StartRunRequest, now: float) -> int:
    same_task = sa.select(runs.c.id).where(runs.c.task == plan.task, runs.c.state == "running")
    if other := connection.scalar(same_task):
        raise UserError(
            f"Run {other} is training {plan.task} already. "
            f"Wait for it, or end it: sensegate train stop {other}"
        )
    values = {key: getattr(plan, key) for key in _PLAN}
    insert = runs.insert().values(**values, state="running", started=now).returning(runs.c.id)
    return int(connection.execute(insert).scalar_one())


def checkpoint(connection: Connection, run: int, result: Round, model: Model) -> None:
    connection.execute(
        rounds.insert().values(run=run, number=result.number, result=result.SerializeToString())
    )
    connection.execute(
        runs.update().where(runs.c.id == run).values(model=model.SerializeToString())
    )


def publish(connection: Connection, run: int, task: str) -> int:
    """Make the run's last checkpoint the task's next version."""
    latest = connection.scalar(sa.select(sa.func.max(runs.c.version)).where(runs.c.task == task))
    version = int(latest or 0) + 1
    connection.execute(runs.update().where(runs.c.id == run).values(version=version))
    return version


def end(connection: Connection, run: int, state: str, error: str | None = None) -> None:
    running = runs.update().where(runs.c.id == run, runs.c.state == "running")
    connection.execute(running.values(state=state, error=error))


def fail_unfinished(connection: Connection) -> None:
    error = "The cloud stopped during this run. Start another."
    running = runs.update().where(runs.c.state == "running")
    connection.execute(running.values(state="failed", error=error))


def get(connection: Connection, run: int, after_round: int = 0) -> Run:
    """Run 0 is the latest."""
    query = _WITHOUT_MODEL.order_by(runs.c.id.desc()).limit(1)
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
    return _run(row, connection.scalars(results.order_by(rounds.c.number)).all())


def list_all(connection: Connection) -> list[Run]:
    """Every run, with its last round only."""
    results = sa.select(rounds.c.result).where(rounds.c.run == runs.c.id)
    last = results.order_by(rounds.c.number.desc()).limit(1).scalar_subquery().label("last")
    rows = connection.execute(_WITHOUT_MODEL.add_columns(last).order_by(runs.c.id))
    return [_run(row, [row.last] if row.last else []) for row in rows]


def _run(row: Any, results: Sequence[bytes]) -> Run:
    return Run(
        id=row.id,
        plan=StartRunRequest(**{key: getattr(row, key) for key in _PLAN}),
        state=row.state,
        error=row.error,
        started=row.started,
        version=row.version,
        rounds=map(Round.FromString, results),
    )
