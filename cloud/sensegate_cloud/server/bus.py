"""A replica's session with PostgreSQL: its locks, and its messages to the other replicas.

Each replica holds an advisory lock on its number, and the leader holds one more. They go with the
session, so the locks that are held say who is alive. Messages travel as notifications.
"""

import logging
import os
import secrets
from base64 import b64decode, b64encode
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any, Self

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from psycopg import AsyncConnection
from sqlalchemy import Engine

from sensegate_proto.v1.replicas_pb2 import Post

log = logging.getLogger(__name__)

EVERYONE = 0
SILENCE_SECONDS = 15  # after which PostgreSQL ends a replica's session, and frees its locks

_LOCKS, _LEADER = 0x53474154, 0  # the first key of all our locks, and the second of one
_PIECE = 7900  # a notification must be shorter than 8,000 bytes
_NONCE = 12
_ALIVE = """
    SELECT objid::bigint FROM pg_locks
    WHERE locktype = 'advisory' AND classid = %s AND objsubid = 2 AND granted
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
"""


class Bus:
    def __init__(self, voice: AsyncConnection[Any], ear: AsyncConnection[Any], key: bytes) -> None:
        self.number = 1 + secrets.randbelow(2**31 - 1)
        self._voice, self._ear = voice, ear
        # Any role that can connect to the database can listen and notify.
        self._cipher = AESGCM(key)

    @classmethod
    @asynccontextmanager
    async def open(cls, engine: Engine, key: bytes) -> AsyncIterator[Self]:
        settings: dict[str, Any] = {
            **engine.dialect.create_connect_args(engine.url)[1],
            "context": None,
        }
        async with (
            await AsyncConnection.connect(autocommit=True, **settings) as voice,
            await AsyncConnection.connect(autocommit=True, **settings) as ear,
        ):
            bus = cls(voice, ear, key)
            await ear.execute("SET idle_session_timeout = 0")
            for channel in (EVERYONE, bus.number):
                await ear.execute(f"LISTEN sensegate_{channel}")
            await voice.execute(f"SET idle_session_timeout = '{SILENCE_SECONDS}s'")
            await voice.execute("SET synchronous_commit = off")  # it stores nothing
            await voice.execute("SELECT pg_advisory_lock(%s::int, %s::int)", (_LOCKS, bus.number))
            yield bus

    async def alive(self) -> set[int]:
        return {row[0] async for row in await self._voice.execute(_ALIVE, (_LOCKS,))}

    async def try_to_lead(self) -> bool:
        query = "SELECT pg_try_advisory_lock(%s::int, %s::int)"
        return await (await self._voice.execute(query, (_LOCKS, _LEADER))).fetchone() == (True,)

    async def send(self, to: int, post: Post) -> None:
        """One transaction's notifications arrive together and in order."""
        post.sender, nonce = self.number, os.urandom(_NONCE)
        sealed = nonce + self._cipher.encrypt(nonce, post.SerializeToString(), None)
        text = b64encode(sealed).decode() + "."
        pieces = [f"{at} {text[at : at + _PIECE]}" for at in range(0, len(text), _PIECE)]
        query = "SELECT count(pg_notify(%s, piece)) FROM unnest(%b::text[]) AS piece"
        await self._voice.execute(query, (f"sensegate_{to}", pieces))

    async def posts(self) -> AsyncIterator[Post]:
        """Those of the other replicas."""
        pieces: list[str] = []
        async for heard in self._ear.notifies():
            at, _, piece = heard.payload.partition(" ")
            if at == "0":
                pieces.clear()
            pieces.append(piece)
            if piece.endswith("."):
                post = self._unsealed("".join(pieces)[:-1])
                if post and post.sender != self.number:
                    yield post

    def _unsealed(self, text: str) -> Post | None:
        with suppress(ValueError, InvalidTag):
            sealed = b64decode(text)
            return Post.FromString(self._cipher.decrypt(sealed[:_NONCE], sealed[_NONCE:], None))
        log.warning("Ignored a notification that no replica of this cloud has sent")
        return None
