"""Decides the meaning (attribute, unit and scale) of each device's fields, and remembers it.

A field's first informative value settles its meaning, which then survives restarts. So a sensor
that later fails and reports 122 degrees is not taken to be sending Fahrenheit.
"""

import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from hashlib import blake2b
from itertools import count
from typing import NamedTuple

import orjson

from sensegate_edge.core.readings import Value
from sensegate_edge.pipeline.interpret.attribute_selection import AttributeSelector
from sensegate_edge.pipeline.interpret.classification_budget import ClassificationBudget
from sensegate_edge.pipeline.interpret.declared_units import Scale
from sensegate_edge.pipeline.interpret.descriptions import FieldDescription
from sensegate_edge.pipeline.interpret.meaning_cache import MeaningCache
from sensegate_edge.pipeline.interpret.overrides import FieldRule
from sensegate_edge.pipeline.interpret.record_evidence import RecordEvidence
from sensegate_edge.pipeline.interpret.schema import FieldSchema
from sensegate_edge.pipeline.interpret.unit_heuristics import UnitEvidence
from sensegate_edge.pipeline.interpret.unit_selection import (
    SourceUnit,
    UnitMismatchError,
    attribute_for_unit,
    choose_factor,
    declared_unit,
    guessed_unit,
    is_contradicted,
)
from sensegate_edge.pipeline.interpret.value_types import (
    FLAG,
    TEXT,
    as_bearing,
    as_number,
    as_state,
    is_informative,
)
from sensegate_models.attributes.classifier import Prediction
from sensegate_models.attributes.vocabulary import OTHER, Attribute, Vocabulary
from sensegate_models.runtimes import Runtime

_BYTES_PER_MEANING = 600
_MAX_TEXT_LENGTH = 256
_CHECKSUM_BYTES = 4
_MIN_SMALLER_VALUES = 50
_NO_UNIT = SourceUnit(OTHER, None)


class Meaning(NamedTuple):
    """What a field was taken to be, and why. Snapshots store these by position."""

    measure: SourceUnit
    confidence: float
    why: str
    runner_up: str | None
    is_settled: bool  # later values no longer change it
    rule: str | None  # the repr of the operator's rule that it was decided under
    # Where it was first seen, for the operator.
    device: str
    topic: str
    path: str
    name: str


@lru_cache(maxsize=256)
def _unclassified(name: str) -> Meaning:
    """The meaning of a field that has to wait for the next message."""
    why = "the message has too many new fields"
    return Meaning(_NO_UNIT, 0.0, why, None, False, None, "", "", "", name)


class ObservedField(NamedTuple):
    """A field, its value and path in the message in hand, and the operator's rule for it."""

    field: FieldSchema
    value: Value
    rule: FieldRule | None
    path: str
    description: FieldDescription | None


class Resolution(NamedTuple):
    """The meaning that was found for a field."""

    meaning: Meaning
    settles: Callable[[Value], bool] | None  # until it is settled: tests whether a value would
    key: str | None  # in the cache; None if the field has not been classified yet


class MeaningResolver:
    """Looks meanings up, and decides those that are new or not yet settled."""

    def __init__(self, runtime: Runtime, vocabulary: Vocabulary) -> None:
        self._selector = AttributeSelector(runtime, vocabulary)
        self._vocabulary = vocabulary
        self.cache = MeaningCache(_size_in_bytes)
        self._decided: dict[str, Resolution] = {}  # for the present message
        self._budget = ClassificationBudget(self._selector)

    def start_message(self) -> None:
        """Say that the next fields are from another message, which has its own budget."""
        self._decided, self._budget = {}, ClassificationBudget(self._selector)

    def resolve(
        self, device: str, topic: str, observed_fields: Sequence[ObservedField]
    ) -> list[Resolution]:
        """The meaning of each of one record's fields."""
        keys = [self._key(device, observed) for observed in observed_fields]
        resolutions: dict[str, Resolution] = {}
        new: dict[str, ObservedField] = {}
        for key, observed in zip(keys, observed_fields, strict=True):
            earlier = self._decided.get(key)
            if earlier and self.is_current(earlier, observed.value):
                resolutions[key] = earlier
            elif (known := self.cache.get(key)) and self._still_holds(known, observed):
                resolutions[key] = Resolution(known, None, key)
                self.cache.promote([key])
            elif key not in new or not is_informative(new[key].value):
                new[key] = observed
        drafts = {}
        predictions = self._budget.predict(
            [(_labelled(one), one.value) for one in new.values()], topic
        )
        for (key, observed), prediction in zip(new.items(), predictions, strict=True):
            if prediction:
                drafts[key] = self._draft(observed, prediction)
            else:
                resolutions[key] = Resolution(_unclassified(observed.field.name), None, None)
        if drafts:
            resolutions |= self._decide(device, topic, drafts)
        return [resolutions[key] for key in keys]

    def is_current(self, resolution: Resolution, value: Value) -> bool:
        """Whether what was resolved earlier in this message also holds for a later value."""
        _, settles, key = resolution
        return not settles or (self._decided.get(key or "") is resolution and not settles(value))

    def _still_holds(self, known: Meaning, observed: ObservedField) -> bool:
        """Whether a remembered meaning is settled, and agrees with the unit that is declared.

        It may not if the version that stored it read the unit differently.
        """
        attribute = self._vocabulary[known.measure.attribute]
        is_configured = bool(observed.rule and observed.rule.unit) or bool(observed.description)
        return known.is_settled and (
            is_configured
            or not is_contradicted(known.measure, observed.field, attribute, self._vocabulary)
        )

    def _decide(
        self, device: str, topic: str, drafts: dict[str, "_Draft"]
    ) -> dict[str, Resolution]:
        """Finish fields together, since they are evidence for the units of each other."""
        resolutions = {}
        record_evidence = RecordEvidence(
            (*draft.observed[:2], draft.prediction.attribute, draft.measure)
            for draft in drafts.values()
        )
        for key, draft in drafts.items():
            prediction, measure, settles = self._finish(draft, record_evidence)
            why = "; ".join(filter(None, (prediction.why, measure.why)))
            field, _, rule, path, _ = draft.observed
            where = (text[:_MAX_TEXT_LENGTH] for text in (device, topic, path, field.name))
            meaning = Meaning(
                measure,
                prediction.confidence,
                why,
                prediction.runner_up,
                not settles,
                repr(rule) if rule else None,
                *where,
            )
            resolutions[key] = self._decided[key] = Resolution(meaning, settles, key)
            self.cache.put(key, meaning)
        return resolutions

    def snapshot(self) -> bytes:
        """All remembered meanings, as JSON after a checksum."""
        seen = [(key, *meaning.measure, *meaning[1:]) for key, meaning in self.cache.items()]
        text = orjson.dumps(seen)
        return self._checksum(text) + text

    def restore(self, snapshot: bytes) -> None:
        """Ignores a damaged snapshot, or another model's: meanings can be worked out again."""
        size, text = len(SourceUnit._fields), snapshot[_CHECKSUM_BYTES:]
        if snapshot[:_CHECKSUM_BYTES] == self._checksum(text):
            for key, *row in orjson.loads(text):
                if row[0] in self._vocabulary:
                    self.cache.put(key, Meaning(SourceUnit(*row[:size]), *row[size:]))
                    self.cache.promote([key])

    def _checksum(self, text: bytes) -> bytes:
        """One changed digit could scale a field wrongly for good, so the text has a checksum."""
        return zlib.crc32(text, self._selector.fingerprint).to_bytes(_CHECKSUM_BYTES)

    def _key(self, device: str, observed: ObservedField) -> str:
        """The cache key of a field. Snapshots hold it, so what goes into it must not change.

        It includes the operator's rule, so that a change to the config decides the field anew.
        """
        field, _, rule, _, description = observed
        kind = field.kind if field.kind in (TEXT, FLAG) else ""
        defined = self._vocabulary.get(self._selector.defined(field) or "")
        choices = len(field.scale.factors) if field.scale else None
        parts = (device, field.names, field.parents, kind, field.unit, field.hints, choices)
        said = (field.role, field.in_envelope, rule, defined, *filter(None, [description]))
        return blake2b(ascii((parts, said)).encode(), digest_size=12).hexdigest()

    def described_schema(self, observed: ObservedField, attribute: Attribute) -> FieldSchema:
        """The field, with the unit and scale of its description as if the message stated them."""
        field, description = observed.field, observed.description
        if description is None:
            return field
        if description.is_profile:
            with suppress(UnitMismatchError):
                if field.scale or declared_unit(field, attribute, self._vocabulary):
                    return field
        if (description.scale, description.offset) != (None, None):
            field = field._replace(
                scale=Scale((description.scale or 1.0,), description.offset or 0.0)
            )
        return field._replace(unit=description.unit or field.unit)

    def _draft(self, observed: ObservedField, prediction: Prediction) -> "_Draft":
        """Apply the operator's rule and any declared unit, without looking at other fields."""
        field, value, rule, _, description = observed
        is_configured = bool(rule and rule.attribute)
        if rule and rule.attribute:
            prediction = Prediction(rule.attribute, 1.0, "the config says so", None)
        elif description and description.attribute:
            prediction = Prediction(
                description.attribute, 1.0, f"{description.origin} says so", None
            )
        elif (
            _is_nearly_classified(prediction)
            and not field.parents
            and prediction.runner_up == field.name.lower()
        ):
            # Then it is the value that is odd, and the scorer should see it.
            prediction = Prediction(
                field.name.lower(), 1 - prediction.confidence, "it has that very name", None
            )
        attribute = self._vocabulary.get(prediction.attribute, self._vocabulary[OTHER])
        field = self.described_schema(observed, attribute)
        measure: SourceUnit | None = None
        try:
            if rule and rule.unit:
                name = (
                    attribute.name
                    if is_configured
                    else attribute_for_unit(attribute.name, rule.unit)
                )
                measure = SourceUnit(name, rule.unit, why="the config gives the unit")
            elif attribute.kind == "label":
                measure = SourceUnit(attribute.name, None)
            elif field.kind in (TEXT, FLAG):
                is_known = is_configured or (
                    description and (description.attribute or description.states)
                )
                if not is_known and not _is_possible_value(attribute, value):
                    raise UnitMismatchError(f"its value is no {attribute.name}")
                measure = SourceUnit(attribute.name, attribute.unit)
            elif field.scale and not field.scale.factors:
                raise UnitMismatchError("its scale factor is unusable")
            else:
                measure = declared_unit(field, attribute, self._vocabulary)
                if measure and description and description.unit and field is not observed.field:
                    measure = measure._replace(why=f"{description.origin} gives the unit")
        except UnitMismatchError as error:
            if not is_configured:
                prediction, measure = _rejected(prediction, error)
        if is_configured and (measure is None or measure.attribute != attribute.name):
            measure = SourceUnit(attribute.name, attribute.unit, guessed=bool(attribute.unit))
        return _Draft(observed._replace(field=field), prediction, measure)

    def _finish(
        self, draft: "_Draft", record_evidence: RecordEvidence
    ) -> tuple[Prediction, SourceUnit, Callable[[Value], bool] | None]:
        """Guess a missing unit. Also gives the test for a settling value, if one is needed."""
        (field, value, rule, _, _), prediction, measure = draft
        if field.kind in (TEXT, FLAG) and measure:
            wanted = self._vocabulary.get(prediction.runner_up or "")
            # A contact that first says "unknown" is still a contact.
            if wanted and measure.why and field.kind == TEXT and wanted.kind != "level":
                return prediction, measure, partial(_is_possible_value, wanted)
            return prediction, measure, None
        attribute = self._vocabulary[measure.attribute if measure else prediction.attribute]
        is_open = not is_informative(value) and not field.role and not (rule and rule.unit)
        number = as_number(value) or 0
        if rule and rule.scale:
            field, number = field._replace(scale=None), float(number * rule.scale)
        if is_open:
            usual = (
                "degF"
                if attribute.unit == "degC" and record_evidence.is_imperial
                else attribute.unit
            )
            measure = measure or SourceUnit(attribute.name, usual, guessed=bool(usual))
            return prediction, measure, is_informative
        evidence = record_evidence.for_field(field, attribute)
        try:
            measure = measure or guessed_unit(field, attribute, number, evidence)
            if not (rule and rule.attribute and not field.scale):
                measure = choose_factor(field, measure, self._vocabulary[measure.attribute], number)
        except UnitMismatchError as error:
            retry = None if draft.measure else partial(_suggests_a_unit, field, attribute, evidence)
            return *_rejected(prediction, error), retry
        return (
            prediction,
            measure,
            _of_another_size(number) if _is_nearly_classified(prediction) else None,
        )


class _Draft(NamedTuple):
    """A field whose attribute is predicted, and whose unit may still be unknown."""

    observed: ObservedField
    prediction: Prediction
    measure: SourceUnit | None  # None if the message states no unit


def _labelled(observed: ObservedField) -> FieldSchema:
    """The field as the classifier sees it, with the words and the unit of its description."""
    field, description = observed.field, observed.description
    if description is None:
        return field
    names = (description.label, *field.names) if description.label else field.names
    return field._replace(names=names, unit=field.unit or description.unit)


def _rejected(prediction: Prediction, error: UnitMismatchError) -> tuple[Prediction, SourceUnit]:
    """Make a field `other`, because its unit or value does not fit its predicted attribute."""
    why = f"it looks like {prediction.attribute}"
    return Prediction(OTHER, 0.5, why, prediction.attribute), SourceUnit(
        OTHER, None, why=f"but {error}"
    )


def _is_nearly_classified(prediction: Prediction) -> bool:
    return (
        prediction.attribute == OTHER
        and prediction.runner_up is not None
        and prediction.confidence < 0.5
    )


def _of_another_size(first: float) -> Callable[[Value], bool]:
    """A test for a value so unlike the first that the field should be classified again.

    One odd value, as from a sensor that is warming up, must not make a field `other` for good.
    """
    smaller = count(1)

    def is_worth_classifying(value: Value) -> bool:
        size = abs(as_number(value) or 0)
        # Waiting for many keeps a field that swings from being classified in every message.
        return size > 5 * abs(first) or (
            5 * size < abs(first) and next(smaller) > _MIN_SMALLER_VALUES
        )

    return is_worth_classifying


def _is_possible_value(attribute: Attribute, value: Value) -> bool:
    """Whether text or a flag can be this: "light": true is a lamp, not an illuminance."""
    if attribute.kind == "state":
        return isinstance(as_state(value), bool)
    return attribute.kind == "direction" and isinstance(as_bearing(value), float)


def _suggests_a_unit(
    field: FieldSchema, attribute: Attribute, evidence: UnitEvidence, value: Value
) -> bool:
    try:
        guessed_unit(field, attribute, as_number(value) or 0, evidence)
    except UnitMismatchError:
        return False
    return is_informative(value)


def _size_in_bytes(meaning: Meaning) -> int:
    return _BYTES_PER_MEANING + sum(
        map(len, (meaning.why, meaning.device, meaning.topic, meaning.path, meaning.name))
    )
