from pathlib import Path

import click

from sensegate_edge.cli.options import config_option
from sensegate_edge.config import load_config
from sensegate_edge.outputs.cloud import CloudOutputSettings
from sensegate_edge.uplink.enrolment import enrol as join_cloud


@click.command()
@click.argument("token", envvar="SENSEGATE_TOKEN")
@config_option
@click.option("--name", help="What the cloud should call this gateway.")
@click.option("--address", metavar="HOST:PORT", help="Dial this, not the token's address.")
def enrol(token: str, config_path: Path, name: str | None, address: str | None) -> None:
    """Join a cloud, with a TOKEN from `sensegate tokens create`."""
    config = load_config(config_path)
    node = join_cloud(config.state_dir, token, name, address)
    cloud = next((output for output in config.output if output.kind == "cloud"), None)
    if cloud is None:
        cloud = CloudOutputSettings()
        with config_path.open("a") as file:
            file.write(f'\n[[output]]\ntype = "cloud"\nprivacy = "{cloud.privacy}"\n')
    click.echo(f"Enrolled as {node}. The cloud gets privacy level {cloud.privacy}.", err=True)
