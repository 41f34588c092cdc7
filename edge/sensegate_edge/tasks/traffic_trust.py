"""The traffic-trust task: learn from labelled flow records which traffic is an attack."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import orjson

from sensegate_edge.readings import Message
from sensegate_edge.site import Site
from sensegate_edge.store.log import Codec
from sensegate_edge.tasks import Task, TaskSettings, flows
from sensegate_edge.tasks.participant import Split, split
from sensegate_edge.tasks.site_task import Predict, SiteTask
from sensegate_edge.topics import compile_filter
from sensegate_models.federation import columns
from sensegate_models.federation.aggregation import MIN_ROWS
from sensegate_models.federation.columns import Encoding
from sensegate_proto.v1 import training_pb2 as wire

if TYPE_CHECKING:
    from sensegate_edge.pipeline.score import Scorer

_JSON_LINES = Codec[bytes](b"\n".join, bytes.splitlines)
_BATCH_ROWS = 1000
_MAX_FEATURE_CELLS = 16_000_000  # 64 MB


@dataclass(frozen=True, kw_only=True)
class TrafficTrustSettings(TaskSettings):
    name: ClassVar[str] = "traffic-trust"

    topics: tuple[str, ...] = ("flows/#",)
    label: str = "label"
    drop: tuple[str, ...] = ()
    max_rows: int = 100_000

    def __post_init__(self) -> None:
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

    def open(self, site: Site, scorer: "Scorer") -> Task:
        return TrafficTrust(self, site)


class TrafficTrust(SiteTask):
    def __init__(self, settings: TrafficTrustSettings, site: Site) -> None:
        self._filters = [compile_filter(topic_filter) for topic_filter in settings.topics]
        self._label = flows.column_name(settings.label)
        self._drop = [flows.column_name(name) for name in settings.drop]
        self._max_rows = settings.max_rows
        self._log = site.journal.log("flows", _JSON_LINES)
        self._counters = site.journal.counters
        self._model: tuple[Predict, Encoding] | None = None
        super().__init__(settings.name, site)

    def take(self, message: Message) -> bool:
        if not any(pattern.fullmatch(message.topic) for pattern in self._filters):
            return False
        record = flows.parse_flow(message.payload)
        if flows.read_label(record.get(self._label)) is None:
            self._counters["flows/unlabelled"] += 1
        else:
            self._counters["flows/labelled"] += 1
            self._log.append([orjson.dumps(record)])
        if self._model:
            predict, encoding = self._model
            self._counters["flows/scored"] += 1
            self._counters["flows/suspect"] += int(predict(encoding.encode([record]))[0] > 0.5)
        return True

    def use(self, predict: Predict, encoding: Encoding, inputs: int) -> None:
        self._model = predict, encoding

    async def summarise(self) -> wire.DataSummary:
        rows = positives = 0
        summaries: list[columns.ColumnSummary] = []
        async for records, labels, held_out in self._batches(self._max_rows):
            training = [records[row] for row in np.flatnonzero(~held_out)]
            rows += len(training)
            positives += int(labels[~held_out].sum())
            more = await asyncio.to_thread(columns.summarise, training)
            summaries = columns.merge([*summaries, *more])
        # The total of a column that few rows have would give their values away.
        common = [
            each
            if each.numbers >= MIN_ROWS
            else columns.ColumnSummary(each.name, each.texts, 0, 0, 0)
            for each in summaries
            if max(each.texts, each.numbers) >= MIN_ROWS
        ]
        described = [wire.DataSummary.Column(**each._asdict()) for each in common]
        return wire.DataSummary(rows=rows, positives=positives, columns=described)

    async def examples(self, encoding: Encoding) -> Split:
        parts = [(encoding.encode([]), np.zeros(0, bool), np.zeros(0, bool))]
        newest = min(self._max_rows, _MAX_FEATURE_CELLS // max(encoding.width, 1))
        async for records, labels, held_out in self._batches(newest):
            parts.append((await asyncio.to_thread(encoding.encode, records), labels, held_out))
        return split(*map(np.concatenate, zip(*parts, strict=True)))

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
            yield await asyncio.to_thread(flows.labelled_flows, batch, self._label, self._drop)
