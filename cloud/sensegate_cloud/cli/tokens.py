"""The `sensegate tokens` commands, which manage the one-time tokens that enrol gateways."""

import re
from datetime import timedelta

import click
import grpc

from sensegate_cloud.cli.client import TIMEOUT_SECONDS, with_operator
from sensegate_cloud.cli.node_options import read_labels
from sensegate_cloud.cli.printing import json_option, print_rows
from sensegate_common.durations import parse_duration
from sensegate_proto.v1.operator_pb2 import CreateTokenRequest, ListTokensRequest, RevokeRequest
from sensegate_proto.v1.operator_pb2_grpc import OperatorStub


@click.group()
def tokens() -> None:
    """Let gateways join."""


@tokens.command()
@with_operator
@click.option("--name", default="", help="The gateway's name. Without it, the gateway chooses.")
@click.option(
    "--expires",
    type=parse_duration,
    default="24h",
    show_default=True,
    metavar="DURATION",
    help="How long the token lasts, such as 30m or 7d.",
)
@click.option(
    "--label",
    "labels",
    multiple=True,
    metavar="KEY=VALUE",
    help="A label that the gateway starts with. May be repeated.",
)
def create(channel: grpc.Channel, name: str, labels: tuple[str, ...], expires: timedelta) -> None:
    """Print a token that enrols one gateway."""
    request = CreateTokenRequest(name=name, labels=read_labels(labels))
    request.lifetime.FromTimedelta(expires)
    reply = OperatorStub(channel).CreateToken(request, timeout=TIMEOUT_SECONDS)
    click.echo(reply.token)
    click.echo(f"Give this to `sensegate-edge enrol`, which will dial {reply.address}.", err=True)
    if reply.replaces_node:
        click.echo(f"The gateway that uses it will replace the present {name}.", err=True)


@tokens.command("list")
@with_operator
@json_option
def list_tokens(channel: grpc.Channel, as_json: bool) -> None:
    """List the tokens that have been made. The tokens themselves are not kept."""
    reply = OperatorStub(channel).ListTokens(ListTokensRequest(), timeout=TIMEOUT_SECONDS)
    rows = (
        {
            "id": token.id,
            "name": token.name or None,
            "state": token.state,
            "created": token.created.ToJsonString(),
            "expires": token.expires.ToJsonString(),
            "used_by": token.used_by or None,
        }
        for token in reply.tokens
    )
    columns = ("id", "name", "state", "created", "expires", "used_by")
    print_rows(rows, columns, as_json, "No tokens yet. Make one with: sensegate tokens create")


@tokens.command()
@click.argument("id_", metavar="ID")
@with_operator
def revoke(channel: grpc.Channel, id_: str) -> None:
    """Cancel an unused token, by its ID in `tokens list`."""
    # A token given here by mistake must not reach the audit log.
    if not re.fullmatch(r"[0-9a-fA-F]{1,64}", id_):
        raise click.BadParameter("Give the ID that `sensegate tokens list` shows.")
    OperatorStub(channel).RevokeToken(RevokeRequest(name=id_), timeout=TIMEOUT_SECONDS)
    click.echo("Revoked.", err=True)
