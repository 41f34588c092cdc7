"""Acknowledges an MQTT input's messages once the journal has committed them.

The journal is the agent's database. A message that is not yet acknowledged stays with the broker,
so a crash loses none. A broker's window is the number of unacknowledged messages that it allows.
"""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterator

from sensegate_common.mqtt.client import Client
from sensegate_common.mqtt.messages import Incoming

_MAX_GROUP = 1000
# Many brokers allow few unacknowledged messages, and do not say so. A pause in the traffic after
# at least this many is taken to mean that the broker's window is full.
_MIN_WINDOW = 10
_PAUSE_SECONDS = 0.25
_WINDOW_GUESS_SECONDS = 10


class Acknowledger:
    """Acknowledges in groups, and asks for an early commit when the broker seems to be waiting.

    Args:
        committed: Waits until the message with a number is on disk, and returns the last that is.
        request_flush: Asks for the next commit now.
    """

    def __init__(
        self,
        client: Client,
        committed: Callable[[int], Awaitable[int]],
        request_flush: Callable[[], None],
    ) -> None:
        self.received = 0
        self._peak = 0
        self._client = client
        self._committed, self._request_flush = committed, request_flush
        self._owed: deque[tuple[int, Incoming]] = deque()
        self._any_owed = asyncio.Event()
        self._in_order = asyncio.Lock()
        self._window = _MAX_GROUP
        self._window_expires = 0.0
        self._watching = False

    @property
    def acknowledged(self) -> int:
        """How many of the messages received have been acknowledged."""
        return self.received - len(self._owed)

    @property
    def peak_unacknowledged(self) -> int:
        """The broker's window is at least this large."""
        return max(self._peak, len(self._owed))

    def add(self, number: int, message: Incoming) -> None:
        """Owe an acknowledgement, which is due once the intake's message `number` is on disk."""
        self._owed.append((number, message))
        self.received += 1
        count = len(self._owed)
        if count == 1:
            self._any_owed.set()
        if count >= self._window:
            self._request_flush()
        elif count >= _MIN_WINDOW and not self._watching:
            self._watch_for_pause(0)

    async def run(self) -> None:
        """Acknowledge after each commit, until cancelled."""
        while await self._any_owed.wait():
            while self._owed:
                await self._acknowledge_through(self._owed[0][0])
            self._any_owed.clear()

    async def flush(self) -> None:
        """Commit and acknowledge all that has been received."""
        if self._owed:
            self._request_flush()
            await self._acknowledge_through(self._owed[-1][0])

    async def _acknowledge_through(self, number: int) -> None:
        durable, owed = await self._committed(number), self._owed

        def committed_messages() -> Iterator[Incoming]:
            self._peak = self.peak_unacknowledged
            while owed and owed[0][0] <= durable:
                yield owed.popleft()[1]

        async with self._in_order:
            await self._client.acknowledge(committed_messages())
        if time.monotonic() > self._window_expires:
            self._window = _MAX_GROUP

    def _watch_for_pause(self, received_before: int) -> None:
        self._watching = len(self._owed) >= _MIN_WINDOW and self._client.is_connected
        if not self._watching:
            return
        if self.received > received_before:
            loop = asyncio.get_running_loop()
            loop.call_later(_PAUSE_SECONDS, self._watch_for_pause, self.received)
            return
        self._watching = False
        self._window = min(len(self._owed), _MAX_GROUP)
        self._window_expires = time.monotonic() + _WINDOW_GUESS_SECONDS
        self._request_flush()
