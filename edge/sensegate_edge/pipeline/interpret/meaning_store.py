"""What each field was taken to mean, and the snapshot in which that survives a restart.

A snapshot from a version with another classifier or other priors is kept as `is_outdated`. Each
such field is classified again when it is next heard, and keeps the unit that was learned for it.
"""

import zlib
from collections.abc import Callable, Hashable, Iterator
from hashlib import blake2b
from typing import Any, NamedTuple, Self

import orjson
from cachetools import LRUCache

from sensegate_edge.pipeline.interpret.beliefs import Belief
from sensegate_edge.pipeline.interpret.meaning_cache import MeaningCache
from sensegate_edge.pipeline.interpret.overrides import FieldRule
from sensegate_edge.pipeline.interpret.unit_selection import SourceUnit
from sensegate_models.attributes.vocabulary import Vocabulary

_BYTES_PER_MEANING = 600
_CHECKSUM_BYTES = 4
_CHECKSUM_SEED = 1_045_564_484  # the first release's, so it must not change
_FIRST_RELEASE_UNIT_COLUMNS = 6
_MAX_CONVERSIONS = 40_000

Conversion = tuple[float, float]
"""A factor and an offset. They tell whether a stream's values are comparable with earlier ones."""


class Meaning(NamedTuple):
    """What a field was taken to be, and why. Snapshots store these by position."""

    measure: SourceUnit
    confidence: float
    why: str
    runner_up: str | None
    is_settled: bool  # later values no longer change its attribute
    rule: str | None  # the repr of the operator's rule that it was decided under
    # Where it was first seen, for the operator.
    device: str
    topic: str
    path: str
    name: str
    pattern: str | None = None  # the path with a star for each list index, if it has any
    # The scale, offset and channel of its rule, which a correction must repeat.
    scale: float | None = None
    offset: float | None = None
    channel: str | None = None
    is_outdated: bool = False
    belief: Belief | None = None  # if its unit is guessed among several

    def with_settings_of(self, rule: FieldRule | None) -> Self:
        if rule is None:
            return self
        return self._replace(scale=rule.scale, offset=rule.offset, channel=rule.channel)


def digest(*parts: Hashable) -> str:
    """A short key that is the same in every process."""
    return blake2b(ascii(parts).encode(), digest_size=12).hexdigest()


class MeaningStore:
    """Meanings by key, and the conversion that each field's last reading had.

    Args:
        version: Identifies the classifier and the priors.
    """

    def __init__(self, vocabulary: Vocabulary, version: int) -> None:
        self._vocabulary, self._version = vocabulary, version
        self.cache = MeaningCache(_size_in_bytes)
        self._conversions: LRUCache[str, tuple[str, float, float]] = LRUCache(_MAX_CONVERSIONS)
        # The keys of outdated meanings, by device or topic, path, name and rule. Another version
        # may give a field another key, and another device.
        self._outdated: dict[tuple[str, str, str, str | None], list[str]] = {}

    def beliefs(self) -> Iterator[Belief]:
        return (meaning.belief for _, meaning in self.cache.items() if meaning.belief)

    def take_outdated(
        self, device: str, topic: str, path: str, name: str, rule: str | None
    ) -> Meaning | None:
        """Remove and return what an earlier version took a field to mean."""
        for owner in (device, topic) if self._outdated else ():
            keys = self._outdated.get((owner, path, name, rule), [])
            found = self.cache.get(keys[0]) if len(keys) == 1 else None
            if found and found.is_outdated:
                self.cache.remove(keys[0])
                return found
        return None

    def has_changed(
        self, key: str, device: str, now: Conversion, earlier: Conversion | None
    ) -> bool:
        """Note a field's conversion, and say whether it differs from the last one.

        `earlier` stands for the last one if none has been noted.
        """
        noted = self._conversions.get(key)
        last = noted[1:] if noted else earlier
        if noted is None or last != now:
            self._conversions[key] = (device, *now)
        return last is not None and last != now

    def forget(self, is_forgotten: Callable[[str], bool]) -> None:
        self.cache.remove_if(lambda meaning: is_forgotten(meaning.device))
        for key in [key for key, noted in self._conversions.items() if is_forgotten(noted[0])]:
            del self._conversions[key]
        self._index_outdated()

    def snapshot(self) -> bytes:
        """JSON after a checksum, since one changed digit could scale a field wrongly for good."""
        meanings = [
            (key, tuple(one.measure), *one[1:-1], one.belief and one.belief.dump())
            for key, one in self.cache.items()
        ]
        conversions = dict(self._conversions)
        text = orjson.dumps(
            {"version": self._version, "meanings": meanings, "conversions": conversions}
        )
        return _checksum(text) + text

    def restore(self, snapshot: bytes) -> None:
        """Ignores a damaged snapshot: meanings can be worked out again."""
        text = snapshot[_CHECKSUM_BYTES:]
        if snapshot[:_CHECKSUM_BYTES] != _checksum(text):
            return
        stored = orjson.loads(text)
        if isinstance(stored, list):
            stored = _from_first_release(stored)
        for key, measure, *rest, belief in stored["meanings"]:
            meaning = Meaning(SourceUnit(*measure), *rest)
            if stored["version"] != self._version:
                is_learned = meaning.is_settled and not meaning.measure.doubtful
                meaning = meaning._replace(is_settled=is_learned, is_outdated=True)
            elif belief:
                meaning = meaning._replace(belief=Belief.load(belief))
            if meaning.measure.attribute in self._vocabulary:
                self.cache.put(key, meaning)
                self.cache.promote([key])
        self._conversions.update((key, tuple(one)) for key, one in stored["conversions"].items())
        self._index_outdated()

    def _index_outdated(self) -> None:
        self._outdated = {}
        for key, one in self.cache.items():
            for owner in {one.device, one.topic} if one.is_outdated else ():
                self._outdated.setdefault((owner, one.path, one.name, one.rule), []).append(key)


def _from_first_release(rows: list[list[Any]]) -> dict[str, Any]:
    """That release stored a list of meanings, each with its unit's columns in line."""
    size = _FIRST_RELEASE_UNIT_COLUMNS
    meanings = [(key, row[:size], *row[size:], None) for key, *row in rows]
    return {"version": None, "meanings": meanings, "conversions": {}}


def _checksum(text: bytes) -> bytes:
    return zlib.crc32(text, _CHECKSUM_SEED).to_bytes(_CHECKSUM_BYTES)


def _size_in_bytes(meaning: Meaning) -> int:
    return _BYTES_PER_MEANING + sum(
        map(len, (meaning.why, meaning.device, meaning.topic, meaning.path, meaning.name))
    )
