"""How an operator's command reaches the cloud."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial, wraps
from pathlib import Path
from typing import Any

import click
import grpc
from click.core import ParameterSource

from sensegate_cloud.server import OPERATOR_FILE
from sensegate_models.errors import UserError
from sensegate_proto.channels import Credentials

# For calls that should answer at once.
TIMEOUT_SECONDS = 30

_state_dir_option = partial(
    click.option,
    "--state-dir",
    type=click.Path(file_okay=False, path_type=Path),
    envvar="SENSEGATE_STATE_DIR",
    show_envvar=True,
    help="The folder that holds the cloud's keys and database.",
)
state_dir_option = _state_dir_option(required=True)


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
    with _channel(credentials, f"If it has stopped: {start}") as channel:
        yield channel


def _channel_from(file: Path) -> AbstractContextManager[grpc.Channel]:
    try:
        credentials = Credentials.load(file)
    except ValueError as error:
        raise UserError(f"{error}. Give a file from: sensegate operators create") from None
    return _channel(credentials, f"Check that it runs, and that {file} has not expired.")


@contextmanager
def _channel(credentials: Credentials, mend: str) -> Iterator[grpc.Channel]:
    try:
        with credentials.channel() as channel:
            yield channel
    except grpc.RpcError as error:
        if error.code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED):
            raise UserError(
                f"The cloud at {credentials.address} does not answer. {mend}"
            ) from error
        raise UserError(error.details() or error.code().name) from error


def with_operator(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the options that name a cloud, and a channel as its first argument."""

    @_state_dir_option()
    @click.option(
        "--credentials",
        type=click.Path(exists=True, dir_okay=False, path_type=Path),
        envvar="SENSEGATE_CREDENTIALS",
        show_envvar=True,
        help="An operator's file, in place of --state-dir.",
    )
    @wraps(command)
    def connected(state_dir: Path | None, credentials: Path | None, **options: Any) -> None:
        source = click.get_current_context().get_parameter_source
        typed = {
            n for n in ("state_dir", "credentials") if source(n) is ParameterSource.COMMANDLINE
        }
        if credentials and "state_dir" not in typed:
            opened = _channel_from(credentials)
        elif state_dir and "credentials" not in typed:
            opened = operator_channel(state_dir)
        else:
            raise click.UsageError("Give either --state-dir or --credentials.")
        with opened as channel:
            command(channel, **options)

    return connected
