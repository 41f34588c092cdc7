"""Remembers which journal records the cloud has acknowledged, under which numbers and policy.

Each record is sent as a release, which the cloud knows only by its number within a named stream.
After the cloud is restored from a backup, this index leads from the numbers that it lacks back to
the records, so that they can be sent again.
"""

from bisect import bisect_left
from dataclasses import astuple, dataclass, replace
from hashlib import blake2b
from sys import intern
from typing import Any, NamedTuple

import orjson

from sensegate_edge.pipeline.delivery.output import Batch
from sensegate_edge.pipeline.delivery.runner import OutputRunner
from sensegate_edge.pipeline.release import ReleaseStage
from sensegate_edge.store.counters import stored_as
from sensegate_edge.store.journal import Journal
from sensegate_edge.store.log import Log
from sensegate_edge.store.names import READINGS_LOG
from sensegate_edge.store.records import SAMPLES
from sensegate_proto.channels import STREAM_MEMORY_SECONDS

MAX_RANGES = 5000
# Where the policy withholds some records, numbers are found by reading the whole range.
MAX_SPARSE_RECORDS = 100_000
_MAX_GROWING = 4  # live readings, their backlog, aggregates and alerts
_SNAPSHOT = "cloud sent ranges"


@dataclass(slots=True)
class SentRange:
    """The releases numbered [first, end) in a stream, made of a log's records in (after, until]."""

    stream: str
    first: int
    end: int
    log: str
    after: int
    until: int
    terms: str  # the privacy terms under which they were sent, as JSON
    run: int = 0  # the start of the agent that wrote the records
    stored_time: int = 0  # of the last acknowledgement, on the cloud's clock

    @property
    def is_dense(self) -> bool:
        """Whether every record has a number."""
        return self.end - self.first == self.until - self.after


class Unacknowledged(NamedTuple):
    """A range that is about to be sent, and the stage that made its releases."""

    range: SentRange
    stage: ReleaseStage


@dataclass(slots=True)
class _RangeEnd:
    """The end of a growing range. Counters cost each commit less than the snapshot would."""

    range_id: int = stored_as("sent-range")
    end: int = stored_as("sent-end")
    until: int = stored_as("sent-until")
    stored_time: int = stored_as("sent-time")


class _Growing(NamedTuple):
    range: SentRange
    stage: ReleaseStage
    saved_end: _RangeEnd


class SentRanges:
    """The index, which is saved with the journal's commits.

    Args:
        runner: The runner of the cloud output.
        authority: The cloud's CA certificate. What another cloud acknowledged is forgotten, so
            that a new cloud never gets readings that were not meant for it.
    """

    def __init__(self, journal: Journal, runner: OutputRunner, authority: str) -> None:
        self.ranges: list[SentRange] = []  # oldest first
        self._journal, self._runner, self._cloud = journal, runner, _hash(authority)
        self._growing: dict[str, _Growing] = {}  # by stream, least recently used first
        self._ends = [journal.counters.get(_RangeEnd, str(slot)) for slot in range(_MAX_GROWING)]
        if saved := journal.load(_SNAPSHOT):
            cloud, rows = orjson.loads(saved.data)
            self.ranges = [SentRange(*row) for row in rows] if cloud == self._cloud else []
        ends = {one.range_id: one for one in self._ends}
        for one in self.ranges:
            one.terms = intern(one.terms)
            if (latest := ends.get(_id_of(one))) and latest.end > one.end:
                one.end, one.until, one.stored_time = latest.end, latest.until, latest.stored_time

    def describe(self, batch: Batch[Any]) -> list[Unacknowledged]:
        """The ranges of a batch. Call it before sending, as the policy may change meanwhile."""
        runner, end = self._runner, batch.first + len(batch.releases)
        whole = SentRange(batch.stream, batch.first, end, batch.log, batch.after, batch.until, "")
        if batch.log != READINGS_LOG:
            return [Unacknowledged(whole, runner.stage)]
        older, newer = runner.stage_at(batch.after + 1), runner.stage_at(batch.until)
        if older is newer:
            return [Unacknowledged(whole, older)]
        # The policy changed while these readings waited, so each side of the change is a range.
        positions = range(batch.after + 1, batch.until + 1)
        border = batch.after + bisect_left(
            positions, True, key=lambda at: runner.stage_at(at) is newer
        )
        log, position, middle = self._journal.log(READINGS_LOG, SAMPLES), batch.after, batch.first
        while position < border:
            position, samples = log.read(position, border)
            position, middle = position + len(samples), middle + len(older.at_once(samples))
        return [
            Unacknowledged(replace(whole, end=middle, until=border), older),
            Unacknowledged(replace(whole, first=middle, after=border), newer),
        ]

    def acknowledge(self, sent: Unacknowledged, stored_time: float) -> bool:
        """Record a range as stored. Returns whether it follows on from an acknowledged one."""
        new = sent.range
        if new.first >= new.end:
            return False
        new.stored_time = int(stored_time)
        growing = self._growing.pop(new.stream, None)
        follows = growing is not None and growing.range.end == new.first
        if growing and follows and growing.stage is sent.stage and _can_merge(growing.range, new):
            old = growing.range
            old.end, old.until, old.stored_time = new.end, new.until, new.stored_time
        else:
            growing = _Growing(new, sent.stage, growing.saved_end if growing else self._free_end())
            self._append(sent)
            growing.saved_end.range_id = _id_of(new)
        saved = growing.saved_end
        saved.end, saved.until, saved.stored_time = new.end, new.until, new.stored_time
        self._growing[new.stream] = growing
        return follows

    def _free_end(self) -> _RangeEnd:
        if len(self._growing) == _MAX_GROWING:
            del self._growing[next(iter(self._growing))]
        in_use = [one.saved_end for one in self._growing.values()]
        return next(one for one in self._ends if not any(one is used for used in in_use))

    def _append(self, sent: Unacknowledged) -> None:
        """Saves every range's present end too, so that any counter may then be used again."""
        new = sent.range
        log: Log[Any] | None = self._journal.log_if_open(new.log)
        new.run = log.run_of(new.after + 1) if log else 0
        new.terms = intern(orjson.dumps(sent.stage.terms).decode())
        oldest = new.stored_time - STREAM_MEMORY_SECONDS
        kept = [one for one in self.ranges if one.stored_time >= oldest]
        self.ranges = [*kept, new][-MAX_RANGES:]
        self._journal.save(_SNAPSHOT, orjson.dumps([self._cloud, list(map(astuple, self.ranges))]))


def _can_merge(old: SentRange, new: SentRange) -> bool:
    records = new.until - old.after
    is_dense = records == new.end - old.first
    return new.after >= old.until and (is_dense or records <= MAX_SPARSE_RECORDS)


def _id_of(sent: SentRange) -> int:
    return _hash(f"{sent.stream} {sent.first} {sent.after}")


def _hash(text: str) -> int:
    return int.from_bytes(blake2b(text.encode(), digest_size=7).digest())
