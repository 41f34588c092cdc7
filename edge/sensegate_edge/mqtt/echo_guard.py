"""Stops the agent from taking in what its own MQTT outputs have published.

The config check finds such a loop only if input and output give the broker the same address.
This guard needs no address. It keeps a hash of each publication whose topic an input subscribes
to, and inputs drop the messages that have one of those hashes.
"""

from array import array
from collections.abc import Iterable, Sequence
from functools import lru_cache
from hashlib import blake2b
from weakref import WeakKeyDictionary

from sensegate_edge.core.topics import subscription_matches
from sensegate_edge.mqtt.subscriptions import recorded_filters
from sensegate_edge.store.journal import Journal
from sensegate_edge.store.log import Codec
from sensegate_edge.store.names import PUBLISHED_LOG, PUBLISHED_SAMPLE_LOG
from sensegate_edge.store.trimming import Limit

MAX_RECENT = 20_000  # at least this many of the newest hashes are kept, and at most twice as many
SAMPLE_ONE_IN = 1000  # of older hashes, this share is kept
_MAX_SAMPLES = 20_000

_guards: "WeakKeyDictionary[Journal, EchoGuard]" = WeakKeyDictionary()


def _encode(hashes: Sequence[int]) -> bytes:
    return array("Q", hashes).tobytes()


def _decode(data: bytes) -> list[int]:
    return array("Q", data).tolist()


class EchoGuard:
    """The hashes of recent publications. They are saved, as a broker may queue an echo for long.

    If an input falls so far behind that echoes come whose hashes are gone, one of the sampled
    hashes soon shows it. `is_overrun` then tells the outputs to stop, which ends the loop.
    """

    @classmethod
    def of(cls, journal: Journal) -> "EchoGuard":
        """The one guard that all inputs and outputs of an agent share."""
        if journal not in _guards:
            _guards[journal] = cls(journal)
        return _guards[journal]

    def __init__(self, journal: Journal) -> None:
        self.is_overrun = False
        self._filters = recorded_filters(journal)
        self._is_subscribed = lru_cache(maxsize=8192)(self._matches_a_filter)
        codec = Codec(_encode, _decode)
        self._log = journal.log(PUBLISHED_LOG, codec, Limit(MAX_RECENT))
        self._sample_log = journal.log(PUBLISHED_SAMPLE_LOG, codec, Limit(_MAX_SAMPLES))
        self._newer: set[int] = set()
        self._older, self._samples = (
            {one for group in log.since(max(log.head - MAX_RECENT, 0)) for one in group}
            for log in (self._log, self._sample_log)
        )

    def add_filters(self, filters: Iterable[str]) -> None:
        """Announce the subscriptions of an input that is being opened."""
        self._filters.update(filters)
        self._is_subscribed.cache_clear()
        self.is_overrun = False  # the config may have been fixed

    def note_published(self, topic: str, payload: bytes) -> None:
        """Remember a message that an output publishes, if an input subscribes to its topic."""
        if not self._is_subscribed(topic):
            return
        digest = _hash(topic, payload)
        self._log.append([digest])
        self._newer.add(digest)
        if len(self._newer) >= MAX_RECENT:
            self._older, self._newer = self._newer, set()
        if not self._log.head % SAMPLE_ONE_IN:
            self._sample_log.append([digest])
            if len(self._samples) >= _MAX_SAMPLES:
                self._samples.pop()
            self._samples.add(digest)

    def is_echo(self, topic: str, payload: bytes) -> bool:
        """Whether an incoming message is one that this agent has published."""
        if not (self._newer or self._older):
            return False
        digest = _hash(topic, payload)
        if digest in self._newer or digest in self._older:
            return True
        self.is_overrun |= digest in self._samples
        return digest in self._samples

    def _matches_a_filter(self, topic: str) -> bool:
        return any(subscription_matches(one, topic) for one in self._filters)


def _hash(topic: str, payload: bytes) -> int:
    return int.from_bytes(blake2b(b"%b\0%b" % (topic.encode(), payload), digest_size=8).digest())
