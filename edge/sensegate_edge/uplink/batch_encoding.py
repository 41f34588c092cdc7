"""Encodes outgoing readings and alerts as the protobuf batches that a gateway sends its cloud.

A release is one set of readings that the privacy policy has let out, and its layout describes their
fields. A batch's releases are numbered within a named stream.
"""

from collections.abc import Iterable, Iterator

import orjson

from sensegate_edge.core.alerts import ReleasedAlert
from sensegate_edge.core.readings import Judgement, Layout, Place, Released
from sensegate_proto.v1.gateway_pb2 import AlertBatch
from sensegate_proto.v1.readings_pb2 import (
    TIME_KIND_GIVEN,
    TIME_KIND_HIDDEN,
    TIME_KIND_REPLACED,
    TIME_KIND_UNKNOWN,
    ReadingBatch,
    TimeKind,
)

MAX_PART_BYTES = 256 * 1024
_INDEX_BYTES = 12  # about what a release's indexes and time take


def pack(stream: str, first: int, releases: Iterable[Released]) -> Iterator[ReadingBatch]:
    """Split releases, numbered from `first`, into batches of about MAX_PART_BYTES at most."""
    part = _BatchBuilder(stream, first)
    for number, release in enumerate(releases, first):
        if part.size >= MAX_PART_BYTES:
            yield part.finish()
            part = _BatchBuilder(stream, number)
        part.add(release)
    if part.size:
        yield part.finish()


class _BatchBuilder:
    """Builds one ReadingBatch, in which each origin, layout and judgement appears once."""

    def __init__(self, stream: str, first: int) -> None:
        self.size = 0
        self._batch = ReadingBatch(stream=stream, first=first)
        self._origins: dict[tuple[str | None, Place], int] = {}
        self._layouts: dict[Layout, int] = {}
        self._judgements: dict[Judgement | None, int] = {}
        self._time = 0
        self._values = self._batch.values
        # Lists are quicker to append to than the message's own columns.
        self._releases: list[tuple[int, int, TimeKind.ValueType, int]] = []
        self._judgement_indexes: list[int] = []

    def add(self, release: Released) -> None:
        origin = self._origins.get((release.device, release.place))
        if origin is None:
            origin = self._add_origin(release.device, release.place)
        layout = self._layouts.get(release.layout)
        if layout is None:
            layout = self._add_layout(release.layout)
        for judgement in release.judgements or (None,) * len(release.values):
            index = self._judgements.get(judgement)
            if index is None:
                index = self._add_judgement(judgement)
            self._judgement_indexes.append(index)

        kind, step = TIME_KIND_HIDDEN, 0
        if release.time is not None:
            kind = TIME_KIND_REPLACED if release.time_replaced else TIME_KIND_GIVEN
            if release.time_unknown:
                kind = TIME_KIND_UNKNOWN
            step = round(release.time * 1000) - self._time
            self._time += step
        values = orjson.dumps(release.values)
        self._values.append(values)  # this copies it; orjson's own buffer takes 4 kB
        self._releases.append((origin, layout, kind, step))
        self.size += len(values) + _INDEX_BYTES

    def finish(self) -> ReadingBatch:
        origins, layouts, kinds, steps = zip(*self._releases, strict=True)
        self._batch.origin_indexes.extend(origins)
        self._batch.layout_indexes.extend(layouts)
        self._batch.time_kinds.extend(kinds)
        self._batch.time_steps.extend(steps)
        self._batch.judgement_indexes.extend(self._judgement_indexes)
        return self._batch

    def _add_origin(self, device: str | None, place: Place) -> int:
        self.size += self._batch.origins.add(device=device, **place._asdict()).ByteSize()
        return self._origins.setdefault((device, place), len(self._origins))

    def _add_layout(self, layout: Layout) -> int:
        fields = [field._asdict() for field in layout.fields]
        self.size += self._batch.layouts.add(fields=fields).ByteSize()
        return self._layouts.setdefault(layout, len(self._layouts))

    def _add_judgement(self, judgement: Judgement | None) -> int:
        trust, verdict, reason = judgement[:3] if judgement else (None, None, None)
        added = self._batch.judgements.add(trust=trust, verdict=verdict, reason=reason)
        self.size += added.ByteSize()
        return self._judgements.setdefault(judgement, len(self._judgements))


def encode_alerts(stream: str, first: int, alerts: Iterable[ReleasedAlert]) -> AlertBatch:
    """One batch of alerts, numbered from `first`."""
    batch = AlertBatch(stream=stream, first=first)
    for alert in alerts:
        fields = alert._asdict()
        origin = {"device": fields.pop("device"), **fields.pop("place")._asdict()}
        batch.alerts.add(origin=origin, **fields)
    return batch
