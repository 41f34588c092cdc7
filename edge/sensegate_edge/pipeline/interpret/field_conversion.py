"""Turns one field's meaning into its reading's description, and a function for its values."""

import re
from collections.abc import Callable
from functools import lru_cache
from math import isfinite
from typing import NamedTuple

from sensegate_edge.core.readings import Field, Value
from sensegate_edge.pipeline.interpret.descriptions import FieldDescription
from sensegate_edge.pipeline.interpret.device_evidence import Term
from sensegate_edge.pipeline.interpret.field_names import channel_of, parse_name, split_levels
from sensegate_edge.pipeline.interpret.meaning_drafts import ObservedField, described_schema
from sensegate_edge.pipeline.interpret.meaning_store import Conversion, Meaning
from sensegate_edge.pipeline.interpret.schema import FieldSchema
from sensegate_edge.pipeline.interpret.unit_guessing import stated_scaling
from sensegate_edge.pipeline.interpret.unit_priors import Candidate, linear
from sensegate_edge.pipeline.interpret.unit_selection import SourceUnit, conversion, dimension_of
from sensegate_edge.pipeline.interpret.value_types import (
    NUMBER,
    TEXT,
    as_bearing,
    as_number,
    as_state,
    error_codes,
    is_numeric,
)
from sensegate_models.attributes.units import parse_unit
from sensegate_models.attributes.vocabulary import OTHER, Attribute, CustomAttribute, Vocabulary
from sensegate_models.attributes.words import words

_MAX_CONVERTED = 1e30  # converting more than this could overflow
_CLOSED = frozenset(("closed", "shut", "geschlossen"))
_is_period = re.compile("day|daily|week|month|year|heute|gestern", re.IGNORECASE).search

Converter = Callable[[Value], Value]


class ConvertedField(NamedTuple):
    """How one field becomes a reading."""

    field: Field
    read: Converter | None = None  # None if the value stays as it is
    conversion: Conversion | None = None  # None for a label


def convert_field(
    observed: ObservedField, measure: SourceUnit, vocabulary: Vocabulary
) -> ConvertedField:
    attribute, description = vocabulary[measure.attribute], observed.description
    channel = _channel(observed, attribute)
    if attribute.kind == "label" and not observed.scaling:
        return ConvertedField(Field(attribute.name, channel, measure.unit, observed.path))
    schema = described_schema(observed, attribute, vocabulary)
    scale, offset = observed.scaling or _scaling(schema, measure)
    unit, convert = conversion(measure.unit, attribute, scale)
    field = Field(attribute.name, channel, unit, observed.path, measure.guessed, measure.doubtful)
    # A scale that the message states may change with each one, and leaves its readings comparable.
    is_own_scale = schema.scale is observed.field.scale and not observed.scaling
    kept = (measure.factor, 0.0) if is_own_scale else (scale, offset)
    kept = overall_conversion(measure.unit, attribute, *kept)
    if (
        description
        and attribute.kind == "state"
        and (description.states or description.is_inverted)
    ):
        kept = (-1.0, 1.0) if description.is_inverted else kept
        return ConvertedField(field, _reading_state(description), kept)
    if attribute.name == "contact" and _is_true_when_closed(observed):
        inverted = FieldDescription("its name", is_inverted=True)
        return ConvertedField(field, _reading_state(inverted), (-1.0, 1.0))
    read: Converter | None = None
    if schema.kind == TEXT:
        read = {"state": as_state, "direction": as_bearing}.get(attribute.kind)
    elif is_numeric(schema.kind) and (scale, offset, unit) != (1, 0, measure.unit):
        read = _converting(convert, offset / scale, error_codes(attribute, scale))
    elif is_numeric(schema.kind) and schema.kind != NUMBER:
        read = as_number
    return ConvertedField(field, read, kept)


@lru_cache(maxsize=256)
def overall_conversion(
    unit: str | None, attribute: Attribute, scale: float, offset: float = 0.0
) -> Conversion:
    """The factor and the offset from a sent value to its reading."""
    convert = conversion(unit, attribute)[1]
    return linear(lambda value: convert(value * scale + offset))


def as_term(
    position: int, observed: ObservedField, meaning: Meaning, vocabulary: Vocabulary
) -> Term | None:
    """A field as evidence for units, or None if it is no standard quantity."""
    measure, belief = meaning.measure, meaning.belief
    attribute = vocabulary[belief.prior.key.attribute if belief else measure.attribute]
    is_quantity = attribute.kind in ("level", "meter") and is_numeric(observed.field.kind)
    if not is_quantity or isinstance(attribute, CustomAttribute):
        return None
    schema = described_schema(observed, attribute, vocabulary)
    if belief:
        scaling = stated_scaling(observed._replace(field=schema))
    else:
        scaling = observed.scaling or _scaling(schema, measure)
    is_period = attribute.kind == "meter" and bool(_is_period(schema.stable_path + schema.name))
    unit = belief or _known_unit(measure.unit, attribute)
    return Term(position, attribute.name, _channel(observed, attribute), unit, *scaling, is_period)


def inferred_channel(schema: FieldSchema, attribute: Attribute) -> str | None:
    """The channel that a field's name and parents give it."""
    if attribute.name in (OTHER, "unit"):
        return schema.stable_path or None
    levels, last = split_levels(schema.name)
    rest = () if last in attribute.names else parse_name(last, dimension_of(attribute)).rest
    return channel_of((*schema.parents, *levels), rest, attribute.name)


def _channel(observed: ObservedField, attribute: Attribute) -> str | None:
    schema, _, rule, _, description = observed
    if rule and rule.channel:
        return rule.channel
    if description and description.channel is not None:
        return description.channel or None
    return inferred_channel(schema, attribute)


def _is_true_when_closed(observed: ObservedField) -> bool:
    """Whether it is a flag such as `windowClosed`. Text says for itself whether it is open."""
    named = set(words(observed.field.name))
    is_flag = observed.field.kind != TEXT and not observed.scaling
    return is_flag and bool(named & _CLOSED) and not named & {"open", "not", "normally"}


def _scaling(schema: FieldSchema, measure: SourceUnit) -> tuple[float, float]:
    if schema.scale and schema.scale.factors:
        factors = schema.scale.factors
        return measure.factor * factors[min(measure.choice, len(factors) - 1)], schema.scale.offset
    return measure.factor, 0.0


@lru_cache(maxsize=256)
def _known_unit(unit: str | None, attribute: Attribute) -> Candidate:
    symbol = parsed.symbol if (parsed := parse_unit(unit or "")) else unit
    return Candidate("", attribute.name, symbol, 1.0, *overall_conversion(unit, attribute, 1.0))


def _reading_state(description: FieldDescription) -> Converter:
    """A converter for a state that has its source's own values, or the opposite polarity."""
    states = {str(value).lower(): state for value, state in description.states}

    def read(value: Value) -> Value:
        state = states.get(str(value).lower(), as_state(value))
        if not isinstance(state, bool) and (number := as_number(value)) in (0, 1):
            state = bool(number)
        return state != description.is_inverted if isinstance(state, bool) else value

    return read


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
