"""The running agent: takes messages into the pipeline, and commits the journal in groups.

The journal is the agent's SQLite database. Inputs acknowledge a message only after its commit, and
must wait while too much is uncommitted.
"""

import asyncio
import sqlite3
import time
from collections import deque
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

from sensegate_common.retry import Retry
from sensegate_edge.config import Config
from sensegate_edge.config.privacy_review import check_destinations
from sensegate_edge.core.points import PointUpdate
from sensegate_edge.core.readings import Message
from sensegate_edge.inputs import InputStatus
from sensegate_edge.pipeline.context import AgentContext
from sensegate_edge.pipeline.delivery.consumer import Delivery
from sensegate_edge.pipeline.delivery.journal_names import BUCKETS
from sensegate_edge.pipeline.delivery.output import Output
from sensegate_edge.pipeline.interpret.sources.availability import Notice
from sensegate_edge.pipeline.pipeline import Pipeline
from sensegate_edge.runtime import allocator
from sensegate_edge.store.names import READINGS_LOG
from sensegate_edge.store.salvage import is_damage, is_disk_full, raise_if_suspect
from sensegate_models.runtimes import open_runtime

if TYPE_CHECKING:  # an agent with no cloud does not load gRPC
    from sensegate_edge.uplink.link import CloudLink

COMMIT_SECONDS = 2.0  # each commit writes about 15 kB to the flash, however little it holds
# Snapshots only shorten a restart, which reads the journal on from them, so they can be rare.
SNAPSHOT_SECONDS = 900.0
_MAX_RATE_HISTORY = 50
_MAX_CATCH_UP_SECONDS = 0.005  # at each commit, for the latest readings that the pages show
_MAX_UNCOMMITTED_MESSAGES = 1000
_MAX_UNCOMMITTED_BYTES = 512 << 10  # a commit is read back whole, at several times its size
_BYTES_PER_POINT = 50  # what a typed value counts as
_MAX_BACKLOG_RECORDS = 8000  # a replay waits while a working output is further behind


def _open_pipeline(
    config: Config, context: AgentContext, previous: Pipeline | None = None
) -> Pipeline:
    check_destinations(config)
    return Pipeline(context, config, config.output, config.tasks, previous)


class Agent:
    """Feeds the pipeline, and commits the journal in groups. It is the inputs' `Intake`."""

    def __init__(self, config: Config, context: AgentContext) -> None:
        allocator.configure()
        self.config = config
        self.context = context
        self.pipeline = _open_pipeline(config, context)
        context.journal.before_commit = lambda: self.pipeline.save(everything=False)
        self.deliveries: list[Delivery[Any]] = []
        self.is_full = False
        self.max_uncommitted = _MAX_UNCOMMITTED_MESSAGES
        self.inputs: WeakSet[InputStatus] = WeakSet()
        self.outputs: list[Output] = []
        self.cloud_link: CloudLink | None = None
        # By input, the monotonic time of its last unexpected error, and that error.
        self.input_crashes: dict[str, tuple[float, str]] = {}
        self.commit_retry = Retry("journal")
        self.commit_attempts = 0
        self.last_arrival: float | None = None
        # Monotonic times, each with the count of messages by then, for the rate in `status`.
        self.rate_history = deque([(time.monotonic(), 0)], maxlen=_MAX_RATE_HISTORY)
        # Each is a new config, and the future that is told whether it was applied.
        self.reloads: asyncio.Queue[tuple[Config, asyncio.Future[None]]] = asyncio.Queue()
        self.switched = asyncio.Event()
        self.last_accepted = self._durable = self._uncommitted_bytes = 0
        self._flush_requested = asyncio.Event()
        self._progress = asyncio.Condition()
        self._next_snapshot = 0.0
        self._saved_at = -1

    def switch_to(self, config: Config) -> None:
        """Hand the journal and every stage's state to a new pipeline, between two messages."""
        journal, runtime = self.context.journal, open_runtime(config.runtime)
        context = AgentContext(
            config.state_dir, config.zone, config.vocabulary, self.context.clock, journal, runtime
        )
        self.pipeline.collect(context.clock.now())
        self.pipeline.save(everything=True)
        with journal.undone_on_failure():
            self.pipeline = _open_pipeline(config, context, self.pipeline)
        self.config, self.context, journal.settings = config, context, config.journal
        self.switched.set()
        self.request_flush()

    def register(self, name: str) -> InputStatus:
        """Announce an input, and return the object through which it reports its state."""
        status = InputStatus(Retry(f"input {name}"), self.pipeline.timing.watermarks.of(name))
        self.inputs.add(status)
        return status

    def accept(self, message: Message, points: PointUpdate | None = None) -> str | None:
        """Process a message, which is not yet on disk. Returns the reason if it is set aside."""
        refusal = self.pipeline.accept(message, points)
        self.last_accepted += 1
        self.last_arrival = message.arrival
        self._uncommitted_bytes += len(message.payload)
        if (
            self.last_accepted - self._durable >= self.max_uncommitted
            or self._uncommitted_bytes >= _MAX_UNCOMMITTED_BYTES
        ):
            self.is_full = True
            self.request_flush()
        return refusal

    def accept_points(self, update: PointUpdate) -> str | None:
        """Process a device's typed values, which count as one message."""
        self._uncommitted_bytes += _BYTES_PER_POINT * len(update.values)
        return self.accept(update.envelope(), update)

    def note_availability(self, device: str, topic: str, is_online: bool) -> None:
        """Raise or clear a device's `silent` alert."""
        notice = Notice(device, is_online, topic, is_bridge=not is_online)
        self.pipeline.note_availability([notice], self.context.clock.now())

    def count_excluded(self) -> None:
        """Count a message that an input's `exclude` keeps out."""
        self.pipeline.totals.messages += 1
        self.pipeline.count_skipped("excluded")
        self.last_accepted += 1

    def set_aside(self, message: Message, reason: str) -> None:
        """Keep something that an input could not read, with the reason."""
        self.pipeline.totals.messages += 1
        self.pipeline.rejects.add_message(message, reason, is_message=False)

    async def wait_for_capacity(self) -> None:
        """Let other work run, and wait for as long as too much is uncommitted."""
        await asyncio.sleep(0)
        while self.is_full:
            await self.committed(self.last_accepted)

    def request_flush(self) -> None:
        """Ask for the next commit now."""
        self._flush_requested.set()

    async def committed(self, number: int) -> int:
        """Wait until the message with this number is on disk, and return the last that is."""
        async with self._progress:
            await self._progress.wait_for(lambda: self._durable >= number)
        return self._durable

    async def commit(self, snapshots: bool = False) -> None:
        """Make everything accepted so far durable. With `snapshots`, save every stage's state."""
        self.pipeline.collect(self.context.clock.now())
        if self.config.web:
            self.pipeline.latest.catch_up(_MAX_CATCH_UP_SECONDS)
        accepted, size = self.last_accepted, self._uncommitted_bytes
        while True:
            try:
                await self.context.journal.commit(lambda: self.pipeline.save(everything=snapshots))
                break
            except sqlite3.OperationalError as error:
                if not (is_disk_full(error) and await self._make_room()):
                    raise
        if snapshots:
            allocator.trim()
        if accepted > self._durable:
            self._durable, self.is_full = accepted, False
            self._uncommitted_bytes = max(self._uncommitted_bytes - size, 0)
            async with self._progress:
                self._progress.notify_all()

    async def keep_committing(self) -> None:
        """Tick the pipeline and commit, every two seconds or on request, until cancelled."""
        retry = self.commit_retry
        loop = asyncio.get_running_loop()
        self.request_flush()  # so that status knows the outputs from the start
        while True:
            timer = loop.call_later(COMMIT_SECONDS, self.request_flush)
            await self._flush_requested.wait()
            timer.cancel()
            self._flush_requested.clear()
            if time.monotonic() - self.rate_history[-1][0] > 1:
                self.rate_history.append((time.monotonic(), self.last_accepted))
            self.commit_attempts += 1
            raise_if_suspect(self.context.state_dir)
            self.pipeline.tick(self.context.clock.now())
            snapshots = (
                time.monotonic() > self._next_snapshot and self.last_accepted > self._saved_at
            )
            if snapshots:
                self._next_snapshot = time.monotonic() + SNAPSHOT_SECONDS
                self._saved_at = self.last_accepted
            try:
                await self.commit(snapshots)
            except sqlite3.OperationalError as error:
                if is_damage(error):
                    raise
                await retry.after(error)
                self.request_flush()
            else:
                retry.succeeded()

    async def _make_room(self) -> bool:
        """Delete some history that no output needs. Says whether there was any."""
        runners = [one for one in self.pipeline.runners if one.stage.aggregates]
        snapshots = [BUCKETS + runner.name for runner in runners]
        return await self.context.journal.free_delivered(READINGS_LOG, snapshots)

    async def wait_for_outputs(self) -> None:
        """Let working outputs catch up, so that a fast source cannot push them off the journal."""
        while any(
            delivery.backlog > _MAX_BACKLOG_RECORDS and delivery.retry.trouble is None
            for delivery in self.deliveries
        ):
            await asyncio.sleep(0.005)

    async def drain(self, stall_seconds: float) -> None:
        """Wait for the outputs to catch up, unless none moves for `stall_seconds`."""
        await self.commit()
        for delivery in self.deliveries:
            delivery.is_draining.set()
        deadline, last = 0.0, 0
        while backlog := sum(delivery.backlog for delivery in self.deliveries):
            if backlog != last:
                deadline, last = time.monotonic() + stall_seconds, backlog
            if time.monotonic() > deadline:
                return
            await asyncio.sleep(0.01)
