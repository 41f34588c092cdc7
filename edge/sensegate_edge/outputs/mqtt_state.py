"""Keeps the current state that an MQTT output leaves at its broker correct.

That state is each topic's retained message, with `retain`, and the entities that `home_assistant`
announces. An older reading must not replace a newer one there, and `erase` must remove it.
"""

import asyncio
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from cachetools import LRUCache

from sensegate_common.retry import Retry
from sensegate_edge.core.readings import Layout, MeterMode, Released
from sensegate_edge.mqtt.latest_times import LatestTimes
from sensegate_edge.mqtt.publisher import Outgoing, Publisher
from sensegate_edge.mqtt.retained_topics import RetainedTopics
from sensegate_edge.outputs.home_assistant import Discovery, mark_superseded
from sensegate_edge.store.journal import Journal

_MAX_ANNOUNCED = 10_000
_CHECK_SECONDS = 1
_SAVE_TIMES_SECONDS = 300


class _Announced(NamedTuple):
    topics: list[str]  # of the discovery messages
    meter_modes: dict[int, MeterMode]  # that they were made with, by position


class BrokerState:
    """Turns each state message into what must be published for it, and clears erased topics.

    Args:
        key: Names the output's destination in the journal.
        retain: Whether state messages are retained.
        discovery: Present if Home Assistant is told of the streams.
    """

    def __init__(
        self,
        publisher: Publisher,
        journal: Journal,
        key: str,
        retain: bool,
        discovery: Discovery | None,
    ) -> None:
        self._publisher, self._journal = publisher, journal
        self._retain, self._discovery = retain, discovery
        self._topics = RetainedTopics.of(journal, key)
        self._times = LatestTimes(journal, key)
        # What was published on this connection, for each kind of message.
        self._announced: LRUCache[tuple[str, Layout], _Announced] = LRUCache(_MAX_ANNOUNCED)
        self._connection = 0

    def messages(self, topic: str, releases: Sequence[Released], body: bytes) -> Iterator[Outgoing]:
        """The state message with this body, after any discovery messages that it needs."""
        if self._discovery:
            [release] = releases
            yield from self._announce(self._discovery, topic, release)
            if not self._times.is_newest_of_streams(topic, release):
                body = mark_superseded(body)
        newest = [
            one for one in releases if self._retain and self._times.is_newest_on_topic(topic, one)
        ]
        if retain := bool(newest):
            self._topics.add(
                topic, list(dict.fromkeys((one.device, one.place) for one in releases))
            )
        yield Outgoing(topic, body, retain, [release.number for release in releases])

    def forget_announcements(self) -> None:
        """Announce each stream again with its next reading."""
        self._announced.clear()

    async def keep_up_to_date(self, retry: Retry) -> None:
        """Stay connected, which makes the entities available, and clear what has been erased."""
        next_save = time.monotonic() + _SAVE_TIMES_SECONDS
        while True:
            self._topics.save(self._journal)
            if time.monotonic() > next_save:
                next_save += _SAVE_TIMES_SECONDS
                self._times.save()
                if not self._publisher.can_retain:  # a restart of Home Assistant loses them
                    self.forget_announcements()
            try:
                if self._discovery and not self._publisher.is_connected:
                    await self._publisher.connect()
                if self._topics.to_clear:
                    await self._clear_erased()
            except OSError as error:
                await retry.after(error)
            else:
                retry.succeeded()
                await asyncio.sleep(_CHECK_SECONDS)

    def save(self) -> None:
        """Add the retained topics and their newest times to the journal's next commit."""
        self._topics.save(self._journal)
        self._times.save()

    async def commit(self) -> None:
        """Store the newest times before a batch is published.

        If the batch is sent again after a crash, its older readings are then marked as superseded.
        Home Assistant would otherwise see a meter fall, and count that as a reset.
        """
        self.save()
        with suppress(sqlite3.OperationalError):  # the agent reports a full disk
            await self._journal.commit()

    def _announce(self, discovery: Discovery, topic: str, release: Released) -> Iterator[Outgoing]:
        if self._connection != self._publisher.connections:  # the broker may have lost them
            self._connection = self._publisher.connections
            self.forget_announcements()
        announced, modes = self._announced.get((topic, release.layout)), dict(release.meter_modes)
        if announced:
            modes = announced.meter_modes | modes  # a glitch has no mode, and changes none
            if modes == announced.meter_modes and all(
                one in self._topics for one in announced.topics
            ):
                return
        release = replace(release, meter_modes=tuple(modes.items()))
        configs = dict(discovery.configs(topic, release, self._publisher.availability_topic))
        self._announced[topic, release.layout] = _Announced(list(configs), modes)
        for config_topic, payload in configs.items():
            self._topics.add(config_topic, [(release.device, release.place)])
            yield Outgoing(config_topic, payload, retain=True)

    async def _clear_erased(self) -> None:
        # Entities go first, so that none is left to read an empty state.
        topics = sorted(self._topics.to_clear, key=lambda topic: not topic.endswith("/config"))
        # The publisher reads this only once it is its turn. By then a topic may be in use again.
        await self._publisher.deliver(
            Outgoing(topic, b"", retain=True) for topic in topics if topic in self._topics.to_clear
        )
        self._topics.mark_cleared(topics)
        self._topics.save(self._journal)
