"""`sensegate models`: lists the fleet's trained models, rolls them out, and exports models."""

from collections.abc import Callable
from datetime import timedelta
from functools import wraps
from pathlib import Path
from typing import Any

import click
import grpc

from sensegate_cloud.cli.client import TIMEOUT_SECONDS, with_operator
from sensegate_cloud.cli.node_options import with_nodes, with_trial
from sensegate_cloud.cli.printing import json_option, print_rows
from sensegate_cloud.cli.rollouts import follow, roll_out, wait_option
from sensegate_cloud.cli.train import RATES, rates
from sensegate_common.errors import UserError
from sensegate_models.tasks import TASK_SPECS
from sensegate_proto.v1.operator_pb2 import ListRolloutsRequest, Nodes, RolloutRequest, Trial
from sensegate_proto.v1.operator_pb2_grpc import RolloutsStub
from sensegate_proto.v1.runs_pb2 import GetModelRequest, ListModelsRequest
from sensegate_proto.v1.runs_pb2_grpc import TrainingServiceStub

_MAX_VERSION = 2**31 - 1
_CURRENT = "current"


@click.group()
def models() -> None:
    """See the models that training has given, choose which is in use, or export one."""


@models.command("list")
@json_option
@with_operator
def list_models(channel: grpc.Channel, as_json: bool) -> None:
    """List each task's versions, with their results on held-out rows."""
    versions = TrainingServiceStub(channel).ListModels(ListModelsRequest(), timeout=TIMEOUT_SECONDS)
    rows = (
        {
            "task": each.task,
            "version": each.version,
            "state": each.state,
            "run": each.run,
            **rates(each.round),
        }
        for each in versions
    )
    empty = "There is no model yet. Train one: sensegate train start TASK"
    print_rows(rows, ("task", "version", "state", "run", *RATES), as_json, empty)


@models.command()
@click.argument("task")
@with_operator
@wait_option
def rollback(channel: grpc.Channel, task: str, wait: timedelta) -> None:
    """Undo TASK's latest rollout, so that its nodes go back to the model that they had."""
    stub = RolloutsStub(channel)
    for one in stub.ListRollouts(ListRolloutsRequest(), timeout=TIMEOUT_SECONDS):
        if one.subject == task and one.state in ("on trial", "promoted"):
            follow(channel, stub.RollBack(RolloutRequest(id=one.id), timeout=TIMEOUT_SECONDS), wait)
            return
    raise UserError(f"No {task} model is in use, so there is nothing to roll back.")


@models.command()
@click.argument("task")
@click.argument("version", type=click.IntRange(0, _MAX_VERSION))
@with_operator
@with_nodes
@with_trial
@wait_option
def use(
    channel: grpc.Channel,
    task: str,
    version: int,
    chosen: Nodes,
    trial: Trial | None,
    wait: timedelta,
) -> None:
    """Roll out any VERSION of TASK, even one that was rejected, by default to all nodes.

    Version 0 means none of the fleet's.
    """
    roll_out(channel, task, str(version or ""), chosen, trial, wait)


def _bundled_without_cloud(export_from_cloud: Callable[..., None]) -> Callable[..., None]:
    """Decorator: exports a bundled model itself, so that no cloud has to be named or running."""

    @wraps(export_from_cloud)
    def export_either(name: str, version: str | None, output: Path | None, **cloud: Any) -> None:
        # Imported here because the onnx package is slow to load.
        from sensegate_cloud.model_export import BUNDLED_MODELS

        if name in BUNDLED_MODELS and version is None:
            _write(
                output or Path(f"{name}.onnx"), BUNDLED_MODELS[name](), f"the bundled {name} model"
            )
        elif name in TASK_SPECS:
            export_from_cloud(name=name, version=version, output=output, **cloud)
        elif name in BUNDLED_MODELS:
            raise UserError(f"{name} is not trained by the fleet, so it takes no VERSION.")
        else:
            names = ", ".join(dict.fromkeys([*BUNDLED_MODELS, *TASK_SPECS]))
            raise UserError(f"There is no model named {name[:50]!r}. Use one of: {names}.")

    return export_either


def _check_version(
    context: click.Context, parameter: click.Parameter, text: str | None
) -> str | None:
    if text not in (None, _CURRENT):
        click.IntRange(1, _MAX_VERSION)(text, parameter, context)
    return text


@models.command()
@click.argument("name")
@click.argument("version", required=False, callback=_check_version)
@click.option(
    "--output",
    "--out",
    "-o",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The file to write.  [default: NAME.onnx, or NAME-VERSION.onnx]",
)
@_bundled_without_cloud
@with_operator
def export(channel: grpc.Channel, name: str, version: str | None, output: Path | None) -> None:
    """Write a model as one self-contained ONNX file.

    Without VERSION, NAME is a bundled model, and no cloud is needed: attributes, sensor-trust,
    sensor-trust-window, traffic-trust-minute or selector.

    With VERSION, NAME is a task that the fleet has trained: sensor-trust or traffic-trust. VERSION
    is a number from `sensegate models list`, or `current` for the one in use.
    """
    from sensegate_cloud.model_export import export_federated  # slow to load, as above

    number = 0 if version is None or version == _CURRENT else int(version)
    request = GetModelRequest(task=name, version=number)
    stored = TrainingServiceStub(channel).GetModel(request, timeout=TIMEOUT_SECONDS)
    what = f"version {stored.version} of the fleet's {name} model"
    try:
        model = export_federated(name, stored)
    except ValueError as error:
        raise UserError(f"Cannot export {what}: {error}.") from None
    _write(output or Path(f"{name}-{stored.version}.onnx"), model, what)


def _write(path: Path, model: bytes, what: str) -> None:
    try:
        path.write_bytes(model)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}. Change --output.") from None
    click.echo(f"Wrote {what} to {path}.", err=True)
