"""Sorts readings into time buckets, for an output whose privacy policy allows only aggregates.

A sample is one device's readings at one instant. Each is added to the running sums of its stream
(device, attribute and channel), which stay here until the release stage closes the bucket. A
reading whose verdict is provisional is held beside the sums until a later one settles it.

An output has one `Aggregator` for its own policy, and one for each stricter policy that some place
has. No aggregate spans two of them.
"""

import logging
from functools import lru_cache
from typing import Any

from cattrs import structure

from sensegate_edge.core.alerts import Incident
from sensegate_edge.core.readings import (
    UNKNOWN,
    Layout,
    Matches,
    MeterTotal,
    Place,
    Sample,
)
from sensegate_edge.core.senses import sense_of
from sensegate_edge.pipeline.release.aggregates import (
    AGGREGATES,
    Aggregate,
    Held,
    MeterIncrease,
    Stream,
)
from sensegate_edge.pipeline.release.alert_redaction import Groups, RoomGroups
from sensegate_edge.pipeline.release.held_readings import HeldReadings
from sensegate_edge.pipeline.release.increase_allocation import IncreaseAllocator
from sensegate_edge.pipeline.release.meters import MeterReading, MeterSeries, MeterTotals
from sensegate_edge.pipeline.release.open_buckets import (
    MAX_OPEN_STREAMS,
    Bucket,
    OpenBuckets,
    StageState,
    is_within,
)
from sensegate_edge.pipeline.release.redactor import Redactor
from sensegate_edge.pipeline.release.sample_redaction import SampleRedactor
from sensegate_edge.pipeline.release.settings import PrivacySettings
from sensegate_models.attributes.vocabulary import OTHER, Kind
from sensegate_models.privacy.buckets import MAX_BUCKET_SECONDS, MIN_BUCKET_SECONDS, Span, bucket_of
from sensegate_models.privacy.spans import Spans

log = logging.getLogger(__name__)

MAX_HELD_ALERTS = 10_000  # in one bucket; beyond this, alerts that have ended again are dropped
MAX_WAIT_SECONDS = 900  # for which a bucket that is due waits for final verdicts
_MAX_CACHED_ROUTES = 50_000
_NO_TOTALS: dict[int, MeterTotal] = {}


class Aggregator:
    """Fills the buckets of the devices that share one policy.

    Attributes:
        aggregates: Whether the policy has buckets. If not, `sample_redactor` does the work.
    """

    def __init__(self, redactor: Redactor, state: StageState) -> None:
        self.redactor = redactor
        self.sample_redactor = SampleRedactor(redactor)
        self.aggregates = redactor.policy.aggregates
        self.buckets = OpenBuckets(redactor, state)
        self.rooms = RoomGroups()
        self.meters: MeterTotals[Stream] = MeterTotals()
        self._increases = IncreaseAllocator(self.buckets, self.meters, state)
        self._held = HeldReadings(state, self._add)
        self.columns = lru_cache(maxsize=4096)(self._find_columns)
        self._state = state
        self._grace = redactor.settings.grace_seconds
        self._misdated: set[Span] = set()  # buckets that were filled before the clock was set back

    def add_to_bucket(self, sample: Sample) -> None:
        """Add a sample's readings to their bucket. Each counts as pending, late or withheld."""
        if sample.device in self._held.by_device and sample.earliest != 0:
            self._held.settle_by(sample)
        time, span = sample.time - sample.clock_error, self.buckets.last_span
        watermark = sample.arrival if sample.watermark is None else sample.watermark
        if not span[0] <= time < span[1]:
            if time < watermark - MAX_BUCKET_SECONDS - self._grace:
                self._count_late(sample)
                return
            span = self.buckets.span_of(time)
        if sample.earliest is not None and not is_within(sample, span):
            if sample.earliest:  # a retained value is no sign that readings are missing
                for index, kind in self.columns(sample.layout):
                    self.meters.note_missed(_stream_of(sample, index, kind))
            self._count_late(sample)
            return
        if self._misdated and span in self._misdated and sample.arrival >= span[0]:
            self._misdated.remove(span)
            self.withhold(span)
        bucket = self.buckets.open.get(span)
        if watermark >= span[1] + self._grace or (
            (not (bucket and bucket.aggregates) or bucket.postponed_to)
            and (self.buckets.released.overlaps(span) or self.buckets.is_barred(span))
        ):
            self._count_late(sample)
            return
        route = bucket.routes.get((sample.device, sample.place, sample.layout)) if bucket else None
        if route is None:
            route = self._route(span, sample)
        values, judgements, added = sample.values, sample.judgements, 0
        totals = {one.position: one for one in sample.totals} if sample.totals else _NO_TOTALS
        for index, aggregate in route:
            judgement = judgements[index] if judgements else UNKNOWN
            if judgement.provisional or type(aggregate) is MeterIncrease:
                total = totals.get(index)
                meter = MeterReading(total, time, sample.arrival) if total else None
                reading = Held(values[index], judgement.verdict, meter)
                if judgement.provisional:
                    self._held.hold(aggregate, reading)
                added += judgement.provisional or self._add(aggregate, reading)
            elif judgement.verdict != "untrusted":
                added += aggregate.add(values[index])
        self._state.pending += added
        self._state.withheld += len(values) - added

    def due_buckets(self, watermark: float) -> list[Span]:
        """The buckets to close now, oldest first, with their held readings settled.

        One with held readings is put off in whole steps, so that the time of its release does not
        show when a device reported. With noise none is, since that would depend on the values.
        """
        due = []
        for span in sorted(self.buckets.open):
            bucket, end = self.buckets.open[span], span[1] + self._grace
            if max(end, bucket.postponed_to) > watermark:
                break
            holding = [one for one in bucket.aggregates.values() if one.held]
            if holding and watermark < end + MAX_WAIT_SECONDS and not self.redactor.settings.noise:
                steps = (watermark - end) // MIN_BUCKET_SECONDS + 1
                bucket.postponed_to = end + steps * MIN_BUCKET_SECONDS
                break
            for aggregate in holding:
                self._held.settle(aggregate, None)
            due.append(span)
        if due:
            self._index_held()
        return due

    def note_clock_step(self, step: float, now: float) -> None:
        """Keep what was added before the clock was set back apart from what follows.

        A bucket that now lies in the future is emptied when its time really comes, unless a step
        forward shows that the clock was right before.
        """
        if step < 0:
            self._misdated = {span for span in self.buckets.open if span[0] > now}
            self.meters.forget_after(now)
        else:
            self._misdated = {span for span in self._misdated if span[0] > now}

    def room_groups(self) -> Groups:
        """The places with k rooms in the open buckets and the last closed one."""
        streams = [bucket.aggregates for bucket in self.buckets.open.values()]
        return self.rooms.find(streams, self.redactor.settings.k)

    def note_deferred(self, sample: Sample) -> None:
        """Let a sample that will join its bucket later count towards `room_groups` now."""
        if (columns := self.columns(sample.layout)) and sample.earliest != 0:
            self.rooms.note_deferred(_stream_of(sample, *columns[0]))

    def hold_alert(self, incident: Incident, now: float) -> None:
        """Keep an alert until the present bucket ends."""
        span = self.buckets.span_of(now)
        bucket = self.buckets.get_or_open(span)
        bucket.alerts.append(incident)
        self._state.alerts_due = min(self._state.alerts_due, span[1] + self._grace)
        if len(bucket.alerts) % MAX_HELD_ALERTS == 0:
            kept = _without_ended(bucket.alerts)
            if dropped := len(bucket.alerts) - len(kept):
                log.warning("%d alerts that ended in their own bucket are not sent.", dropped // 2)
            bucket.alerts = kept

    def withhold(self, span: Span) -> None:
        """Empty a bucket of its readings, which count as withheld. Its alerts stay."""
        if bucket := self.buckets.open.get(span):
            count = sum(one.pending for one in bucket.aggregates.values())
            self._state.pending -= count
            self._state.withheld += count
            self._state.open_streams -= len(bucket.aggregates)
            bucket.aggregates.clear()
            bucket.routes.clear()
            self._index_held()

    def erase(self, matches: Matches) -> None:
        """Take the matching streams out of the open buckets. Their readings count as withheld."""
        self.rooms = RoomGroups()
        for bucket in self.buckets.open.values():
            bucket.routes.clear()
            bucket.alerts = [one for one in bucket.alerts if not matches(*one.origin)]
            for stream, aggregate in list(bucket.aggregates.items()):
                if matches(stream.device, aggregate.topic, stream.place):
                    self._state.withheld += bucket.aggregates.pop(stream).pending
        self.meters.forget(lambda stream, last: matches(stream.device, last.topic, stream.place))
        self._index_held()

    def dump(self) -> dict[str, Any]:
        """The aggregator's part of the stage's snapshot."""
        buckets = [
            (
                span,
                bucket.redactor.settings,
                [(stream, one.dump()) for stream, one in bucket.aggregates.items()],
                bucket.alerts,
            )
            for span, bucket in self.buckets.open.items()
        ]
        meters = list(self.meters.series.items())
        saved = {"released": self.buckets.released.spans, "open": buckets, "meters": meters}
        postponed = [
            (span, one.postponed_to) for span, one in self.buckets.open.items() if one.postponed_to
        ]
        return saved | {"misdated": sorted(self._misdated), "postponed": postponed}

    def load(self, saved: dict[str, Any], same_zone: bool) -> None:
        """Restore what `dump` gave. A bucket that no longer fits the policy keeps only alerts."""
        self.buckets.released = Spans(saved["released"])
        self._misdated = {(start, end) for start, end in saved.get("misdated", ())}
        if self.aggregates:
            self.meters.series = {
                stream: list(map(MeterSeries.load, series))
                for key, series in saved["meters"]
                if self.redactor.kind((stream := _load_stream(key)).attribute)
            }
        for (start, end), settings, rows, held in saved["open"]:
            earlier, span = structure(settings, PrivacySettings), (start, end)
            redactor, alerts = self.redactor.intersect(earlier), list(map(Incident.load, held))
            aggregates = {
                stream: AGGREGATES[stream.kind](stream, span, self.meters, *sums)
                for stream, sums in ((_load_stream(key), sums) for key, sums in rows)
            }
            for aggregate in aggregates.values():
                aggregate.held = [Held.load(*one) for one in aggregate.held]  # type: ignore[arg-type]
            temporal = redactor.policy.temporal
            if same_zone and max(temporal, 1) == max(earlier.policy.temporal, 1):
                self.buckets.open[span] = Bucket(redactor, aggregates, alerts)
                continue
            self._state.withheld += sum(one.pending for one in aggregates.values())
            if alerts:
                new_span = bucket_of(start, temporal, redactor.zone)
                self.buckets.open.setdefault(new_span, Bucket(redactor)).alerts += alerts
        for (start, end), time in saved.get("postponed", ()):
            if bucket := self.buckets.open.get((start, end)):
                bucket.postponed_to = time
        self._index_held()

    def _add(self, aggregate: Aggregate, reading: Held) -> bool:
        """Add a reading whose verdict is final. Returns whether it was of use."""
        value, verdict, meter = reading
        if meter is None:
            self.meters.note_missed(aggregate.stream)
        elif increase := self.meters.advance(
            aggregate.stream, meter, aggregate.topic, aggregate.second_total or 0.0
        ):
            self._increases.allocate(increase, aggregate)
        if meter and meter.total.mode == "amounts":
            value = meter.total.value
        return verdict != "untrusted" and aggregate.add(value)

    def _index_held(self) -> None:
        buckets = (self.buckets.open[span] for span in sorted(self.buckets.open))
        self._held.index(one for bucket in buckets for one in bucket.aggregates.values())

    def _count_late(self, sample: Sample) -> None:
        late = len(self.columns(sample.layout))
        self._state.late += late
        self._state.withheld += len(sample.values) - late

    def _find_columns(self, layout: Layout) -> list[tuple[int, Kind]]:
        """The index and kind of each field that may leave and has an aggregate."""
        return [
            (index, kind)
            for index, each in enumerate(layout.fields)
            if (kind := self.redactor.kind(each.attribute))
            and (kind != "label" or each.attribute == OTHER)
            and not each.unit_doubtful
            and (kind != "meter" or _is_counter(each.attribute, each.channel))
        ]

    def _route(self, span: Span, sample: Sample) -> list[tuple[int, Aggregate]]:
        """Find or start the aggregate of each of the sample's fields."""
        if not (columns := self.columns(sample.layout)):
            return []
        bucket, state, route = self.buckets.get_or_open(span), self._state, []
        for index, kind in columns:
            stream, described = _stream_of(sample, index, kind), sample.layout.fields[index]
            if stream not in bucket.aggregates:
                if state.open_streams >= MAX_OPEN_STREAMS:
                    state.overflowed += 1
                    continue
                state.open_streams += 1
                bucket.aggregates[stream] = AGGREGATES[kind](
                    stream, span, self.meters, sample.topic, described.path, described.unit_guessed
                )
            route.append((index, bucket.aggregates[stream]))
        if len(route) == len(columns):
            if len(bucket.routes) >= _MAX_CACHED_ROUTES:
                bucket.routes.clear()
            bucket.routes[sample.device, sample.place, sample.layout] = route
        return route


def _is_counter(attribute: str, channel: str | None) -> bool:
    """Yesterday's total, or a maximum, has no increase that means anything."""
    sense = sense_of(attribute, channel)
    return sense.period != "past" and not sense.statistic


def _without_ended(alerts: list[Incident]) -> list[Incident]:
    """Leaves out each alert that is both raised and cleared here."""
    raised = {one.handle for one in alerts if one.alert.state == "raised"}
    ended = {one.handle for one in alerts if one.alert.state == "cleared"} & raised
    return [one for one in alerts if one.handle not in ended]


def _stream_of(sample: Sample, index: int, kind: Kind) -> Stream:
    described = sample.layout.fields[index]
    attribute = described.attribute
    path = described.path if attribute == OTHER else None
    return Stream(
        sample.place, sample.device, attribute, described.channel, described.unit, kind, path
    )


def _load_stream(key: list[Any]) -> Stream:
    return Stream(Place(*key[0]), *key[1:])
