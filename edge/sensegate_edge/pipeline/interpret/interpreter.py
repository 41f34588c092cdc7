"""The per-message path: a parse, and lookups of what earlier messages taught."""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from datetime import tzinfo
from typing import TypeVar

from cachetools import FIFOCache

from sensegate_edge.formats.decode import decode
from sensegate_edge.pipeline.interpret.meanings import Meanings
from sensegate_edge.pipeline.interpret.origin import find_device, find_time
from sensegate_edge.pipeline.interpret.plans import Plan, Planner
from sensegate_edge.pipeline.interpret.rules import FieldRule
from sensegate_edge.pipeline.interpret.shapes import Record, find_records, kinds_of
from sensegate_edge.readings import Message, Sample, Value
from sensegate_models.attributes.vocabulary import Vocabulary
from sensegate_models.runtimes import Runtime

_SHAPE_BYTES = 8 * 1024 * 1024
_PLAN_BYTES = 32 * 1024 * 1024

_Item = TypeVar("_Item")


class Interpreter:
    def __init__(
        self,
        runtime: Runtime,
        zone: tzinfo,
        vocabulary: Vocabulary,
        rules: Sequence[FieldRule] = (),
    ) -> None:
        self._zone = zone
        self._meanings = Meanings(runtime, vocabulary)
        self._planner = Planner(self._meanings, vocabulary)
        # First in, first out, because keeping an order of use would slow every message.
        self._shapes: FIFOCache[Hashable, tuple[Record, ...]] = FIFOCache(
            _SHAPE_BYTES, getsizeof=lambda records: sum(record.weight for record in records)
        )
        self._plans: FIFOCache[Hashable, Plan] = FIFOCache(
            _PLAN_BYTES, getsizeof=lambda plan: plan.weight
        )

    def interpret(self, message: Message) -> list[Sample]:
        """One sample for each record that has readings. Raises BadMessageError if unreadable."""
        list_leaves, structure, values = decode(message.payload)
        kinds = kinds_of(values)
        try:
            records = self._shapes[structure, kinds]
        except KeyError:
            records = find_records(list_leaves(structure), kinds)
            _remember(self._shapes, (structure, kinds), records)
        samples = []
        for record in records:
            sample = self._sample(message, record, values[record.span])
            if sample.values:
                samples.append(sample)
        return samples

    def snapshot(self) -> bytes:
        """The meanings settled so far. Plans follow from them, so they need no saving."""
        return self._meanings.snapshot()

    def restore(self, snapshot: bytes) -> None:
        self._meanings.restore(snapshot)
        self._plans.clear()

    def _sample(self, message: Message, record: Record, values: list[Value]) -> Sample:
        device, device_fields = find_device(message, record, values)
        time, time_fields = find_time(record, values, message.arrival, self._zone)
        used = device_fields + time_fields
        bare_name = "" if record.leaves[0].keys else message.topic.rpartition("/")[2]
        key = (device, record, used, bare_name)
        try:
            plan = self._plans[key]
        except KeyError:
            plan = self._planner.plan(device, record, values, used, bare_name)
            _remember(self._plans, key, plan)
        if used:
            values = [values[index] for index in plan.picks]
        for position in plan.numerals:
            text = str(values[position])
            values[position] = int(text) if text.isdigit() else float(text)
        time_replaced = bool(record.time_sources) and not time_fields
        return Sample(
            device,
            time,
            message.arrival,
            message.topic,
            plan.layout,
            values,
            time_replaced,
            (),
            message.place,
        )


def _remember(cache: FIFOCache[Hashable, _Item], key: Hashable, item: _Item) -> None:
    with suppress(ValueError):  # heavier than the whole cache, so it is worked out each time
        cache[key] = item
