"""Tells connected nodes what they should have, whichever server took the change."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from contextlib import suppress

from sqlalchemy.exc import DBAPIError

from sensegate_cloud.server.connections import Connections
from sensegate_cloud.store import marks, rollouts
from sensegate_cloud.store.database import Database
from sensegate_proto.changes import MAPPINGS, POLICY
from sensegate_proto.v1.gateway_pb2 import Directive

log = logging.getLogger(__name__)

_SWEEP_SECONDS = 2

Wanted = Mapping[str, str]


class Dispatcher:
    def __init__(self, database: Database, connections: Connections) -> None:
        self._database = database
        self._connections = connections
        self._told: dict[str, Wanted] = {}
        # A change may have come between the reading of their welcome and its sending.
        self._newcomers: set[str] = set()
        self._revision: int | None = None
        self._woken = asyncio.Event()
        self._hooks: list[Callable[[str, str], None]] = []

    def on_change(self, hook: Callable[[str, str], None]) -> None:
        """Call `hook(subject, node)` when a connected node's value changes. It must not block."""
        self._hooks.append(hook)

    def connected(self) -> frozenset[str]:
        """To any replica."""
        return self._connections.everywhere()

    def welcome(self, node: str, wanted: Wanted) -> Directive:
        self._told[node] = wanted
        self._newcomers.add(node)
        return _directive(wanted)

    def wake(self) -> None:
        self._woken.set()

    async def run(self) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_SWEEP_SECONDS):
                    await self._woken.wait()
            self._woken.clear()
            try:
                await self._sweep()
            except DBAPIError as error:
                self._revision = None
                log.error("Cannot look for rollouts: %s", error.orig)

    async def _sweep(self) -> None:
        revision = await self._database.read(marks.get, marks.REVISION)
        due = self._newcomers
        if revision != self._revision:
            due = self._told.keys() & self._connections.here()
        self._revision, self._newcomers = revision, set()
        if due:
            wanted = await self._database.read(rollouts.wanted, due)
            await asyncio.gather(*(self._tell(*each) for each in wanted.items()))

    async def _tell(self, node: str, wanted: Wanted) -> None:
        told = self._told[node]
        if wanted == told or node in self._newcomers:  # whose welcome may be newer than this
            return
        self._told[node] = wanted
        for subject in {subject for subject, _ in wanted.items() ^ told.items()}:
            for hook in self._hooks:
                hook(subject, node)
        if (directive := _directive(wanted)) != _directive(told):
            await self._connections.direct(node, directive)


def _directive(wanted: Wanted) -> Directive:
    return Directive(policy=wanted.get(POLICY), mappings=wanted.get(MAPPINGS, ""))
