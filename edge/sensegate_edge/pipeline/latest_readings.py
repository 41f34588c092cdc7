"""Keeps the latest reading of every stream, by the reading's own time, for the gateway's pages.

It is not on the per-message path. It follows the journal's log of readings a batch at a time, and
only when `catch_up` is called, which an agent without `[web]` never does. A snapshot holds it over
a restart, and without one it is rebuilt from the log.
"""

import time
from collections.abc import Iterable
from dataclasses import replace
from math import inf
from typing import NamedTuple

import orjson

from sensegate_edge.core.readings import UNKNOWN, Field, Judgement, Layout, Matches, Sample, Value
from sensegate_edge.pipeline.places import Locate
from sensegate_edge.store.journal import Journal
from sensegate_edge.store.log import Log
from sensegate_edge.store.records import SAMPLES
from sensegate_models.attributes.vocabulary import OTHER

_SNAPSHOT = "latest readings"

# A sample, its position in the log, and the machine's time when it was stored.
Entry = tuple[Sample, int, float]
# The device, attribute and channel. Only an unrecognised field has the fourth part, its path.
StreamId = tuple[str, str, str | None, str | None]


class Latest(NamedTuple):
    """A stream's latest reading."""

    sample: Sample
    position: int  # of the sample, in the log
    field: Field
    value: Value
    judgement: Judgement


def latest_by_stream(entries: Iterable[Entry]) -> dict[StreamId, Latest]:
    """Of each stream's readings, that with the latest time, and of those the last to arrive."""
    streams = {}
    for sample, position, _ in sorted(entries, key=lambda entry: (entry[0].time, entry[1])):
        judgements = sample.judgements or (UNKNOWN,) * len(sample.values)
        for field, value, judgement in zip(
            sample.layout.fields, sample.values, judgements, strict=True
        ):
            # A known attribute is not keyed by its path, which changes with its index in a list.
            path = field.path if field.attribute == OTHER else None
            key = sample.device, field.attribute, field.channel, path
            streams[key] = Latest(sample, position, field, value, judgement)
    return streams


class LatestReadings:
    """The latest sample of each device and layout. `latest_by_stream` picks the readings from them.

    Args:
        max_streams: Past this many, the streams that were heard longest ago are forgotten.

    Attributes:
        position: The last record of the log that it has seen.
        first_times: By device, the earliest time of any of its readings.
    """

    def __init__(self, journal: Journal, log: Log[Sample], max_streams: int) -> None:
        self._journal, self._log, self._max_streams = journal, log, max_streams
        self._entries: dict[tuple[str, Layout], Entry] = {}
        self._capacity = max_streams  # values that may be added before the next `_compact`
        self.first_times: dict[str, float] = {}
        self.position = 0
        # A repaired journal can end before its snapshot does.
        if (saved := journal.load(_SNAPSHOT)) and saved.position <= log.head:
            header, _, samples = saved.data.partition(b"\n")
            stamps, self.first_times = orjson.loads(header)
            pairs = zip(SAMPLES.decode(samples), stamps, strict=True)
            self._replace((sample, position, stored) for sample, (position, stored) in pairs)
            self.position = saved.position

    def entries(self) -> list[Entry]:
        """A copy, which another thread may use."""
        return list(self._entries.values())

    def catch_up(self, max_seconds: float) -> bool:
        """Read on in the log for about this long at most. Returns whether it reached the end."""
        deadline, log = time.monotonic() + max_seconds, self._log
        while self.position < log.head:
            if time.monotonic() > deadline:
                return False
            before, samples = log.read(self.position, log.head)
            self.position = before + len(samples)
            self._add(samples, before, log.stored_at(self.position) or time.time())
            if self._capacity < 0:
                self._compact()
        return True

    def relocate(self, locate: Locate) -> None:
        """Give each sample the place that its device has now."""
        self._replace(
            (replace(one, place=locate(one.topic, one.device, one.place)), position, stored)
            for one, position, stored in self.entries()
        )

    def erase(self, matches: Matches) -> None:
        """Forget the matching devices."""
        self._replace(e for e in self.entries() if not matches(e[0].device, e[0].topic, e[0].place))

    def save(self) -> None:
        """Forget what is older than `max_days`, and add a snapshot to the journal's next commit."""
        self._compact()
        try:
            data = self._encode()
        except (TypeError, ValueError):  # the log does not store such a sample either
            self._replace(entry for entry in self.entries() if _is_storable(entry[0]))
            data = self._encode()
        self._journal.save(_SNAPSHOT, data if self.position else b"", self.position)

    def _encode(self) -> bytes:
        entries = self.entries()
        header = orjson.dumps(([entry[1:] for entry in entries], self.first_times))
        return header + b"\n" + SAMPLES.encode([entry[0] for entry in entries])

    def _add(self, samples: list[Sample], before: int, stored: float) -> None:
        entries, first_times = self._entries, self.first_times
        for position, sample in enumerate(samples, before + 1):
            key = sample.device, sample.layout
            known = entries.get(key)
            if known and sample.time >= known[0].time:
                entries[key] = sample, position, stored
                continue
            if known is None:
                entries[key] = sample, position, stored
                self._capacity -= len(sample.values)
            first_times[sample.device] = min(sample.time, first_times.get(sample.device, inf))

    def _compact(self) -> None:
        """Drop the samples that are too old, that are no stream's latest, or that do not fit."""
        oldest = time.time() - self._journal.settings.max_days * 86400
        entries = [entry for entry in self._entries.values() if entry[2] >= oldest]
        positions = sorted(one.position for one in latest_by_stream(entries).values())
        kept = set(positions[-self._max_streams :])
        self._replace(entry for entry in entries if entry[1] in kept)
        self._capacity = self._max_streams

    def _replace(self, entries: Iterable[Entry]) -> None:
        self._entries = {(entry[0].device, entry[0].layout): entry for entry in entries}
        self.first_times = {device: self.first_times[device] for device, _ in self._entries}


def _is_storable(sample: Sample) -> bool:
    try:
        return bool(SAMPLES.encode([sample]))
    except (TypeError, ValueError):
        return False
