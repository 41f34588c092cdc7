from pathlib import Path

import click

from sensegate_edge.cli.options import config_option
from sensegate_edge.config import load_config


@click.command()
@config_option
def check(config_path: Path) -> None:
    """Validate the configuration."""
    config = load_config(config_path)
    for output in config.output:
        click.echo(f"output to {output.destination}: privacy {output.privacy}")
    click.echo(f"{config_path} is valid.")
