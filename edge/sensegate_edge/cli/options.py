"""Click options, and parsers of their values, that several `sensegate-edge` commands share."""

import time
from datetime import tzinfo
from pathlib import Path

import click

from sensegate_common.durations import is_duration, parse_duration
from sensegate_common.errors import UserError
from sensegate_edge.core.timestamps import parse_time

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


def parse_time_option(name: str, text: str, zone: tzinfo) -> float:
    """The Unix seconds of the option `name`. Raises UserError if its text is not a time."""
    try:
        return parse_time(text, zone)
    except ValueError as error:
        raise UserError(f"{name}: {error}. Write it like 2024-01-31T09:00:00.") from None


def parse_time_or_age(name: str, text: str, zone: tzinfo) -> float:
    """Like `parse_time_option`. A duration, such as 7d, means that long ago."""
    if is_duration(text):
        return time.time() - parse_duration(text).total_seconds()
    return parse_time_option(name, text, zone)
