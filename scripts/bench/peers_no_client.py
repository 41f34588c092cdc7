"""Runs the agent with a stand-in for its MQTT client library, so that only its own work counts.

The arguments are a file of topics and payloads, the size of a round, and then the agent's own.
At each SIGUSR1 the agent is given the next round of messages. It works with release 0.1.0 too.
"""

import asyncio
import json
import runpy
import signal
import sys
from collections.abc import AsyncIterator, Sequence
from itertools import islice
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from mqttium import QoS, api

_READ_AT_ONCE = 100  # as from one read of a socket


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
        lines, given = enumerate(Path(traffic).open()), 0  # noqa: SIM115
        while True:
            messages = [_message(*line) for line in islice(lines, int(round_size))]
            print("ready", flush=True)
            await asked.acquire()
            for start in range(0, len(messages), _READ_AT_ONCE):
                for message in messages[start : start + _READ_AT_ONCE]:
                    yield message
                await asyncio.sleep(0)
            given += len(messages)
            while sum(client.published for client in _clients) < given:
                await asyncio.sleep(0.01)
            print("relayed", flush=True)
            await asked.acquire()


def _message(number: int, line: str) -> api.Message:
    topic, payload = json.loads(line)
    return api.Message(topic, payload.encode(), QoS.AT_LEAST_ONCE, mid=number % 65_535 + 1)


if __name__ == "__main__":
    _clients: list[_Client] = []
    traffic, round_size = sys.argv.pop(1), sys.argv.pop(1)
    api.AsyncClient = _Client  # type: ignore[misc, assignment]
    runpy.run_module("sensegate_edge", run_name="__main__")
