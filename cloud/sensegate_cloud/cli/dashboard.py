"""sensegate dashboard"""

import time
from pathlib import Path

import click

from sensegate_cloud.server import OPERATOR_FILE
from sensegate_cloud.web import ADDRESS_FILE
from sensegate_models.errors import UserError
from sensegate_proto.addresses import Address
from sensegate_proto.channels import Credentials


@click.command()
@click.option(
    "--state-dir",
    type=click.Path(file_okay=False, path_type=Path),
    envvar="SENSEGATE_STATE_DIR",
    show_envvar=True,
    help="The folder that holds the cloud's keys and database.",
)
@click.option(
    "--credentials",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    envvar="SENSEGATE_CREDENTIALS",
    show_envvar=True,
    help="An operator's file, in place of --state-dir.",
)
@click.option(
    "--url",
    envvar="SENSEGATE_WEB_URL",
    show_envvar=True,
    help="Where your browser finds the web port, if not on the cloud's own machine.",
)
@click.option("--metrics-token", is_flag=True, help="Print a bearer token for /metrics instead.")
def dashboard(
    state_dir: Path | None, credentials: Path | None, url: str | None, metrics_token: bool
) -> None:
    """Print a link that logs you in to the dashboard. It works once, within ten minutes.

    \b
    Examples:
      sensegate dashboard --state-dir cloud
      sensegate dashboard --credentials me.json --url https://cloud.example
    """
    from sensegate_cloud.web.codes import make_code
    from sensegate_proto.keys import key_from_pem

    if not (file := credentials or (state_dir and state_dir / OPERATOR_FILE)):
        raise click.UsageError("Give either --state-dir or --credentials.")
    try:
        key = key_from_pem(Credentials.load(file).key.encode())
    except ValueError as error:
        raise UserError(f"{error}. Give a file from: sensegate operators create") from None
    if metrics_token:
        click.echo(make_code(key, "metrics", time.time()))
        return
    code = make_code(key, "login", time.time())
    if url := url or _local_url(file.with_name(ADDRESS_FILE)):
        click.echo(f"{url.rstrip('/')}/login#{code}")
    else:
        click.echo(
            "Paste this into the dashboard's login page, or give --url for a link:", err=True
        )
        click.echo(code)


def _local_url(file: Path) -> str | None:
    if not file.exists():
        return None
    host, port = Address.parse(file.read_text())
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://{Address(host, port)}" if port else None
