"""Divides the increase of a meter that has missed readings among the time buckets of the gap."""

from sensegate_edge.pipeline.release.aggregates import (
    Aggregate,
    MeterIncrease,
    Stream,
)
from sensegate_edge.pipeline.release.meters import Increase, MeterTotals
from sensegate_edge.pipeline.release.open_buckets import (
    MAX_OPEN_STREAMS,
    OpenBuckets,
    StageState,
)
from sensegate_models.privacy.buckets import (
    Span,
)
from sensegate_models.privacy.levels import FULL


class IncreaseAllocator:
    """Adds meters' increases to the buckets of one policy."""

    def __init__(
        self, buckets: OpenBuckets, meters: MeterTotals[Stream], state: StageState
    ) -> None:
        self._buckets, self._meters, self._state = buckets, meters, state

    def allocate(self, increase: Increase, latest: Aggregate) -> None:
        """Add each bucket's share to it. `latest` is the aggregate of the meter's new reading.

        The share of a bucket that cannot be reopened is left out: it would make another too high.
        """
        assert isinstance(latest, MeterIncrease)
        if increase.start < latest.span[0]:
            increase = self._after_rewinds(increase)
        left = increase.amount
        if increase.readings > 1 and increase.start < latest.span[0]:
            *earlier_shares, (_, left) = increase.shares(self._buckets.span_of)
            for span, share in earlier_shares:
                if earlier := self._reopen(span, latest, increase):
                    earlier.add_increase(share)
        latest.add_increase(left)

    def _after_rewinds(self, increase: Increase) -> Increase:
        """Leave out the share of the buckets that a replaced gateway may have released."""
        amount, start, end, readings = increase
        for _, stopped in self._state.rewound.spans:
            border = self._buckets.span_of(stopped)[0]
            if start < border <= end and self._state.rewound.overlaps((int(start), border)):
                share = (end - border) / (end - start)
                amount, start, readings = amount * share, border, max(round(readings * share), 1)
        return Increase(amount, start, end, readings)

    def _reopen(self, span: Span, latest: Aggregate, gap: Increase) -> MeterIncrease | None:
        """A meter's aggregate in a bucket of its gap, unless that would release a figure twice.

        Where devices are named, a meter's missing figure can follow the rest of its bucket.
        """
        stream, bucket, state = latest.stream, self._buckets.open.get(span), self._state
        found = bucket.aggregates.get(stream) if bucket else None
        if found is None:
            is_missing = span[0] > gap.start and len(self._meters.series[stream]) == 1
            may_follow = is_missing and self._buckets.redactor.policy.identity == FULL
            if state.open_streams >= MAX_OPEN_STREAMS / 2 or self._buckets.is_barred(span):
                return None
            if self._buckets.released.overlaps(span) and not may_follow:
                return None
            if bucket is None:  # the other meters of its group may be back soon too
                bucket = self._buckets.get_or_open(span)
                bucket.postponed_to = latest.span[1] + self._buckets.grace
            state.open_streams += 1
            found = bucket.aggregates[stream] = MeterIncrease(
                stream, span, self._meters, latest.topic, latest.path, latest.unit_guessed
            )
        return found if isinstance(found, MeterIncrease) else None
