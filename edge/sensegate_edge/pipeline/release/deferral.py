"""Holds readings back from aggregation while the gateway's clock may still be corrected.

After a boot, NTP may step the clock that dated a sample (one device's readings at an instant). A
time bucket holds only sums, so a reading that has joined the wrong one could not be moved.
"""

import zlib
from array import array
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from math import inf

from sensegate_edge.core.readings import Matches, Sample
from sensegate_edge.store.records import SAMPLES

MAX_DEFERRED_SAMPLES = 20_000
_GROUP_SAMPLES = 500  # are packed as the journal stores them, in a thirtieth of the memory
_MAX_SAME_ERROR = 60.0  # seconds within which a device's apparent error is the gateway's own


class DeferredSamples:
    """The samples that one output has put off, in order of arrival.

    Attributes:
        due: When the first of their buckets closes, by the clock as it is.
        pending: How many of their readings can be aggregated. `withheld` counts the others.
    """

    def __init__(self) -> None:
        self._packed: list[bytes] = []
        self._newest: list[Sample] = []
        self._usable, self._has_own_time = array("I"), bytearray()  # of every sample
        self.due = inf
        self.pending = self.withheld = 0

    def __len__(self) -> int:
        return len(self._usable)

    def add(self, sample: Sample, usable: int, due: float) -> None:
        """Keep a sample that has `usable` readings for a bucket that closes at `due`."""
        self._keep(sample, usable)
        self.due = min(self.due, due)
        self.pending += usable
        self.withheld += len(sample.values) - usable

    def erase(self, matches: Matches) -> None:
        """Drop the matching samples. Their readings count as withheld."""
        entries = list(zip(self._samples(), self._usable, strict=True))
        del self._packed[:], self._newest[:], self._usable[:], self._has_own_time[:]
        for sample, usable in entries:
            if matches(sample.device, sample.topic, sample.place):
                self.pending, self.withheld = self.pending - usable, self.withheld + usable
            else:
                self._keep(sample, usable)

    def corrected(self, lag: float) -> Iterator[Sample]:
        """The samples, as they would be had the gateway's clock not been `lag` seconds behind."""
        return (_shifted(sample, lag) if lag else sample for sample in self._samples())

    def _keep(self, sample: Sample, usable: int) -> None:
        self._newest.append(sample)
        self._usable.append(usable)
        self._has_own_time.append(sample.has_own_time)
        if len(self._newest) == _GROUP_SAMPLES:
            with suppress(TypeError, ValueError):  # after one that cannot be stored, none is packed
                self._packed.append(zlib.compress(SAMPLES.encode(self._newest), 1))
                self._newest = []

    def _samples(self) -> Iterator[Sample]:
        groups = (SAMPLES.decode(zlib.decompress(one)) for one in self._packed)
        samples = chain(chain.from_iterable(groups), self._newest)
        for sample, has_own_time in zip(samples, self._has_own_time, strict=True):
            sample.has_own_time = bool(has_own_time)  # which the journal does not store
            yield sample


def _shifted(sample: Sample, lag: float) -> Sample:
    watermark = sample.arrival if sample.watermark is None else sample.watermark
    shifted = replace(sample, arrival=sample.arrival + lag)
    shifted.watermark = min(watermark, shifted.arrival)
    if not sample.has_own_time:
        shifted.time += lag
        shifted.earliest = sample.earliest or None  # 0 only said that the clock was unset
    elif abs(sample.clock_error - lag) <= _MAX_SAME_ERROR:
        shifted.clock_error = 0.0
    return shifted
