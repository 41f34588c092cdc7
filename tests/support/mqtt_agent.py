"""Runs one MQTT input or output in the test's own process, on a real journal."""

import asyncio
from contextlib import asynccontextmanager, closing, contextmanager
from datetime import UTC

from sensegate_common.concurrency import cancel_and_wait
from sensegate_common.retry import Retry
from sensegate_edge.core.clock import SystemClock
from sensegate_edge.inputs import InputStatus
from sensegate_edge.inputs.mqtt import MqttInputSettings
from sensegate_edge.outputs import OutputContext
from sensegate_edge.outputs.mqtt import MqttOutputSettings
from sensegate_edge.pipeline.context import AgentContext
from sensegate_edge.pipeline.timing.watermarks import Watermark
from sensegate_edge.store.journal import Journal
from sensegate_models.attributes.vocabulary import STANDARD

LAST_UP_TO_DATE = 1_700_000_000.0


@contextmanager
def agent_context(folder):
    with closing(Journal(folder / "state")) as journal:
        yield AgentContext(folder / "state", UTC, STANDARD, SystemClock(), journal, None)


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.01)


class RecordingIntake:
    """Keeps the messages that an input hands over. Each wait for a commit makes one."""

    is_full = False

    def __init__(self, journal):
        self.messages = []
        self.status = InputStatus(
            Retry("input"), Watermark(SystemClock(), lambda: None, LAST_UP_TO_DATE)
        )
        self._journal = journal

    @property
    def last_accepted(self):
        return len(self.messages)

    @property
    def payloads(self):
        return [message.payload.decode() for message in self.messages]

    @property
    def has_caught_up(self):
        return self.status.watermark.behind_since is None

    def register(self, name):
        return self.status

    def accept(self, message):
        self.messages.append(message)

    def after_accepted(self, change):
        change()

    def request_flush(self):
        pass

    async def committed(self, number):
        accepted = self.last_accepted
        await self._journal.commit()
        return accepted


@asynccontextmanager
async def running_input(context, caplog, url, *topics, **keys):
    """Gives the input's intake, once it has subscribed."""
    settings = MqttInputSettings(url=url, topics=topics, client_id="input", **keys)
    intake = RecordingIntake(context.journal)
    caplog.set_level("INFO")
    before = caplog.text.count("listening")
    task = asyncio.create_task(settings.open(context).run(intake))
    try:
        await until(lambda: caplog.text.count("listening") > before or task.done())
        assert not task.done(), task.exception()
        yield intake
    finally:
        await cancel_and_wait([task])
        await context.journal.commit()


def output_settings(url, **keys):
    return MqttOutputSettings(url=url, **{"topic": "clean/{device}", "privacy": "4444"} | keys)


@asynccontextmanager
async def open_output(context, url, **keys):
    output = output_settings(url, **keys).open(OutputContext(context, "mqtt"))
    try:
        yield output
    finally:
        await output.close()
        await context.journal.commit()
