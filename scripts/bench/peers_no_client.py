"""Runs the agent with a stand-in for its MQTT client library, so that only its own work counts.

The arguments are a kind of traffic, the size of a round, the simulated seconds between messages
(0 for real time), and then the agent's own. A SIGUSR1 makes the next round of messages, and a
second one hands them to the agent. It works with release 0.1.0 too.
"""

import asyncio
import runpy
import signal
import sys
import time
from collections.abc import AsyncIterator, Callable, Sequence
from itertools import islice
from types import SimpleNamespace
from typing import Any

from mqttium import QoS, api
from scripts.bench.peers_traffic import TRAFFIC

_READ_AT_ONCE = 100  # as from one read of a socket
_LOOP_TURNS = 30  # after each read in simulated time, so that a commit that is due can finish


class _Client:
    """The part of `mqttium.api.AsyncClient` that a relay uses."""

    is_connected = True
    negotiated = api.NegotiatedSettings()
    published = 0
    _receipt = api.PublishReceipt(None, QoS.AT_MOST_ONCE)  # which is done from the start

    def __init__(self, *_: object, **__: object) -> None:
        _clients.append(self)

    async def connect(self, *_: object, **__: object) -> Any:
        return SimpleNamespace(session_present=False)

    async def subscribe(self, filters: Sequence[object], **_: object) -> Any:
        return api.SubscribeResult(1, (1,) * len(filters))

    async def ack(self, _: object = None) -> None:
        return None

    unsubscribe = disconnect = ack

    def stats(self) -> Any:
        return SimpleNamespace(delivery=SimpleNamespace(iterator_queued=0, waiters=0))

    def publish_nowait(self, topic: str, payload: bytes, qos: int, retain: bool) -> object:
        self.published += 1
        return self._receipt

    async def messages(self) -> AsyncIterator[api.Message]:
        asked = asyncio.Semaphore(0)
        asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, asked.release)
        traffic, given = enumerate(TRAFFIC[kind]()), 0
        while True:
            messages = [_message(at, *one) for at, one in islice(traffic, int(round_size))]
            print("ready", flush=True)
            await asked.acquire()
            for start in range(0, len(messages), _READ_AT_ONCE):
                for message in messages[start : start + _READ_AT_ONCE]:
                    if clock:
                        clock.seconds += clock.step
                    yield message
                for _ in range(_LOOP_TURNS if clock else 1):
                    await asyncio.sleep(0)
            given += len(messages)
            while sum(client.published for client in _clients) < given:
                await asyncio.sleep(0 if clock else 0.01)
            print("relayed", flush=True)
            await asked.acquire()


def _message(number: int, topic: str, payload: str) -> api.Message:
    return api.Message(topic, payload.encode(), QoS.AT_LEAST_ONCE, mid=number % 65_535 + 1)


class _SimulatedClock:
    """Replaces the process's clocks, which then move only by a `step` with each message."""

    def __init__(self, step: float) -> None:
        self.seconds, self.step = 0.0, step
        wall, monotonic = time.time(), time.monotonic()
        time.time = lambda: wall + self.seconds
        time.time_ns = lambda: int(time.time() * 1e9)
        time.monotonic = lambda: monotonic + self.seconds
        asyncio.to_thread = _at_once  # type: ignore[assignment]  # a commit takes no time


async def _at_once(function: Callable[..., object], *arguments: object) -> object:
    return function(*arguments)


if __name__ == "__main__":
    _clients: list[_Client] = []
    kind, round_size, seconds_apart = (sys.argv.pop(1) for _ in range(3))
    clock = _SimulatedClock(float(seconds_apart)) if float(seconds_apart) else None
    api.AsyncClient = _Client  # type: ignore[misc, assignment]
    runpy.run_module("sensegate_edge", run_name="__main__")
