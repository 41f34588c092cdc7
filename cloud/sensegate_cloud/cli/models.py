"""sensegate models"""

import click
import grpc

from sensegate_cloud.cli.client import TIMEOUT_SECONDS, with_operator
from sensegate_cloud.cli.printing import json_option, print_rows
from sensegate_cloud.cli.train import RATES, rates
from sensegate_proto.v1.runs_pb2 import ListModelsRequest
from sensegate_proto.v1.runs_pb2_grpc import TrainingServiceStub


@click.group()
def models() -> None:
    """See the models that training has given."""


@models.command("list")
@json_option
@with_operator
def list_models(channel: grpc.Channel, as_json: bool) -> None:
    """List each task's versions, with their results on held-out rows."""
    versions = TrainingServiceStub(channel).ListModels(ListModelsRequest(), timeout=TIMEOUT_SECONDS)
    rows = (
        {"task": each.task, "version": each.version, "run": each.run, **rates(each.round)}
        for each in versions
    )
    empty = "There is no model yet. Train one: sensegate train start TASK"
    print_rows(rows, ("task", "version", "run", *RATES), as_json, empty)
