"""The real agent, on a clock that arrives among its messages, so that days can pass in seconds."""

import asyncio
import logging
from pathlib import Path

from sensegate_edge.agent import Agent, feed_from_inputs, run_agent
from sensegate_edge.clock import RecordedClock
from sensegate_edge.config import load_config
from sensegate_edge.readings import Message

CLOCK_TOPIC = "emulation/clock"


class _ClockReader:
    """An intake that takes the clock's messages out of the stream."""

    def __init__(self, agent: Agent, clock: RecordedClock) -> None:
        self._agent = agent
        self._clock = clock
        self._last_number = 0

    def accept(self, message: Message) -> int:
        if message.topic == CLOCK_TOPIC:
            self._clock.advance(float(message.payload))
            self._agent.pipeline.tick(self._clock.now())
        else:
            self._last_number = self._agent.accept(message)
        return self._last_number

    async def committed(self, number: int) -> int:
        return await self._agent.committed(number)

    def hurry(self) -> None:
        self._agent.hurry()

    @property
    def is_full(self) -> bool:
        return self._agent.is_full


def run_driven(config_path: Path) -> None:
    clock = RecordedClock()

    async def feed(agent: Agent) -> None:
        await feed_from_inputs(agent, _ClockReader(agent, clock))

    logging.basicConfig(level=logging.INFO)
    asyncio.run(run_agent(load_config(config_path), clock, feed))
