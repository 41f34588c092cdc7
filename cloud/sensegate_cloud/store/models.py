"""The versions of each task's model, and which of them a node should use."""

import sqlalchemy as sa
from sqlalchemy import Connection

from sensegate_cloud.store.training_schema import models
from sensegate_models.errors import UserError
from sensegate_proto.v1.runs_pb2 import ModelVersion, Round
from sensegate_proto.v1.training_pb2 import AdoptStep

IN_USE, SUPERSEDED, REJECTED, ROLLED_BACK = "in use", "superseded", "rejected", "rolled back"


def wanted_version(connection: Connection, task: str, node: str) -> int:
    """The version that this node should use; 0 for none. Nothing else decides it."""
    return _newest(connection, task, IN_USE)


def wanted_models(connection: Connection, task: str, nodes: list[str]) -> dict[str, AdoptStep]:
    versions = {node: wanted_version(connection, task, node) for node in nodes}
    query = sa.select(models.c.version, models.c.model).where(
        models.c.task == task, models.c.version.in_(set(versions.values()))
    )
    found = {row.version: AdoptStep.FromString(row.model) for row in connection.execute(query)}
    return {node: found.get(version, AdoptStep()) for node, version in versions.items()}


def add(
    connection: Connection, task: str, run: int, model: AdoptStep, result: Round, promote: bool
) -> None:
    """Give a run's model the task's next version."""
    model.version = _newest(connection, task) + 1
    if promote:
        _retire(connection, task, SUPERSEDED)
    connection.execute(
        models.insert().values(
            task=task,
            version=model.version,
            run=run,
            state=IN_USE if promote else REJECTED,
            model=model.SerializeToString(),
            result=result.SerializeToString(),
        )
    )


def use(connection: Connection, task: str, version: int | None) -> ModelVersion:
    """Without a version, go back to the one before that in use, or else to none."""
    current = _newest(connection, task, IN_USE)
    if version is None:
        if not current:
            raise UserError(f"No {task} model is in use, so there is nothing to roll back.")
        version = _newest(connection, task, SUPERSEDED, below=current)
    if version > _newest(connection, task):
        raise UserError(f"{task} has no version {version}. See: sensegate models list")
    _retire(connection, task, ROLLED_BACK if version < current else SUPERSEDED)
    chosen = models.update().where(models.c.task == task, models.c.version == version)
    connection.execute(chosen.values(state=IN_USE))
    return ModelVersion(task=task, version=version, state=IN_USE)


def list_all(connection: Connection) -> list[ModelVersion]:
    query = sa.select(*(column for column in models.c if column is not models.c.model))
    return [
        ModelVersion(
            task=row.task,
            version=row.version,
            run=row.run,
            state=row.state,
            round=Round.FromString(row.result),
        )
        for row in connection.execute(query.order_by(models.c.task, models.c.version))
    ]


def _newest(connection: Connection, task: str, state: str = "", below: int = 0) -> int:
    query = sa.select(sa.func.max(models.c.version)).where(models.c.task == task)
    if state:
        query = query.where(models.c.state == state)
    if below:
        query = query.where(models.c.version < below)
    return int(connection.scalar(query) or 0)


def _retire(connection: Connection, task: str, state: str) -> None:
    in_use = models.update().where(models.c.task == task, models.c.state == IN_USE)
    connection.execute(in_use.values(state=state))
