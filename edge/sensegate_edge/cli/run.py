import asyncio
from pathlib import Path

import click

from sensegate_edge.agent import open_agent, run_until_signal
from sensegate_edge.cli.options import config_option
from sensegate_edge.clock import SystemClock
from sensegate_edge.config import Config, load_config
from sensegate_models.errors import UserError


@click.command()
@config_option
def run(config_path: Path) -> None:
    """Run the agent until it is stopped."""
    config = load_config(config_path)
    if not config.input and not config.output:
        raise UserError(f"{config_path} has nothing to do. Add an [[input]] and an [[output]].")
    asyncio.run(_run(config))


async def _run(config: Config) -> None:
    async with open_agent(config, SystemClock()) as agent:
        await run_until_signal(config, agent)
