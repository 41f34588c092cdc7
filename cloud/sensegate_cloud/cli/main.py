"""The sensegate command."""

import logging
import sys
from importlib.util import find_spec

import click

from sensegate_models.commands import LazyGroup, run
from sensegate_models.logs import start_logging

COMMANDS = (
    "alerts",
    "audit",
    "backup",
    "restore",
    "operators",
    "policy",
    "dashboard",
    "demo",
    "emulate",
    "study",
    "models",
    "nodes",
    "readings",
    "serve",
    "tokens",
    "train",
)
_NEEDED = ("aiohttp", "alembic", "rich", "sqlalchemy")


@click.group(cls=LazyGroup, lazy={name: f"{__package__}.{name}:{name}" for name in COMMANDS})
@click.version_option(package_name="sensegate")
def sensegate() -> None:
    """Run SenseGate's cloud, and operate its fleet of gateways."""
    start_logging(logging.WARNING)


def main() -> None:
    if not all(map(find_spec, _NEEDED)):
        sys.exit(
            "Error: only the agent (sensegate-edge) is installed. "
            'To add the cloud, run this in a clone of SenseGate: pip install ".[cloud]"'
        )
    run(sensegate)
