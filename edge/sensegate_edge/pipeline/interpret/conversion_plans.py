"""Compiles the meanings of a record's fields into a plan that converts later messages quickly.

A plan is for one device and one record schema. It holds the layout of the sample, and a function
for each value that needs scaling, a change of unit, or parsing. The like records of one message,
such as the rows of a batch, are compiled once, and their plans differ only in indexes and paths.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import compress
from math import isclose, isfinite
from operator import itemgetter
from typing import NamedTuple

from sensegate_edge.core.readings import Field, Layout, Value, layout_of
from sensegate_edge.pipeline.interpret.descriptions import (
    DescribedRecord,
    Describer,
    FieldDescription,
)
from sensegate_edge.pipeline.interpret.field_names import channel_of, parse_name, split_levels
from sensegate_edge.pipeline.interpret.meanings import (
    Meaning,
    MeaningResolver,
    ObservedField,
    Resolution,
)
from sensegate_edge.pipeline.interpret.overrides import FieldRule, find_rule
from sensegate_edge.pipeline.interpret.schema import FieldSchema, RecordSchema
from sensegate_edge.pipeline.interpret.unit_selection import conversion, dimension_of
from sensegate_edge.pipeline.interpret.value_types import (
    NUMBER,
    TEXT,
    as_bearing,
    as_number,
    as_state,
    error_codes,
    is_numeric,
)
from sensegate_models.attributes.vocabulary import OTHER, Attribute, Vocabulary

# `layout_of` bounds how many layouts it keeps but not their size, so large ones stay out of it.
_MAX_SHARED_LAYOUT_BYTES = 12_000
_BYTES_PER_FIELD = 200
_MAX_CONVERTED = 1e30  # converting more than this could overflow

PlanKey = tuple[str, str, RecordSchema, tuple[int, ...], tuple[int, ...]]
"""A device, a topic, a record, the indexes of the values that gave the device and the time, and
the indexes of a latitude and a longitude that are both 0."""

Converter = Callable[[Value], Value]
ValueGetter = Callable[[list[Value]], list[Value]]
# Whether its unit needs converting, its position, its unit, and its converted value.
_Quantity = tuple[bool, int, str, float]


@dataclass(slots=True)
class ConversionPlan:
    """All that is needed to turn a message's values into a sample's."""

    layout: Layout
    get_values: ValueGetter  # gives the fields' values, from the message's
    converters: tuple[tuple[int, Converter], ...]  # for the fields whose values change, by position
    # Tests a message's values, at its time. It is None once no value can change the plan.
    is_outdated: Callable[[list[Value], float], bool] | None
    position: tuple[int, ...]  # the indexes of a latitude and a longitude
    meanings: tuple[Meaning, ...]
    keys: tuple[str, ...]  # of the meanings, in their cache
    is_complete: bool  # False if some fields have not been classified yet
    size_bytes: int


class _CompiledFields(NamedTuple):
    """The part of a plan that does not depend on where in the message its record is."""

    fields: list[Field]
    stable_paths: list[str]
    converters: tuple[tuple[int, Converter], ...]
    unsettled: list[tuple[int, Resolution]]  # by position among the fields
    coordinates: tuple[int, ...]  # the positions of a latitude and a longitude
    meanings: tuple[Meaning, ...]
    keys: tuple[str, ...]
    is_reusable: bool  # False if the record's own values were compared with each other


class ConversionPlanner:
    """Makes plans, from the fields' meanings and the operator's rules."""

    def __init__(
        self,
        meanings: MeaningResolver,
        vocabulary: Vocabulary,
        rules: Sequence[FieldRule],
        describer: Describer | None,
    ) -> None:
        self._meanings, self._vocabulary, self._rules = meanings, vocabulary, rules
        self._describer = describer
        self._message_number = 0
        self._compiled: dict[Hashable, _CompiledFields] = {}  # for the present message

    def start_message(self, number: int) -> None:
        """Say which message the next records are from."""
        if number != self._message_number:
            self._message_number, self._compiled = number, {}
            self._meanings.start_message()

    def plan(self, key: PlanKey, values: list[Value]) -> ConversionPlan:
        """Decide the meaning of each field, from the values of the message in hand."""
        device, topic, record, used, no_fix = key
        schemas, indexes, paths = record.fields, record.indexes, record.paths
        if not all(is_kept := [at not in used for at in indexes]):
            schemas = tuple(compress(schemas, is_kept))
            indexes, paths = tuple(compress(indexes, is_kept)), tuple(compress(paths, is_kept))
        rules: tuple[FieldRule | None, ...] = (None,) * len(schemas)
        if self._rules:
            rules = tuple(
                find_rule(self._rules, path, schema.name, topic, device)
                for schema, path in zip(schemas, paths, strict=True)
            )
        sent = [values[at] for at in indexes]
        shown = DescribedRecord(topic, device, paths, [schema.name for schema in schemas], sent)
        described = self._describer.describe(shown) if self._describer else None
        descriptions = tuple(described or (None,) * len(schemas))
        selectors = [(indexes[at], sent[at]) for at in shown.positions_read]
        if described and not all(is_kept := list(map(_is_stored, descriptions, rules))):
            schemas, rules = tuple(compress(schemas, is_kept)), tuple(compress(rules, is_kept))
            indexes, paths = tuple(compress(indexes, is_kept)), tuple(compress(paths, is_kept))
            descriptions, sent = tuple(compress(descriptions, is_kept)), [*compress(sent, is_kept)]
        likeness = (
            device,
            schemas,
            rules,
            descriptions,
            no_fix and tuple(map(indexes.index, no_fix)),
        )
        compiled = self._compiled.get(likeness)
        if compiled is None or (compiled.unsettled and self._is_stale(compiled, indexes, values)):
            observed = map(ObservedField, schemas, sent, rules, paths, descriptions)
            compiled = self._compile(device, topic, list(observed), likeness[-1])
            if compiled.is_reusable:
                self._compiled[likeness] = compiled
        fields = [
            Field(attribute, channel, unit, path, is_guessed, is_doubtful)
            for (attribute, channel, unit, _, is_guessed, is_doubtful), path in zip(
                compiled.fields, paths, strict=True
            )
        ]
        tests = [(indexes[at], one.settles) for at, one in compiled.unsettled if one.settles]

        def is_outdated(values: list[Value], time: float) -> bool:
            return any(values[at] != value for at, value in selectors) or any(
                values[at] and settles(values[at]) for at, settles in tests
            )

        return ConversionPlan(
            make_layout(fields, compiled.stable_paths),
            _getter(indexes),
            compiled.converters,
            is_outdated if tests or selectors else None,
            compiled.coordinates and tuple(indexes[at] for at in compiled.coordinates),
            compiled.meanings,
            compiled.keys,
            len(compiled.keys) == len(fields),
            2 * record.size_bytes + len(device) + len(topic),
        )

    def _is_stale(
        self, compiled: _CompiledFields, indexes: tuple[int, ...], values: list[Value]
    ) -> bool:
        return not all(
            self._meanings.is_current(resolution, values[indexes[position]])
            for position, resolution in compiled.unsettled
        )

    def _compile(
        self, device: str, topic: str, observed_fields: list[ObservedField], no_fix: tuple[int, ...]
    ) -> _CompiledFields:
        """`no_fix` has the positions of a latitude and a longitude that are both 0."""
        resolutions = self._meanings.resolve(device, topic, observed_fields)
        meanings, fields, converters, unsettled, keys = [], [], [], [], []
        rivals = self._in_several_units(observed_fields, resolutions)
        duplicates = _duplicates(rivals)
        for position, resolution in enumerate(resolutions):
            observed, (meaning, settles, key) = observed_fields[position], resolution
            if position in duplicates:
                meaning = _as_other(meaning, "another field gives it in another unit")
            elif position in no_fix and not observed.rule:
                meaning = _as_other(meaning, "a position of 0, 0 means that there is no fix")
            field, read = self._field(observed, meaning)
            meanings.append(meaning)
            fields.append(field)
            if read:
                converters.append((position, read))
            if settles:
                unsettled.append((position, resolution))
            if key:
                keys.append(key)
        places = {field.attribute: position for position, field in enumerate(fields)}
        has_position = "latitude" in places and "longitude" in places
        return _CompiledFields(
            fields,
            [observed.field.stable_path for observed in observed_fields],
            tuple(converters),
            unsettled,
            (places["latitude"], places["longitude"]) if has_position else (),
            tuple(meanings),
            tuple(keys),
            not rivals,
        )

    def _field(self, observed: ObservedField, meaning: Meaning) -> tuple[Field, Converter | None]:
        """A reading's description, and the function that converts its value, if it needs one."""
        (schema, _, rule, path, described), measure = observed, meaning.measure
        attribute = self._vocabulary[measure.attribute]
        if rule and rule.channel:
            channel: str | None = rule.channel
        elif described and described.channel is not None:
            channel = described.channel or None
        else:
            channel = self._channel(schema, attribute)
        schema = self._meanings.described_schema(observed, attribute)
        scale, offset = measure.factor, 0.0
        if schema.scale and schema.scale.factors:
            scale, offset = scale * schema.scale.factors[measure.choice], schema.scale.offset
        is_scaled = rule is not None and (rule.scale, rule.offset) != (None, None)
        if rule and is_scaled:
            scale, offset = rule.scale or 1.0, rule.offset or 0.0
        elif attribute.kind == "label":
            return Field(attribute.name, channel, measure.unit, path), None
        unit, convert = conversion(measure.unit, attribute, scale)
        field = Field(attribute.name, channel, unit, path, measure.guessed)
        is_described = described and (described.states or described.is_inverted)
        if described and is_described and attribute.kind == "state":
            return field, _reading_state(described)
        if schema.kind == TEXT:
            return field, {"state": as_state, "direction": as_bearing}.get(attribute.kind)
        if not is_numeric(schema.kind):
            return field, None
        if (scale, offset, unit) == (1, 0, measure.unit):
            return field, None if schema.kind == NUMBER else as_number
        return field, _converting(convert, offset / scale, error_codes(attribute, scale))

    def _channel(self, schema: FieldSchema, attribute: Attribute) -> str | None:
        if attribute.name in (OTHER, "unit"):
            return schema.stable_path or None
        levels, last = split_levels(schema.name)
        rest = () if last in attribute.names else parse_name(last, dimension_of(attribute)).rest
        return channel_of((*schema.parents, *levels), rest, attribute.name)

    def _in_several_units(
        self, observed_fields: Sequence[ObservedField], resolutions: Sequence[Resolution]
    ) -> list[list[_Quantity]]:
        """The groups of fields that have one attribute and channel, but differ in unit."""
        groups: dict[object, list[_Quantity]] = {}
        for position, (schema, value, rule, path, described) in enumerate(observed_fields):
            name, unit, factor, _, guessed, _ = resolutions[position].meaning.measure
            is_stated = rule or described or schema.unit
            if not unit or is_stated or guessed or (number := as_number(value)) is None:
                continue
            attribute = self._vocabulary[name]
            key = (name, self._channel(schema, attribute), path.rpartition("/")[0])
            number = conversion(unit, attribute, factor)[1](number)
            groups.setdefault(key, []).append((unit != attribute.unit, position, unit, number))
        return [group for group in groups.values() if len({unit for _, _, unit, _ in group}) > 1]


def _is_stored(description: FieldDescription | None, rule: FieldRule | None) -> bool:
    return description is None or description.is_stored or bool(rule and rule.attribute)


def _reading_state(description: FieldDescription) -> Converter:
    """A converter for a state that has its source's own values, or the opposite polarity."""
    states = {str(value).lower(): state for value, state in description.states}

    def read(value: Value) -> Value:
        state = states.get(str(value).lower(), as_state(value))
        if not isinstance(state, bool) and (number := as_number(value)) in (0, 1):
            state = bool(number)
        return state != description.is_inverted if isinstance(state, bool) else value

    return read


def _duplicates(groups: list[list[_Quantity]]) -> set[int]:
    """The positions of fields that repeat another in a second unit, as tempf does tempc."""
    duplicates = set()
    for group in groups:
        *_, kept_unit, kept = min(group)
        for _, position, unit, number in group:
            if unit != kept_unit and isclose(number, kept, rel_tol=0.03, abs_tol=0.3):
                duplicates.add(position)
    return duplicates


@lru_cache(maxsize=64)  # so that devices of one make share it
def _getter(indexes: tuple[int, ...]) -> ValueGetter:
    first = indexes[0] if indexes else 0
    if indexes == tuple(range(first, first + len(indexes))):
        return itemgetter(slice(first, first + len(indexes)))
    scattered = itemgetter(*indexes)
    return lambda values: [*scattered(values)]


def make_layout(fields: list[Field], stable_paths: Sequence[str] = ()) -> Layout:
    """Fields that would share a stream take their place in the message as their channel."""
    if len({field[:2] for field in fields}) < len(fields):
        fields = _with_distinct_channels(fields, stable_paths)
    layout = Layout(tuple(fields))
    return layout_of(layout.fields) if layout_bytes(layout) <= _MAX_SHARED_LAYOUT_BYTES else layout


def _with_distinct_channels(fields: list[Field], stable_paths: Sequence[str]) -> list[Field]:
    paths = [field.path or "" for field in fields]
    for channels in (stable_paths or paths, paths, [f"{path}#{n}" for n, path in enumerate(paths)]):
        streams = Counter((field.attribute, field.channel) for field in fields)
        if len(streams) == len(fields):
            break
        fields = [
            field._replace(channel=channel) if streams[field[:2]] > 1 else field
            for field, channel in zip(fields, channels, strict=True)
        ]
    return fields


def layout_bytes(layout: Layout) -> int:
    """An estimate of the memory that a layout holds."""
    size = 0
    for field in layout.fields:
        size += _BYTES_PER_FIELD + len(field.path or "") + len(field.channel or "")
    return size


def _as_other(meaning: Meaning, why: str) -> Meaning:
    measure = meaning.measure._replace(attribute=OTHER, unit=None, guessed=False)
    return meaning._replace(measure=measure, why=why, runner_up=meaning.measure.attribute)


def _converting(
    convert: Callable[[float], float], shift: float, codes: frozenset[float]
) -> Converter:
    """A converter that adds `shift` first, and passes sentinel values through."""

    def read(value: Value) -> Value:
        number = as_number(value)
        # An error code stays as it is, so that it is scored as one.
        if number is None or number in codes or abs(number) > _MAX_CONVERTED:
            return number
        converted = convert(round(number + shift, 9) if shift else number)
        return converted if isfinite(converted) else None

    return read
