"""The real agent, on a clock that arrives among its messages, so that days can pass in seconds."""

import asyncio
import logging
from pathlib import Path

from sensegate_edge.agent import Agent, feed_from_inputs, run_agent
from sensegate_edge.clock import RecordedClock
from sensegate_edge.config import load_config
from sensegate_edge.readings import Message

CLOCK_TOPIC = "emulation/clock"


def run_driven(config_path: Path) -> None:
    clock = RecordedClock()

    class DrivenAgent(Agent):
        def accept(self, message: Message) -> int:
            if message.topic != CLOCK_TOPIC:
                return super().accept(message)
            clock.advance(float(message.payload))
            self.pipeline.tick(clock.now())
            return self._accepted

    logging.basicConfig(level=logging.INFO)
    asyncio.run(run_agent(load_config(config_path), clock, feed_from_inputs, DrivenAgent))
