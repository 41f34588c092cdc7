"""sensegate models"""

import click
import grpc

from sensegate_cloud.cli.client import TIMEOUT_SECONDS, with_operator
from sensegate_cloud.cli.printing import json_option, print_rows
from sensegate_cloud.cli.train import RATES, rates
from sensegate_proto.v1.runs_pb2 import ListModelsRequest, UseModelRequest
from sensegate_proto.v1.runs_pb2_grpc import TrainingServiceStub


@click.group()
def models() -> None:
    """See the models that training has given, and choose which is in use."""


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
def rollback(channel: grpc.Channel, task: str) -> None:
    """Go back to the version of TASK that was in use before this one."""
    _use(channel, UseModelRequest(task=task))


@models.command()
@click.argument("task")
@click.argument("version", type=click.IntRange(0, 2**31 - 1))
@with_operator
def use(channel: grpc.Channel, task: str, version: int) -> None:
    """Put any VERSION of TASK to use, even one that was rejected. 0 means none."""
    _use(channel, UseModelRequest(task=task, version=version))


def _use(channel: grpc.Channel, request: UseModelRequest) -> None:
    version = TrainingServiceStub(channel).UseModel(request, timeout=TIMEOUT_SECONDS).version
    model = f"version {version}" if version else "no model of the fleet's"
    click.echo(f"{request.task} now uses {model}. Gateways that are away follow later.", err=True)
