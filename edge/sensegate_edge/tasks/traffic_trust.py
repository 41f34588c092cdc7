"""The traffic-trust task: learn from labelled flow records which traffic is an attack."""

import asyncio
import logging
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import orjson

from sensegate_edge.readings import Message, Sample
from sensegate_edge.site import Site
from sensegate_edge.store.log import Codec
from sensegate_edge.tasks import Task, TaskSettings, flows
from sensegate_edge.tasks.device_trust import DeviceTrust
from sensegate_edge.tasks.labels import Labels
from sensegate_edge.tasks.participant import Description, Split, split
from sensegate_edge.tasks.site_task import Model, SiteTask
from sensegate_edge.topics import compile_filter
from sensegate_models.federation import columns, giveaways
from sensegate_models.federation.aggregation import MIN_ROWS
from sensegate_models.federation.columns import ColumnSummary, Encoding
from sensegate_models.federation.fedem import Examples
from sensegate_models.federation.frames import Record, frame_of_records, joined
from sensegate_models.federation.scores import confusion
from sensegate_models.network import Floats
from sensegate_proto.v1.training_pb2 import PersonalModel

if TYPE_CHECKING:
    from sensegate_edge.pipeline.score import Scorer

log = logging.getLogger(__name__)

_JSON_LINES = Codec[bytes](b"\n".join, bytes.splitlines)
_BATCH_ROWS = 500
_MAX_UNSCORED_BYTES = 1 << 20
_MAX_FEATURE_CELLS = 16_000_000  # 64 MB
_GIVEAWAY_ROWS = 2000
_LONGEST_DEVICE = 200
_FITTED_AT = "flows/labelled-when-personalised"


@dataclass(frozen=True, kw_only=True)
class TrafficTrustSettings(TaskSettings):
    name: ClassVar[str] = "traffic-trust"

    topics: tuple[str, ...] = ("flows/#",)
    label: str = "label"
    benign: tuple[str, ...] = ()
    device: str | None = None
    drop: tuple[str, ...] = ()
    max_rows: int = 100_000

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.topics:
            raise ValueError('topics: name where flow records arrive, such as ["flows/#"]')
        for topic_filter in self.topics:
            try:
                compile_filter(topic_filter)
            except ValueError as error:
                raise ValueError(f"topics: {error}") from None
        if not self.label.strip():
            raise ValueError("label: name the column that says whether a flow is an attack")
        if self.max_rows < MIN_ROWS:
            raise ValueError(f"max_rows: use {MIN_ROWS} or more")

    @property
    def sends(self) -> str:
        about = (
            "its counts, the mean and spread of its numbers, and whether it gives the label away"
            if self.epsilon is None
            else "whether it holds text, which ε does not cover"
        )
        return (
            f"A row is one labelled flow. {super().sends} It also sends each column's name and "
            f"{about}. Devices' trust leaves only as readings, under each output's policy."
        )

    def open(self, site: Site, scorer: "Scorer") -> Task:
        return TrafficTrust(self, site)


class TrafficTrust(SiteTask):
    def __init__(self, settings: TrafficTrustSettings, site: Site) -> None:
        self._filters = [compile_filter(topic_filter) for topic_filter in settings.topics]
        self._label = flows.column_name(settings.label)
        self._labels = Labels(settings.benign)
        self._device = settings.device and flows.column_name(settings.device)
        self._drop = [flows.column_name(name) for name in settings.drop]
        self._max_rows = settings.max_rows
        self._log = site.journal.log("flows", _JSON_LINES)
        self._counters = site.journal.counters
        self._devices = DeviceTrust()
        self._unscored: list[tuple[Record, str, Message]] = []
        self._unscored_bytes = 0
        self._refitting: asyncio.Task[None] | None = None
        super().__init__(settings, site)

    def take(self, message: Message) -> bool:
        if not any(pattern.fullmatch(message.topic) for pattern in self._filters):
            return False
        for record in flows.parse_flows(message.payload):
            # Whose flow it is must not reach the shared model, so it is never kept.
            named = record.pop(self._device or flows.device_column(tuple(record)) or "", None)
            if self._labels.is_attack(record.get(self._label)) is None:
                self._counters["flows/unlabelled"] += 1
            else:
                self._counters["flows/labelled"] += 1
                self._log.append([orjson.dumps(record)])
            if self.model:
                device = message.device or (message.topic if named is None else str(named))
                self._unscored.append((record, device[:_LONGEST_DEVICE], message))
                if len(self._unscored) >= _BATCH_ROWS:
                    self._score()
        self._unscored_bytes += len(message.payload)
        if self._unscored_bytes > _MAX_UNSCORED_BYTES:
            self._score()
        return True

    def collect(self, now: float) -> list[Sample]:
        self._score()
        # A node that got its model while it had few rows fits it again as they grow.
        fitted_at, head = self._counters[_FITTED_AT], self._log.head
        due = fitted_at + min(fitted_at + MIN_ROWS, self._max_rows)
        if self.model and head >= due and (not self._refitting or self._refitting.done()):
            self._refitting = asyncio.create_task(self.participant.personalise_again())
        return self._devices.samples(now)

    def use(self, model: Model | None) -> None:
        if model and model.design.encoding.width != model.design.shape.inputs:
            raise ValueError("it is not a model of flows")
        self._score()

    async def adopt(self, personal: PersonalModel) -> None:
        self._counters[_FITTED_AT] = self._log.head
        await super().adopt(personal)

    async def describe(self) -> Description:
        rows = positives = 0
        summaries: list[ColumnSummary] = []
        sample: list[tuple[bytes, bool]] = []  # as JSON, which is a quarter of the size
        stride = min(self._log.head, self._max_rows) // _GIVEAWAY_ROWS + 1
        async for records, labels, held_out in self._batches(self._max_rows):
            training, labels = [records[at] for at in np.flatnonzero(~held_out)], labels[~held_out]
            rows, positives = rows + len(labels), positives + int(labels.sum())
            sample += zip(map(orjson.dumps, training[::stride]), labels[::stride], strict=True)
            more = await asyncio.to_thread(_summarise, training)
            summaries = columns.merge([*summaries, *more])
        if telling := await asyncio.to_thread(_giveaways, sample, summaries):
            log.warning("%s", giveaways.warning(telling))
        return Description(rows, positives, tuple(summaries), tuple(telling))

    async def examples(self, encoding: Encoding) -> Split:
        model, errors = self.model, 0
        newest = min(self._max_rows, _MAX_FEATURE_CELLS // max(encoding.width, 1))
        sides = [_Gathering(min(newest, self._log.head), encoding.width) for _ in range(2)]
        async for records, labels, held_out in self._batches(newest):
            batch = split(await asyncio.to_thread(_encode, encoding, records), labels, held_out)
            sides[0].add(batch.training)
            sides[1].add(batch.held_out)
            if model:
                tested = [records[at] for at in np.flatnonzero(held_out)]
                chances = await asyncio.to_thread(_chances, model, tested)
                errors += confusion(chances, labels[held_out].astype(np.float32)).errors
        return Split(sides[0].examples(), sides[1].examples(), errors if model else None)

    def _score(self) -> None:
        """In batches, which cost a small part of what single records do."""
        waiting, self._unscored, self._unscored_bytes = self._unscored, [], 0
        if self.model and waiting:
            chances = _chances(self.model, [record for record, _, _ in waiting])
            self._counters["flows/scored"] += len(chances)
            self._counters["flows/suspect"] += int((chances > 0.5).sum())
            for (_, device, message), chance in zip(waiting, chances.tolist(), strict=True):
                self._devices.observe(device, chance, message)

    async def _batches(self, newest: int) -> AsyncIterator[flows.LabelledFlows]:
        """The newest records, a few at a time, so that neither memory nor the loop is held."""
        after, end = max(self._log.head - newest, 0), self._log.head
        lines: list[bytes] = []
        while after < end or lines:
            while after < end and len(lines) < _BATCH_ROWS:
                after, group = self._log.read(after, end)
                after += len(group)
                lines += group
            batch, lines = lines[:_BATCH_ROWS], lines[_BATCH_ROWS:]
            yield await asyncio.to_thread(
                flows.labelled_flows, batch, self._labels, self._label, self._drop
            )


class _Gathering:
    """Rows go straight to their place, so none is held twice. Unused room costs no memory."""

    def __init__(self, most: int, width: int) -> None:
        self._room = Examples(np.empty((most, width), np.float32), np.empty(most, np.float32))
        self._count = 0

    def add(self, more: Examples) -> None:
        start, self._count = self._count, self._count + len(more.labels)
        for room, part in zip(self._room, more, strict=True):
            room[start : self._count] = part

    def examples(self) -> Examples:
        return Examples(*(room[: self._count] for room in self._room))


def _summarise(records: Sequence[Record]) -> list[ColumnSummary]:
    names = sorted(set().union(*records))[: columns.MAX_COLUMNS]
    return columns.summarise(frame_of_records(records, names))


def _giveaways(sample: list[tuple[bytes, bool]], seen: Sequence[ColumnSummary]) -> list[str]:
    names, lines = sorted(column.name for column in seen), [line for line, _ in sample]
    frames = [
        frame_of_records(list(map(orjson.loads, lines[at : at + _BATCH_ROWS])), names)
        for at in range(0, len(lines) or 1, _BATCH_ROWS)
    ]
    return giveaways.giveaways(joined(frames), np.array([label for _, label in sample], bool))


def _encode(encoding: Encoding, records: Sequence[Record]) -> Floats:
    return encoding.encode(frame_of_records(records, encoding.names))


def _chances(model: Model, records: Sequence[Record]) -> Floats:
    return model.predict(_encode(model.design.encoding, records))
