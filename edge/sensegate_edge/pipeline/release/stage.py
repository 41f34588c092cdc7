"""One output's release stage: its open buckets, and its memory of what has gone."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from datetime import tzinfo
from functools import lru_cache
from math import inf
from typing import Any

import orjson

from sensegate_edge.pipeline.release.direct import Direct
from sensegate_edge.pipeline.release.meters import Meters, Run
from sensegate_edge.pipeline.release.rules import Rules
from sensegate_edge.pipeline.release.settings import PrivacySettings
from sensegate_edge.pipeline.release.summary import public_order, summarise
from sensegate_edge.pipeline.release.tally import Stream, Tally, new_tally
from sensegate_edge.readings import Layout, Place, Released, Sample
from sensegate_models.attributes.vocabulary import OTHER, Kind, Vocabulary
from sensegate_models.privacy.aggregates import Meter
from sensegate_models.privacy.buckets import LONGEST_SECONDS, Span, Spans, bucket_of

MAX_TALLIES = 200_000  # over all open buckets; the readings of further streams are withheld
_MAX_PLANS = 50_000


@dataclass(slots=True)
class _Bucket:
    tallies: dict[Stream, Tally] = field(default_factory=dict)
    plans: dict[tuple[str, Place, Layout], list[tuple[int, Tally]]] = field(default_factory=dict)


class ReleaseStage:
    def __init__(
        self, settings: PrivacySettings, zone: tzinfo, vocabulary: Vocabulary, secret: bytes
    ) -> None:
        self._rules = Rules(settings, zone, vocabulary, secret)
        self._direct = Direct(self._rules)
        self._grace = settings.grace_seconds
        self._columns = lru_cache(maxsize=4096)(self._find_columns)
        self._open: dict[Span, _Bucket] = {}
        self._released = Spans()
        monthly = self._rules.policy.temporal <= 1
        self._meters: Meters[Stream] = Meters(LONGEST_SECONDS if monthly else 3 * 86400)
        self._last_span: Span = (0, 0)
        self._tally_count = 0
        self.aggregates = self._rules.policy.aggregates
        self.sends_at_once = not self.aggregates
        self.due = inf  # when the next bucket closes
        self.late = 0
        self.withheld = 0

    def at_once(self, samples: Sequence[Sample]) -> list[Released]:
        """At most one release for each sample, and the same one every time."""
        return self._direct.release(samples) if self.sends_at_once else []

    def fold(self, sample: Sample) -> None:
        """Add a sample to its bucket. Its arrival serves as the agent's clock."""
        if not self.aggregates:
            return
        time, span = sample.time, self._last_span
        if not span[0] <= time < span[1]:
            if not abs(time - sample.arrival) < LONGEST_SECONDS + self._grace:
                self.late += len(self._columns(sample.layout))
                return
            span = self._last_span = bucket_of(time, self._rules.policy.temporal, self._rules.zone)
        bucket = self._open.get(span)
        if sample.arrival >= span[1] + self._grace or (
            bucket is None and self._released.overlaps(span)
        ):
            self.late += len(self._columns(sample.layout))
            return
        plan = bucket.plans.get((sample.device, sample.place, sample.layout)) if bucket else None
        if plan is None:
            plan = self._plan(span, sample)
        values, judgements = sample.values, sample.judgements
        for index, tally in plan:
            if not judgements or judgements[index].verdict != "untrusted":
                tally.add(values[index], sample)

    def close(self, now: float) -> list[Released]:
        """Release every bucket that is due."""
        if now < self.due:
            return []
        releases: list[Released] = []
        for span in sorted(span for span in self._open if span[1] + self._grace <= now):
            rows, withheld = summarise(self._rules, span[0], self._open.pop(span).tallies)
            self.withheld += withheld
            if rows:
                self._released.add(span)
                releases += rows
            self._meters.forget(span[0], keep=MAX_TALLIES)
        self._take_stock()
        return sorted(releases, key=public_order)

    def snapshot(self) -> bytes:
        names = [each.name for each in fields(Tally)]
        buckets = [
            (span, [(s, [getattr(t, name) for name in names]) for s, t in bucket.tallies.items()])
            for span, bucket in self._open.items()
        ]
        state = {
            "terms": self._terms(),
            "late": self.late,
            "withheld": self.withheld,
            "released": self._released.spans,
            "open": buckets,
            "meters": list(self._meters.runs.items()),
        }
        return orjson.dumps(state, default=list)

    def restore(self, data: bytes) -> None:
        state = orjson.loads(data)
        self.late, self.withheld = state["late"], state["withheld"]
        # Kept under any policy: a second cut of the same hours could be set against the first.
        self._released = Spans(state["released"])
        self._meters.runs, self._open = {}, {}
        for (start, end), rows in state["open"]:
            bucket = self._open[start, end] = _Bucket()
            for key, sums in rows:
                stream = _stream(key)
                bucket.tallies[stream] = new_tally(stream, self._meters, *sums)
        if state["terms"] == self._terms():
            self._meters.runs = {
                _stream(key): [Run(run["arrival"], Meter(**run["meter"])) for run in runs]
                for key, runs in state["meters"]
            }
        else:
            self.withheld += sum(t.count for b in self._open.values() for t in b.tallies.values())
            self._open = {}
        self._take_stock()

    def _terms(self) -> list[str]:
        """What open buckets were gathered under. Other settings apply as a bucket closes."""
        return [self._rules.settings.privacy, str(self._rules.zone)]

    def _find_columns(self, layout: Layout) -> list[tuple[int, Kind]]:
        """The fields that may leave and have an aggregate. Labels have none."""
        return [
            (index, kind)
            for index, each in enumerate(layout.fields)
            if (kind := self._rules.kind(each.attribute))
            and (kind != "label" or each.attribute == OTHER)
        ]

    def _plan(self, span: Span, sample: Sample) -> list[tuple[int, Tally]]:
        """Find or start the tally of each of the sample's fields."""
        columns = self._columns(sample.layout)
        bucket = self._open.get(span) or _Bucket()
        plan = []
        for index, kind in columns:
            attribute, channel, unit, path, guessed = sample.layout.fields[index]
            key_path = path if attribute == OTHER else None
            stream = Stream(sample.place, sample.device, attribute, channel, unit, kind, key_path)
            if stream not in bucket.tallies:
                if self._tally_count >= MAX_TALLIES:
                    self.withheld += 1
                    continue
                self._tally_count += 1
                bucket.tallies[stream] = new_tally(stream, self._meters, path, guessed)
            plan.append((index, bucket.tallies[stream]))
        if plan:
            self._open[span] = bucket
            self.due = min(self.due, span[1] + self._grace)
        if len(plan) == len(columns):
            if len(bucket.plans) >= _MAX_PLANS:
                bucket.plans.clear()
            bucket.plans[sample.device, sample.place, sample.layout] = plan
        return plan

    def _take_stock(self) -> None:
        self.due = min((end + self._grace for _, end in self._open), default=inf)
        self._tally_count = sum(len(bucket.tallies) for bucket in self._open.values())


def _stream(key: list[Any]) -> Stream:
    return Stream(Place(*key[0]), *key[1:])
