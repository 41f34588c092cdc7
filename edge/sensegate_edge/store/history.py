"""Reads the history of a device's streams from the journal, with each reading's verdict.

A stream is one attribute and channel of one device. The journal is opened read-only, so this works
whether or not the agent runs. It blocks: the agent itself must call it in a thread.

    history = read_history(state_dir, "lab-7", "co2", start=now - 86400, max_seconds=0.2)
    for stream, points in history.streams.items(): ...
"""

from collections import defaultdict
from collections.abc import Iterable
from math import inf
from operator import attrgetter
from pathlib import Path
from time import monotonic
from typing import NamedTuple

from sensegate_edge.core.readings import UNKNOWN, Judgement, Value, Verdict
from sensegate_edge.store.device_index import groups_of
from sensegate_edge.store.records import rows_of_device
from sensegate_edge.store.report import open_read_only
from sensegate_models.attributes.vocabulary import OTHER

MAX_POINTS = 1_000_000  # in one answer, which takes about 200 MB
_CONTRADICTED = Judgement(0.0, "untrusted", "contradicted by a later reading")


class StreamKey(NamedTuple):
    """Tells the streams of one device apart. Only an unrecognised field has a `path`."""

    attribute: str
    channel: str | None
    unit: str | None
    path: str | None = None

    @property
    def label(self) -> str:
        """A name for people, such as "temperature outdoor"."""
        return " ".join(filter(None, (self.attribute, self.channel, self.path)))


class HistoryPoint(NamedTuple):
    """One reading. A provisional verdict is replaced by the final one, if that has come."""

    time: float
    value: Value
    trust: float | None
    verdict: Verdict
    reason: str | None


class History(NamedTuple):
    """Each stream's readings, oldest first.

    Attributes:
        is_cut_short: A limit was reached, so the readings that arrived first are missing.
    """

    streams: dict[StreamKey, list[HistoryPoint]]
    is_cut_short: bool


def read_history(
    state_dir: Path,
    device: str,
    attribute: str | None = None,
    start: float = -inf,
    end: float = inf,
    max_seconds: float = inf,
    max_points: int = MAX_POINTS,
) -> History:
    """The device's readings with times in [start, end), of one attribute or of all.

    It reads from the newest back, and stops after about `max_seconds` or `max_points`.
    Raises UserError if the journal is missing or damaged.
    """
    newest_first: defaultdict[StreamKey, list[tuple[float, Value, Judgement]]] = defaultdict(list)
    deadline, count, is_cut_short = monotonic() + max_seconds, 0, False
    with open_read_only(state_dir) as database:
        for group in groups_of(database, device, start, end):
            if is_cut_short := count >= max_points or monotonic() > deadline:
                break
            for time, fields, values, judgements in reversed([*rows_of_device(group, device)]):
                for at, (name, channel, unit, path, *_) in enumerate(fields):
                    if attribute in (None, name) and start <= time < end:
                        key = StreamKey(name, channel, unit, path if name == OTHER else None)
                        judgement = Judgement(*judgements[at]) if judgements else UNKNOWN
                        newest_first[key].append((time, values[at], judgement))
                        count += 1
    keys = sorted(newest_first, key=lambda key: [part or "" for part in key])
    return History({key: _settled(newest_first.pop(key)) for key in keys}, is_cut_short)


def _settled(newest_first: Iterable[tuple[float, Value, Judgement]]) -> list[HistoryPoint]:
    """The points in order of time, with the verdicts that later readings gave provisional ones."""
    points, later = [], UNKNOWN
    for time, value, own in newest_first:
        final = own
        if own.provisional and later.settles == "untrusted" != own.verdict:
            final = _CONTRADICTED
        elif own.provisional and later.settles == "trusted":
            # It has passed the instant checks after all, so it gets its stream's verdict.
            final = UNKNOWN if later.verdict == "untrusted" else later
        points.append(HistoryPoint(time, value, *final[:3]))
        if own.settles or not own.provisional:
            later = own
    points.reverse()  # so that equal times stay in order of arrival
    return sorted(points, key=attrgetter("time"))
