"""Holds readings whose verdict is provisional, until a later reading of their stream settles it.

A held reading lies in its stream's aggregate, beside the sums, so it is saved, erased and counted
as pending with them. This module finds those aggregates again when a device next reports.
"""

from collections.abc import Callable, Iterable

from sensegate_edge.core.readings import UNKNOWN, Sample, Verdict
from sensegate_edge.pipeline.release.aggregates import Aggregate, Held
from sensegate_edge.pipeline.release.open_buckets import StageState

MAX_HELD_READINGS = 8  # of one stream in one bucket; beyond this, provisional verdicts stand


class HeldReadings:
    """An index of the aggregates that hold readings.

    Args:
        add: Adds a reading with its final verdict, and returns whether it was of use.
    """

    def __init__(self, state: StageState, add: Callable[[Aggregate, Held], bool]) -> None:
        self.by_device: dict[str, list[Aggregate]] = {}
        self._state, self._add = state, add

    def hold(self, aggregate: Aggregate, reading: Held) -> None:
        """Keep a reading out of the sums for now."""
        if len(aggregate.held) >= MAX_HELD_READINGS:
            self.settle(aggregate, None)
        aggregate.held.append(reading)
        holding = self.by_device.setdefault(aggregate.stream.device, [])
        if aggregate not in holding:
            holding.append(aggregate)

    def settle_by(self, sample: Sample) -> None:
        """Settle the held readings of the sample's streams, even if the sample itself is late."""
        holding = self.by_device[sample.device]
        positions = {field[:3]: index for index, field in enumerate(sample.layout.fields)}
        for aggregate in holding:
            stream = aggregate.stream
            index = positions.get((stream.attribute, stream.channel, stream.unit))
            if index is not None and isinstance(sample.values[index], float | int):
                judgement = sample.judgements[index] if sample.judgements else UNKNOWN
                if judgement.settles or not judgement.provisional:
                    self.settle(aggregate, judgement.settles)
        holding[:] = [one for one in holding if one.held]
        if not holding:
            del self.by_device[sample.device]

    def settle(self, aggregate: Aggregate, verdict: Verdict | None) -> None:
        """Give an aggregate's held readings this verdict, or with None, their own."""
        held, aggregate.held = aggregate.held, []
        for value, own, meter in held:
            final = Held(value, verdict or own, None if verdict == "untrusted" else meter)
            if not self._add(aggregate, final):
                self._state.pending -= 1
                self._state.withheld += 1

    def index(self, aggregates: Iterable[Aggregate]) -> None:
        """Rebuild the index from all open aggregates, oldest first."""
        self.by_device = {}
        for aggregate in aggregates:
            if aggregate.held:
                self.by_device.setdefault(aggregate.stream.device, []).append(aggregate)
