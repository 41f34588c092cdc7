"""An agent's life: opening its state, running its loops, and starting again when it must."""

import asyncio
import logging
import signal
import sqlite3
import time
import zlib
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, closing, contextmanager

from sensegate_edge import control
from sensegate_edge.agent import Agent
from sensegate_edge.clock import Clock
from sensegate_edge.config import Config
from sensegate_edge.jobs import until_one_ends
from sensegate_edge.outputs import BARREN
from sensegate_edge.pipeline.release.advice import review
from sensegate_edge.site import Site
from sensegate_edge.store.journal import Journal
from sensegate_edge.store.lock import exclusive
from sensegate_edge.store.salvage import is_damage, salvage
from sensegate_models.errors import UserError
from sensegate_models.runtimes import open_runtime

log = logging.getLogger(__name__)

GOODBYE_SECONDS = 2.0


class SalvagedError(UserError):
    """The journal proved damaged while in use. It is mended, and the agent can start again."""


@contextmanager
def open_agent(config: Config, clock: Clock, kind: type[Agent] = Agent) -> Iterator[Agent]:
    """An agent with its stored state, not yet in touch with anything."""
    runtime = open_runtime(config.runtime)
    with exclusive(config.state_dir):
        for may_try_again in (True, False):
            try:
                with closing(Journal(config.state_dir, config.journal)) as journal:
                    site = Site(
                        config.state_dir, config.zone, config.vocabulary, clock, journal, runtime
                    )
                    agent = kind(config, site)
                    may_try_again = False
                    yield agent
                    return
            except (sqlite3.DatabaseError, zlib.error) as error:
                _mend(config, error)
                if not may_try_again:
                    raise SalvagedError(
                        "The journal was damaged, and is mended. Try again."
                    ) from None


def _mend(config: Config, error: Exception) -> None:
    try:
        if not is_damage(error):
            raise error
        salvage(config.state_dir, error)
    except sqlite3.Error as failure:
        raise UserError(
            f"The journal in {config.state_dir} cannot be written: {failure}. "
            "Check the disk's free space and the folder's permissions."
        ) from None


async def run_agent(
    config: Config,
    clock: Clock,
    feed: Callable[[Agent], Awaitable[None]],
    kind: type[Agent] = Agent,
) -> Agent:
    """Commit and deliver for as long as `feed` runs. Gives the agent, for its final counts."""
    async with AsyncExitStack() as stack:
        agent = stack.enter_context(open_agent(config, clock, kind))
        stack.push_async_callback(agent.commit, snapshots=True)
        for outlet in agent.pipeline.outlets:
            output = outlet.settings.open(agent.site)
            stack.push_async_callback(output.close)
            agent.deliveries += outlet.connect(output)
        deliveries = (delivery.run() for delivery in agent.deliveries)
        await until_one_ends(
            feed(agent), agent.keep_committing(), control.serve(agent), *deliveries
        )
    return agent


async def run_until_stopped(config: Config, clock: Clock, kind: type[Agent] = Agent) -> None:
    """Feed the agent from its config's inputs until SIGTERM or SIGINT."""
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)

    async def feed(agent: Agent) -> None:
        _note_barren_outputs(agent)
        inputs = [settings.open(agent.site) for settings in agent.config.input]
        await until_one_ends(stop.wait(), *(source.run(agent) for source in inputs))
        await until_one_ends(agent.drain(GOODBYE_SECONDS), asyncio.sleep(GOODBYE_SECONDS))

    while not stop.is_set():
        began = time.monotonic()
        try:
            await run_agent(config, clock, feed, kind)
        except SalvagedError:
            await asyncio.sleep(began + 1 - time.monotonic())  # a dying card must not cause a spin


def _note_barren_outputs(agent: Agent) -> None:
    for outlet, seen in zip(agent.pipeline.outlets, review(agent.config).outputs, strict=True):
        agent.site.journal.counters[BARREN + outlet.name] = int(bool(seen.releases_nothing))
        if seen.releases_nothing:
            log.warning("output %s can release nothing. %s", outlet.name, seen.releases_nothing)
