"""Options that several commands share."""

from pathlib import Path

import click

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)

config_option = click.option(
    "--config",
    "config_path",
    type=FILE,
    default="sensegate.toml",
    envvar="SENSEGATE_CONFIG",
    show_default=True,
    help="The agent's configuration.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")
