"""Turns messages into samples. This is the per-message path of the Interpret stage.

The first message of a structure has its schema inferred, and the first from each device has a
conversion plan made. Both are cached, so a later message costs a parse and a few lookups.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import tzinfo
from functools import partial
from operator import itemgetter
from typing import TypeVar

from cachetools import FIFOCache

from sensegate_edge.core.readings import BadMessageError, Layout, Message, Sample, Value
from sensegate_edge.formats.decoders import decode
from sensegate_edge.formats.document import Document
from sensegate_edge.pipeline.interpret.conversion_plans import (
    ConversionPlan,
    ConversionPlanner,
    PlanKey,
    layout_bytes,
    make_layout,
)
from sensegate_edge.pipeline.interpret.descriptions import Describer
from sensegate_edge.pipeline.interpret.device_and_time import (
    MAX_ID_LENGTH,
    FoundTime,
    find_time,
    is_believable,
)
from sensegate_edge.pipeline.interpret.device_evidence import DeviceEvidence
from sensegate_edge.pipeline.interpret.forecasts import with_forecasts_marked
from sensegate_edge.pipeline.interpret.limits import MAX_FIELDS, MAX_TOPIC_LENGTH, over_limit
from sensegate_edge.pipeline.interpret.meaning_store import Meaning
from sensegate_edge.pipeline.interpret.meanings import MeaningResolver
from sensegate_edge.pipeline.interpret.overrides import FieldRule, find_rule
from sensegate_edge.pipeline.interpret.schema import RecordSchema
from sensegate_edge.pipeline.interpret.schema_inference import infer_schema
from sensegate_edge.pipeline.interpret.shared_topics import SharedTopics
from sensegate_edge.pipeline.interpret.sibling_evidence import LikeDevices
from sensegate_edge.pipeline.interpret.sources.profile_files import Profile
from sensegate_edge.pipeline.interpret.sources.registry import Sources
from sensegate_edge.pipeline.interpret.topic_conventions import TopicConventions
from sensegate_edge.pipeline.interpret.tree import ValueReader, build_tree
from sensegate_edge.pipeline.interpret.value_types import as_number, kinds_of
from sensegate_models.attributes.vocabulary import OTHER, Vocabulary
from sensegate_models.runtimes import Runtime

_MIB = 1024 * 1024
_MAX_PLAN_BYTES = 56 * _MIB  # in both caches of plans together

_Key = TypeVar("_Key", bound=Hashable)
_Item = TypeVar("_Item")


@dataclass(frozen=True, slots=True, eq=False)
class _Structure:
    """What is cached for messages with the same keys and the same types of value.

    Their schemas differ only if they differ in the values at `indexes`, or in a topic that is
    needed.
    """

    indexes: frozenset[int]  # of the values that decide the schema, such as a unit's
    key_values: Callable[[list[Value]], Hashable] | None
    needs_topic: bool
    records: tuple[RecordSchema, ...] | None  # if no value and no topic decides them
    size_bytes: int


class Interpreter:
    """Finds the device, time, attribute and unit of every field in a message.

    Args:
        runtime: Runs the attribute classifier.
        zone: The time zone of timestamps that name none.
        vocabulary: The attributes that a field can have.
        rules: The operator's overrides. The first that matches a field wins.
        describer: Says what fields are, in place of the profiles and the sources' descriptions.
        profiles: In order of precedence. The default is the built-in ones.
    """

    def __init__(
        self,
        runtime: Runtime,
        zone: tzinfo,
        vocabulary: Vocabulary,
        rules: Sequence[FieldRule] = (),
        describer: Describer | None = None,
        profiles: Sequence[Profile] | None = None,
    ) -> None:
        self._zone = zone
        self.rules = rules
        self.sources = Sources(profiles, rules, self.replan)
        describer = describer or self.sources
        self._meanings = MeaningResolver(runtime, vocabulary)
        self._evidence = DeviceEvidence(LikeDevices())
        self.unsaved = False  # something must be saved with this commit; the caller resets it
        self._planner = ConversionPlanner(self._meanings, vocabulary, rules, describer)
        # First in, first out, because keeping an order of use would slow every message.
        self._structures: FIFOCache[Hashable, _Structure] = FIFOCache(
            8 * _MIB, lambda one: one.size_bytes
        )
        self._schemas: FIFOCache[Hashable, tuple[tuple[RecordSchema, ...], int]] = FIFOCache(
            16 * _MIB, itemgetter(1)
        )
        self._plans: FIFOCache[PlanKey, ConversionPlan] = FIFOCache(
            48 * _MIB, lambda one: one.size_bytes
        )
        # Plans that one message has used, with its number. A second message moves them to `_plans`.
        self._new_plans: FIFOCache[PlanKey, tuple[ConversionPlan, int]] = FIFOCache(
            _MAX_PLAN_BYTES, lambda one: one[0].size_bytes
        )
        self._conventions = TopicConventions()
        self._shared_topics = SharedTopics(partial(setattr, self, "unsaved", True))
        self._message_number = 0
        self._uncached_message = 0  # the last one whose schema was too large to cache
        self._joined: FIFOCache[Hashable, Layout] = FIFOCache(4 * _MIB, layout_bytes)

    def interpret(self, message: Message) -> list[Sample]:
        """One sample for each device and instant. Raises BadMessageError if it is unreadable."""
        records, values, originals, device = self._read(message)
        if len(records) == 1:
            sample, _ = self._sample(message, records[0], values, device)
            samples = [sample] if sample.values else []
        else:
            samples = self._join(message, records, values, device)
        if originals is not None:
            for sample in samples:
                self._restore_texts(sample, originals)
        return samples

    def explain(self, message: Message) -> Iterator[tuple[Sample, tuple[Meaning, ...]]]:
        """Samples, with the meaning of each of their fields."""
        records, values, originals, device = self._read(message)
        for record in records:
            sample, plan = self._sample(message, record, values, device)
            if originals is not None:
                self._restore_texts(sample, originals)
            yield sample, plan.meanings

    def seen(self) -> list[Meaning]:
        """The fields that are remembered."""
        return [meaning for _, meaning in self._meanings.cache.items()]

    def replan(self, is_changed: Callable[[str], bool]) -> None:
        """Ask the describer again about the topics whose description has changed."""
        self._planner.start_message(0)
        for plans in (self._plans, self._new_plans):
            for key in [key for key in plans if is_changed(key[1])]:
                del plans[key]

    def forget(self, is_forgotten: Callable[[str], bool]) -> None:
        """Drops all that is remembered of some devices."""
        self._meanings.store.forget(is_forgotten)
        self._evidence.forget(is_forgotten, LikeDevices(self._meanings.store.beliefs()))
        self._conventions.forget(is_forgotten)
        self._shared_topics.forget(is_forgotten)
        self._planner.start_message(0)
        self._plans.clear()
        self._new_plans.clear()

    def snapshot(self) -> bytes:
        """The conventions and meanings so far. Plans follow from them, so they need no saving."""
        parts = self._shared_topics, self._conventions, self._meanings.store
        return b"".join(part.snapshot() for part in parts)

    def restore(self, snapshot: bytes) -> None:
        """Take the conventions and the meanings from a `snapshot`."""
        self._meanings.store.restore(
            self._conventions.restore(self._shared_topics.restore(snapshot))
        )
        if any(rule.drop for rule in self.rules):
            self._meanings.cache.remove_if(self._is_dropped)
        self._evidence = DeviceEvidence(LikeDevices(self._meanings.store.beliefs()))
        self._plans.clear()
        self._new_plans.clear()

    def _is_dropped(self, meaning: Meaning) -> bool:
        rule = find_rule(self.rules, meaning.path, meaning.name, meaning.topic, meaning.device)
        return bool(rule and rule.drop)

    def _read(
        self, message: Message
    ) -> tuple[tuple[RecordSchema, ...], list[Value], dict[int, Value] | None, str | None]:
        """A message's records, its values, the texts that were respelled, and any known device.

        The texts are by their new ids. A command, a log or a description has no records.
        """
        sources = self.sources
        route = sources.route(message)
        if route is None:
            return (), [], None, None
        document = decode(message.payload)
        values, originals = document[2], None
        if self._conventions.needs_respelling(message):
            originals = self._conventions.respell(values, message.topic)
        records = self._records(document, message.topic)
        if len(records) > 2:
            records = with_forecasts_marked(records, values, message, self._zone)
        sources.records, device = records, message.device or route.device
        if route.needs_payload and not message.device:
            device = sources.device(route, message.topic, values)
        return records, values, originals, device

    def _restore_texts(self, sample: Sample, originals: dict[int, Value]) -> None:
        """A value that was not converted is kept as it was sent."""
        sample.values = [originals.get(id(value), value) for value in sample.values]
        self._conventions.note_device(sample.topic, sample.device)

    def _records(self, document: Document, topic: str) -> tuple[RecordSchema, ...]:
        """The document's schema, from the cache if it is there."""
        _, structure, values = document
        self._message_number += 1
        if len(values) > MAX_FIELDS:
            raise over_limit(MAX_FIELDS, "fields")
        kinds = kinds_of(values)
        cached = None
        try:
            cached = self._structures[structure, kinds]
            return cached.records or self._schemas[_schema_key(cached, values, topic)][0]
        except KeyError:
            pass
        return self._infer_schema(document, kinds, topic, cached)

    def _infer_schema(
        self, document: Document, kinds: tuple[str, ...], topic: str, cached: _Structure | None
    ) -> tuple[RecordSchema, ...]:
        """Infer a schema, and cache it under the values that decided it."""
        list_leaves, structure, values = document
        reader = ValueReader(values, topic)
        root = build_tree(list_leaves(structure), kinds)
        configured = partial(self._configured_attribute, reader) if self.rules else None
        records = infer_schema(root, reader, configured)
        size_bytes = sum(record.size_bytes for record in records)
        if not (
            cached and reader.indexes <= cached.indexes and reader.read_topic <= cached.needs_topic
        ):
            indexes = frozenset(reader.indexes).union(cached.indexes if cached else ())
            needs_topic = reader.read_topic or bool(cached and cached.needs_topic)
            key_values = itemgetter(*indexes) if indexes else None
            records_if_constant = None if indexes or needs_topic else records
            cached = _Structure(indexes, key_values, needs_topic, records_if_constant, size_bytes)
            _store(self._structures, (structure, kinds), cached)
        if not cached.records:
            size_bytes += len(topic) + sum(len(str(values[index])) for index in cached.indexes)
            _store(self._schemas, _schema_key(cached, values, topic), (records, size_bytes))
        if (structure, kinds) not in self._structures:
            self._uncached_message = self._message_number
        return records

    def _configured_attribute(self, reader: ValueReader, path: str, key: str) -> str | None:
        """The attribute that a rule gives a field. Rules for one device cannot apply yet."""
        rules = [rule for rule in self.rules if rule.device is None or rule.drop]
        topic = reader.topic() if any(rule.topic for rule in rules) else ""
        rule = find_rule([r for r in rules if r.path or r.name], path, key, topic, "")
        if rule and rule.drop:
            return None if rule.device else OTHER
        return rule.attribute if rule else None

    def _sample(
        self, message: Message, record: RecordSchema, values: list[Value], known: str | None
    ) -> tuple[Sample, ConversionPlan]:
        """Find one record's device and time, and convert its values."""
        topic, time = message.topic, message.arrival
        used: tuple[int, ...] = ()  # the values that give the device and the time
        replaced, found = False, None
        if record.times:
            if found := find_time(record.times, values, message, self._zone):
                time, used = found.time, found.indexes
            else:
                replaced = record.claims_time
        if message.time is not None and not found:
            if is_believable(message.time, message):
                found, time = FoundTime(message.time, (), True, None), message.time
            else:
                replaced = True
        at, device, is_local, may_count_messages = record.device
        if known:
            device = known
        elif at is not None and 0 < len(stated := str(values[at]).strip()) <= MAX_ID_LENGTH:
            device, used = f"{topic}/{stated}" if is_local and topic else stated, (at, *used)
            if (
                may_count_messages
                and topic
                and self._conventions.is_no_device(topic, stated, device, time, values)
            ):
                device = topic
        elif not device:
            device = topic or "unknown"
        if (labels := record.labels[bool(known)]) and (not known or message.device):
            device = self._shared_topics.name(device, labels, values)
        key: PlanKey = (device, topic, record, used, ())
        try:
            plan = self._plans[key]
        except KeyError:
            plan = self._recent_plan(key, values)
        if plan.position and _are_zero(values, plan.position):
            key = (device, topic, record, used, plan.position)
            plan = self._plans.get(key) or self._recent_plan(key, values)
        restarted: Sequence[int] = ()
        if plan.is_open or device in self._evidence.watched:
            plan, restarted = self._review(key, plan, values, time)
        bad = record.quality_flags and self._conventions.bad_values(record, values, topic, device)
        values = plan.get_values(values)
        for position, read in plan.converters:
            values[position] = read(values[position])
        sample = Sample(
            device, time, message.arrival, topic, plan.layout, values, replaced, (), message.place
        )
        if bad:
            sample.bad_quality = tuple(at for at, index in enumerate(plan.indexes) if index in bad)
        if restarted:
            sample.restarted = restarted
        if found:
            sample.has_own_time, sample.assumed_offset = found.is_absolute, found.assumed_offset
        return sample, plan

    def _review(
        self, key: PlanKey, plan: ConversionPlan, values: list[Value], time: float
    ) -> tuple[ConversionPlan, list[int]]:
        """Take a record's values as evidence, while some of its device's meanings are open.

        Returns the plan that then holds, and the positions of the fields whose conversion is new.
        """
        device, store = key[0], self._meanings.store
        if plan.is_outdated_by(values):
            plan = self._make_plan(key, values)
        if plan.choices or (plan.terms and device in self._evidence.watched):
            self._evidence.observe(device, plan.terms, plan.get_values(values), time)
            if plan.has_new_choice:
                plan = self._make_plan(key, values)
        restarted = []
        for position, place, now, earlier in plan.conversions:
            if store.has_changed(place, device, now, earlier):
                restarted.append(position)
                self.unsaved = True
        plan.note_used()
        return plan, restarted

    def _recent_plan(self, key: PlanKey, values: list[Value]) -> ConversionPlan:
        """A plan that is on probation, or else a new one."""
        plan, number = self._new_plans.get(key, (None, 0))
        if plan is None:
            return self._make_plan(key, values)
        if number != self._message_number:
            del self._new_plans[key]
            _store(self._plans, key, plan)
            self._meanings.cache.promote(plan.keys)
        return plan

    def _make_plan(self, key: PlanKey, values: list[Value]) -> ConversionPlan:
        if len(key[1]) > MAX_TOPIC_LENGTH:
            raise BadMessageError(f"its topic is over the limit of {MAX_TOPIC_LENGTH:,} characters")
        self._planner.start_message(self._message_number)
        plan = self._planner.plan(key, values)
        if self._message_number == self._uncached_message:
            return plan  # no later message will have its record, so none could use it
        self._plans.pop(key, None)
        self._new_plans.pop(key, None)
        if plan.is_complete:
            _store(self._new_plans, key, (plan, self._message_number))
            while self._new_plans.currsize + self._plans.currsize > _MAX_PLAN_BYTES:
                self._new_plans.popitem()
        return plan

    def _join(
        self,
        message: Message,
        records: tuple[RecordSchema, ...],
        values: list[Value],
        device: str | None,
    ) -> list[Sample]:
        """Records that turn out to share a device and an instant make one sample."""
        instants: dict[tuple[str, float], list[Sample]] = {}
        for record in records:
            sample, _ = self._sample(message, record, values, device)
            if sample.values:
                instants.setdefault((sample.device, sample.time), []).append(sample)
        self._planner.start_message(0)  # frees what it held for this one
        for first, *others in instants.values():
            if others:
                layouts = (first.layout, *(other.layout for other in others))
                layout = self._joined.get(layouts)
                if layout is None:
                    layout = make_layout([field for one in layouts for field in one.fields])
                    _store(self._joined, layouts, layout)
                first.layout, bad = layout, [*first.bad_quality]
                for other in others:
                    if other.bad_quality:
                        bad += [len(first.values) + place for place in other.bad_quality]
                    if other.restarted:
                        moved = (len(first.values) + place for place in other.restarted)
                        first.restarted = [*first.restarted, *moved]
                    first.values += other.values
                first.bad_quality = tuple(bad)
                first.time_replaced |= any(other.time_replaced for other in others)
        return [group[0] for group in instants.values()]


def _are_zero(values: list[Value], indexes: tuple[int, ...]) -> bool:
    return all(as_number(values[at]) == 0 for at in indexes)


def _schema_key(cached: _Structure, values: list[Value], topic: str) -> Hashable:
    return cached, cached.key_values and cached.key_values(values), cached.needs_topic and topic


def _store(cache: FIFOCache[_Key, _Item], key: _Key, item: _Item) -> None:
    with suppress(ValueError):  # larger than the whole cache, so it is worked out each time
        cache[key] = item
