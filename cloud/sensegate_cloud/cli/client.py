"""How an operator's command reaches the cloud."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from typing import Any

import click
import grpc

from sensegate_cloud.server import OPERATOR_FILE
from sensegate_models.errors import UserError
from sensegate_proto.channels import Credentials

# For calls that should answer at once.
TIMEOUT_SECONDS = 30

state_dir_option = click.option(
    "--state-dir",
    type=click.Path(file_okay=False, path_type=Path),
    required=True,
    envvar="SENSEGATE_STATE_DIR",
    show_envvar=True,
    help="The folder that holds the cloud's keys and database.",
)


@contextmanager
def operator_channel(state_dir: Path) -> Iterator[grpc.Channel]:
    """A blocking channel to the cloud that serves this folder. gRPC errors become UserError."""
    start = f"sensegate serve --state-dir {state_dir}"
    try:
        credentials = Credentials.load(state_dir / OPERATOR_FILE)
    except FileNotFoundError:
        raise UserError(f"No cloud has run in {state_dir}. Start one: {start}") from None
    except ValueError as error:
        raise UserError(f"{error}. Starting the cloud writes it anew: {start}") from None
    try:
        with credentials.channel() as channel:
            yield channel
    except grpc.RpcError as error:
        if error.code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED):
            raise UserError(
                f"The cloud at {credentials.address} does not answer. If it has stopped: {start}"
            ) from error
        raise UserError(error.details() or error.code().name) from error


def with_operator(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the options that name a cloud, and a channel as its first argument."""

    @state_dir_option
    @wraps(command)
    def connected(state_dir: Path, **options: Any) -> None:
        with operator_channel(state_dir) as channel:
            command(channel, **options)

    return connected
