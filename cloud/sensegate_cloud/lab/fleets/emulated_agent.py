"""Runs the real agent on simulated time, so that days of data pass through it in seconds.

The time arrives among the agent's messages, on `CLOCK_TOPIC`. The demo publishes it through a
broker. A scenario appends its messages to a feed file, and each one's arrival sets the time.

This module also runs under QEMU and in containers, so it imports only the agent's dependencies.
"""

import asyncio
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import orjson

from sensegate_common.logs import start_logging
from sensegate_edge.config import load_config
from sensegate_edge.core.clock import RecordedClock
from sensegate_edge.core.points import PointUpdate
from sensegate_edge.core.readings import Message, Place
from sensegate_edge.inputs import OnRefusal
from sensegate_edge.runtime.agent import Agent
from sensegate_edge.runtime.lifecycle import run_until_stopped
from sensegate_edge.uplink.enrolment import enrol
from sensegate_edge.uplink.identity import is_enrolled
from sensegate_edge.web.supervisor import keep_serving

log = logging.getLogger(__name__)

CLOCK_TOPIC = "emulation/clock"  # its payload is the time, in seconds since the Unix epoch
FEED_FILE, TOKEN_FILE = "feed.jsonl", "token"  # both are beside the config
END_OF_FEED = b"null\n"
_POLL_SECONDS = 0.1


class EmulatedAgent(Agent):
    """An agent that takes a message on `CLOCK_TOPIC` as the time. It needs a `RecordedClock`."""

    def accept(
        self, message: Message, on_refusal: OnRefusal = None, points: PointUpdate | None = None
    ) -> None:
        if message.topic == CLOCK_TOPIC:
            clock = cast(RecordedClock, self.context.clock)
            clock.advance(float(message.payload))
            self.pipeline.tick(clock.now())
        else:
            super().accept(message, on_refusal, points)


@dataclass(slots=True)
class FeedProgress:
    """The offset in the feed file. It is committed with the messages, so it outlasts a kill."""

    bytes_fed: int = 0


def feed_line(message: Message) -> bytes:
    """A message as one line of the feed file."""
    details = message.arrival, message.device, tuple(message.place)
    return orjson.dumps([message.topic, message.payload.decode("latin-1"), *details]) + b"\n"


def run_emulated_agent(config_path: Path, start: float, cloud_address: str) -> None:
    """Run until SIGTERM, with the clock set to `start`.

    An agent that is not enrolled first enrols with `TOKEN_FILE`, at `cloud_address`.
    """
    start_logging(logging.INFO)
    state_dir = load_config(config_path).state_dir
    if not is_enrolled(state_dir):
        enrol(state_dir, config_path.with_name(TOKEN_FILE).read_text(), address=cloud_address)
    feed = config_path.with_name(FEED_FILE)
    feed.touch()
    services = keep_serving, lambda agent: _follow_feed(agent, feed)
    asyncio.run(run_until_stopped(config_path, RecordedClock(start), *services, kind=EmulatedAgent))


async def _follow_feed(agent: Agent, feed: Path) -> None:
    """Give the agent each whole line that is appended to the file."""
    log.info("runtime: %s", getattr(agent.context.runtime, "__name__", "").rpartition(".")[2])
    progress = agent.context.journal.counters.get(FeedProgress)
    with feed.open("rb") as file:
        while True:
            file.seek(progress.bytes_fed)
            for line in file:
                if not line.endswith(b"\n"):
                    break
                _accept_line(agent, line)
                progress.bytes_fed += len(line)
                if agent.is_full:
                    await agent.wait_for_capacity()
            await asyncio.sleep(_POLL_SECONDS)


def _accept_line(agent: Agent, line: bytes) -> None:
    now = agent.context.clock.now()
    if line == END_OF_FEED:
        agent.pipeline.collect(now)
        agent.pipeline.close_buckets()
        return
    topic, payload, arrival, device, place = orjson.loads(line)
    if arrival > now:
        agent.accept(Message(CLOCK_TOPIC, orjson.dumps(arrival), arrival))
    agent.accept(Message(topic, payload.encode("latin-1"), arrival, device, Place(*place)))
