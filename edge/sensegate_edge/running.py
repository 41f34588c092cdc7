"""An agent's life: opening its state, running its loops, and starting again when it must."""

import asyncio
import gc
import logging
import signal
import sqlite3
import time
import zlib
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, closing, contextmanager, suppress
from pathlib import Path

from sensegate_edge import control, systemd
from sensegate_edge.agent import Agent
from sensegate_edge.clock import Clock
from sensegate_edge.config import Config, load_config
from sensegate_edge.jobs import until_one_ends
from sensegate_edge.outputs import BARREN
from sensegate_edge.pipeline.release.advice import review
from sensegate_edge.site import Site
from sensegate_edge.store.journal import Journal
from sensegate_edge.store.salvage import is_damage, salvage
from sensegate_edge.uplink.identity import load_identity
from sensegate_edge.web import keep_serving
from sensegate_models.errors import UserError
from sensegate_models.files import exclusive
from sensegate_models.runtimes import open_runtime

log = logging.getLogger(__name__)

GOODBYE_SECONDS = 2.0
_OBJECTS_BETWEEN_COLLECTIONS = 100_000


class SalvagedError(UserError):
    """The journal proved damaged while in use. It is mended, and the agent can start again."""


@contextmanager
def open_agent(config: Config, clock: Clock, kind: type[Agent] = Agent) -> Iterator[Agent]:
    """An agent with its stored state, not yet in touch with anything."""
    runtime = open_runtime(config.runtime)
    refusal = f"Another agent is using {config.state_dir}. Stop it, or set another state_dir."
    with exclusive(config.state_dir / "lock", refusal):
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
    require_identity(config)
    with open_agent(config, clock, kind) as agent:
        # Messages make many short-lived objects and no cycles, so looking for cycles is waste.
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        try:
            jobs = (_deliver(agent), feed(agent), agent.keep_committing(), control.serve(agent))
            await until_one_ends(*jobs, keep_serving(agent))
        finally:
            await agent.commit(snapshots=True)
    return agent


def require_identity(config: Config) -> None:
    if any(output.kind == "cloud" for output in config.output):
        load_identity(config.state_dir)


async def _deliver(agent: Agent) -> None:
    """Outputs stop for a reload. Inputs go on, since a broker keeps no QoS 0 message for later."""
    while True:
        async with AsyncExitStack() as stack:
            agent.deliveries = []
            for outlet in agent.pipeline.outlets:
                output = outlet.settings.open(agent.site)
                stack.push_async_callback(output.close)
                agent.deliveries += outlet.connect(output)
            reload = asyncio.create_task(agent.reloads.get())
            await until_one_ends(reload, *(delivery.run() for delivery in agent.deliveries))
        config, outcome = reload.result()
        try:
            agent.switch_to(config)
        except UserError as error:
            outcome.set_exception(error)
        else:
            outcome.set_result(None)


async def _take_in(agent: Agent) -> None:
    """Run the config's inputs, and open them anew if a reload changes them."""

    async def until_changed(config: Config) -> None:
        while (agent.config.input, agent.config.timezone) == (config.input, config.timezone):
            _note_barren_outputs(agent)
            agent.switched.clear()
            await agent.switched.wait()

    while True:
        inputs = [settings.open(agent.site) for settings in agent.config.input]
        await until_one_ends(until_changed(agent.config), *(one.run(agent) for one in inputs))


async def run_until_stopped(path: Path, clock: Clock, kind: type[Agent] = Agent) -> None:
    """Feed the agent from its config's inputs until SIGTERM or SIGINT. SIGHUP reloads the file."""
    config = load_config(path)
    stop, hang_up, loop = asyncio.Event(), asyncio.Event(), asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGHUP, hang_up.set)
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stop.set)

    async def reload_on_signal(agent: Agent) -> None:
        while await hang_up.wait():
            hang_up.clear()
            with suppress(UserError):  # which it has logged
                await reload_config(agent, str(path))

    async def feed(agent: Agent) -> None:
        nonlocal config
        try:
            jobs = (_take_in(agent), reload_on_signal(agent), systemd.keep_informed())
            await until_one_ends(stop.wait(), *jobs)
        finally:
            config = agent.config
        await until_one_ends(agent.drain(GOODBYE_SECONDS), asyncio.sleep(GOODBYE_SECONDS))

    while not stop.is_set():
        began = time.monotonic()
        try:
            await run_agent(config, clock, feed, kind)
        except SalvagedError:
            await asyncio.sleep(began + 1 - time.monotonic())  # a dying card must not cause a spin


async def reload_config(agent: Agent, path: str) -> None:
    """Raises UserError, and keeps the config in use, if the new one would not work."""
    try:
        config = load_config(Path(path))
        if config.state_dir.resolve() != agent.config.state_dir.resolve():
            raise UserError("state_dir cannot change while the agent runs. Restart it.")
        review(config, with_journal=False)
        require_identity(config)
        if config != agent.config:
            outcome = asyncio.get_running_loop().create_future()
            agent.reloads.put_nowait((config, outcome))
            await asyncio.shield(outcome)
    except (UserError, OSError) as error:
        log.error("The config is not reloaded: %s", error)
        raise UserError(f"{error}\nThe agent keeps the config that it had.") from None
    log.info("The config is reloaded.")


def _note_barren_outputs(agent: Agent) -> None:
    outputs = review(agent.config, with_journal=False).outputs
    for outlet, seen in zip(agent.pipeline.outlets, outputs, strict=True):
        agent.site.journal.counters[BARREN + outlet.name] = int(bool(seen.releases_nothing))
        if seen.releases_nothing:
            log.warning("output %s can release nothing. %s", outlet.name, seen.releases_nothing)
