"""A pipeline on a real journal, with a system clock that a test can step, stop and restart."""

import asyncio
import json
from contextlib import ExitStack

import pytest

from sensegate_edge.core.clock import SystemClock
from sensegate_edge.core.readings import Message, Place
from sensegate_edge.pipeline.delivery.journal_names import queues
from sensegate_edge.runtime.opening import open_agent
from sensegate_edge.store.output_counts import OUTCOMES
from support.privacy import HOUR, T0, configured, output


class SteppedClock(SystemClock):
    def __init__(self, time):
        self.time, self.uptime, self.synchronized = time, 10_000.0, None

    def now(self):
        return self.time

    def monotonic(self):
        return self.uptime

    def is_synchronized(self):
        return self.synchronized


class Gateway:
    """An agent with one output, driven by hand. It is not running until `start`."""

    def __init__(self, folder):
        self._folder, self._open, self._loop = folder, ExitStack(), asyncio.Runner()
        self.clock, self.config = SteppedClock(T0), output("4434")

    def start(self, time=None):
        self.clock.time = self.clock.time if time is None else time
        config = configured(self._folder, self.config)
        self.agent = self._open.enter_context(open_agent(config, self.clock))
        return self

    def stop(self, crash=False):
        self.commit(snapshots=not crash)
        self._open.close()

    def close(self):
        self._open.close()
        self._loop.close()

    def commit(self, snapshots=False):
        self._loop.run(self.agent.commit(snapshots))

    @property
    def pipeline(self):
        return self.agent.pipeline

    def connect(self, name="broker"):
        """Begin as an input with a queueing source does. Gives its watermark."""
        watermark = self.agent.register(name).watermark
        watermark.fall_behind()
        return watermark

    def run_until(self, time):
        self.pipeline.tick(self.clock.time)
        self.clock.uptime += time - self.clock.time
        self.clock.time = time
        self.pipeline.tick(time)

    def step_clock(self, seconds):
        self.clock.time += seconds
        self.pipeline.tick(self.clock.time)

    def send(self, payload, device="sensor", sent_after=None):
        payload, place = json.dumps(payload).encode(), Place(room=device)
        message = Message("site", payload, self.clock.time, device, place, sent_after)
        self.agent.accept(message, pytest.fail)

    def samples(self):
        return [sample for group in self.pipeline.readings.since(0) for sample in group]

    def hours(self, start=T0):
        """Each released aggregate, as its hours since `start` and its value."""
        aggregates = queues(self.agent.context.journal, self.pipeline.runners[0].name)[0]
        return [
            ((one.time - start) / HOUR, value)
            for group in aggregates.since(0)
            for one in group
            for value in one.values
        ]

    def counts(self):
        """The output's counts, which must account for every reading."""
        [runner] = self.pipeline.runners
        runner.update_counts()
        counts = runner.counts
        assert sum(getattr(counts, outcome) for outcome in OUTCOMES) == counts.readings
        assert not counts.dropped
        return counts
