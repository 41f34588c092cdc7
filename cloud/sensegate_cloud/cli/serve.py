"""The `sensegate serve` command, which runs the cloud until SIGINT or SIGTERM."""

import asyncio
import gc
import logging
import signal
from pathlib import Path
from typing import Any

import click

from sensegate_cloud.cli.client import state_dir_option
from sensegate_cloud.server import OFFLINE_SECONDS
from sensegate_cloud.server.alert_destinations import AlertDestination
from sensegate_common.durations import parse_duration
from sensegate_proto.addresses import Address

_OBJECTS_BETWEEN_COLLECTIONS = 50_000


def _parse_offline_after(text: str) -> float:
    if (seconds := parse_duration(text).total_seconds()) < 1:
        raise ValueError("Give 1s or more.")
    return seconds


def _parse_destination(url: str) -> AlertDestination:
    try:
        return AlertDestination.parse(url)
    except ValueError as error:  # of which some versions of click quote the URL, and so a secret
        raise click.BadParameter(str(error)) from None


@click.command()
@state_dir_option
@click.option(
    "--listen",
    type=Address.parse,
    default="127.0.0.1:7443",
    show_default=True,
    metavar="HOST:PORT",
    help="For gateways and operators. 0.0.0.0 is every interface, and port 0 any free port.",
)
@click.option(
    "--web",
    type=Address.parse,
    default="127.0.0.1:7080",
    show_default=True,
    metavar="HOST:PORT",
    help="For the dashboard, metrics and /healthz.",
)
@click.option(
    "--address",
    type=Address.parse,
    metavar="HOST:PORT",
    help="What gateways dial, if that differs from --listen. Tokens carry it.",
)
@click.option(
    "--database",
    "database_url",
    metavar="URL",
    envvar="SENSEGATE_DATABASE",
    show_envvar=True,
    help="postgresql://USER@HOST/NAME, shared by replicas.  [default: SQLite in the folder]",
)
@click.option(
    "--keep-days",
    type=click.IntRange(1, 100_000),
    metavar="DAYS",
    help="Delete readings and cleared alerts this long after they arrive.  [default: keep all]",
)
@click.option(
    "--alerts-to",
    type=_parse_destination,
    multiple=True,
    metavar="URL",
    envvar="SENSEGATE_ALERTS_TO",
    show_envvar=True,
    help="Pass alerts on to https://HOST/PATH or mqtt://HOST/TOPIC, or to people with an Apprise "
    "URL such as mailtos://USER:PASSWORD@HOST?to=ADDRESS. May be repeated.",
)
@click.option(
    "--offline-after",
    type=_parse_offline_after,
    default=f"{OFFLINE_SECONDS // 60}m",
    show_default=True,
    metavar="DURATION",
    help="Raise an alert for a gateway that has been gone this long.",
)
def serve(state_dir: Path, listen: Address, web: Address, **options: Any) -> None:
    """Run the cloud until it is interrupted."""
    logging.getLogger("sensegate_cloud").setLevel(logging.INFO)
    asyncio.run(_serve(state_dir, listen, web, **options))


async def _serve(
    state_dir: Path, listen: Address, web: Address, keep_days: int | None, **options: Any
) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)

    from sensegate_cloud.service import running_cloud  # too slow for `sensegate --help`

    async with running_cloud(state_dir, listen, web, keep_days=keep_days, **options) as cloud:
        logging.getLogger(__name__).info(
            "Listening on %s. Gateways dial %s. Keeping readings %s. Web: http://%s",
            cloud.listen,
            cloud.address,
            f"for {keep_days} days" if keep_days else "for ever",
            cloud.web,
        )
        # Batches make many short-lived objects, and thousands of streams make each collection slow.
        gc.freeze()
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        await stop.wait()
