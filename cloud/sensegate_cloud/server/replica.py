"""One server among several: it learns who holds each node, passes requests on, and may lead."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from itertools import count
from typing import Any

import psycopg
from sqlalchemy import Engine

from sensegate_cloud.rounds.roster import LONGEST_WAIT
from sensegate_cloud.server.bus import EVERYONE, SILENCE_SECONDS, Bus
from sensegate_cloud.server.connections import Connections, Remote
from sensegate_proto.v1.gateway_pb2 import Hello
from sensegate_proto.v1.replicas_pb2 import Post, Word
from sensegate_proto.v1.training_pb2 import TrainingReply, TrainingRequest

log = logging.getLogger(__name__)

Job = Callable[[], Coroutine[Any, Any, None]]

_BEAT_SECONDS = 1
_POST_BYTES = 2**20


class Replica:
    def __init__(self, engine: Engine, key: bytes, connections: Connections, lead: Job) -> None:
        self.joined = asyncio.Event()
        self._engine, self._key, self._connections, self._lead = engine, key, connections, lead
        self._outbox: asyncio.Queue[tuple[int, Word]] | None = None  # while there is a session
        self._ids = count(1)
        self._waiting: dict[int, tuple[str, asyncio.Future[TrainingReply]]] = {}
        connections.on_arrival(self._arrived)
        connections.on_departure(lambda node: self._say(EVERYONE, Word(node=node, left=True)))
        connections.relay = self._ask

    async def run(self) -> None:
        """Whenever its session breaks, it stops leading and joins again as a new replica."""
        while True:
            try:
                async with Bus.open(self._engine, self._key) as bus, asyncio.TaskGroup() as jobs:
                    self._outbox = asyncio.Queue()
                    self._say(EVERYONE, Word(joined=True))
                    self._tell_holdings(EVERYONE)
                    jobs.create_task(self._speak(bus, self._outbox))
                    jobs.create_task(self._listen(bus, jobs))
                    jobs.create_task(self._beat(bus, jobs))
            except* (psycopg.Error, TimeoutError) as errors:
                if self._outbox or not self.joined.is_set():
                    cause = " ".join(str(errors.exceptions[0]).split()) or "it does not answer"
                    log.error("Out of touch with the database, and trying again: %s", cause)
            finally:
                self._outbox = None
                self._forget(list(self._connections.elsewhere))
            await asyncio.sleep(_BEAT_SECONDS)

    async def _beat(self, bus: Bus, jobs: asyncio.TaskGroup) -> None:
        leads = False
        while True:
            # Only those known before the question can be missing from its answer for being dead.
            known = {remote.replica for remote in self._connections.elsewhere.values()}
            async with asyncio.timeout(SILENCE_SECONDS * 2 / 3):
                dead = known - await bus.alive()
                if not leads and (leads := await bus.try_to_lead()):
                    log.info("This replica leads")
                    jobs.create_task(self._lead())
            if dead:
                elsewhere = self._connections.elsewhere
                self._forget([node for node in elsewhere if elsewhere[node].replica in dead])
            self.joined.set()
            await asyncio.sleep(_BEAT_SECONDS)

    def _say(self, to: int, word: Word) -> None:
        if self._outbox:
            self._outbox.put_nowait((to, word))

    async def _speak(self, bus: Bus, outbox: asyncio.Queue[tuple[int, Word]]) -> None:
        """Words for one receiver share a post, and none overtakes another."""
        to, word = await outbox.get()
        while True:
            post, size, receiver = Post(), 0, to
            while to == receiver and size < _POST_BYTES:
                post.words.append(word)
                size += word.ByteSize()
                if outbox.empty():
                    await bus.send(receiver, post)
                    post, size = Post(), 0
                to, word = await outbox.get()
            if post.words:
                await bus.send(receiver, post)

    async def _listen(self, bus: Bus, jobs: asyncio.TaskGroup) -> None:
        async for post in bus.posts():
            for word in post.words:
                if word.HasField("request"):
                    jobs.create_task(self._pass_on(post.sender, word))
                else:
                    self._hear(post.sender, word)

    def _hear(self, sender: int, word: Word) -> None:
        known = self._connections.elsewhere.get(word.node)
        if word.joined:
            self._tell_holdings(sender)
        elif word.holds or word.arrived:
            if word.arrived:
                self._connections.drop(word.node)
            if known and known.replica != sender:
                self._forget([word.node])
            self._connections.found_elsewhere(word.node, Remote(sender, tuple(word.tasks)))
        elif word.left and known and known.replica == sender:
            self._forget([word.node])
        elif word.id in self._waiting and not (answer := self._waiting[word.id][1]).done():
            answer.set_result(word.reply)

    def _arrived(self, node: str, hello: Hello) -> None:
        self._forget([node])
        self._say(EVERYONE, Word(node=node, tasks=hello.tasks, arrived=True))

    def _tell_holdings(self, to: int) -> None:
        for node, hello in self._connections.hellos().items():
            self._say(to, Word(node=node, tasks=hello.tasks, holds=True))

    def _forget(self, nodes: list[str]) -> None:
        gone = {node for node in nodes if self._connections.elsewhere.pop(node, None)}
        for node, answer in self._waiting.values() if gone else ():
            if node in gone and not answer.done():
                answer.set_exception(ConnectionError(f"{node} has disconnected"))

    async def _ask(self, node: str, request: TrainingRequest) -> TrainingReply:
        word = Word(node=node, id=next(self._ids), request=request)
        answer: asyncio.Future[TrainingReply] = asyncio.Future()
        self._waiting[word.id] = node, answer
        self._say(self._connections.elsewhere[node].replica, word)
        try:
            return await answer
        finally:
            del self._waiting[word.id]

    async def _pass_on(self, asker: int, word: Word) -> None:
        try:
            async with asyncio.timeout(LONGEST_WAIT):
                reply = await self._connections.ask_here(word.node, word.request)
        except (ConnectionError, TimeoutError):
            reply = TrainingReply(error="the node has disconnected, or did not answer")
        self._say(asker, Word(id=word.id, reply=reply))
