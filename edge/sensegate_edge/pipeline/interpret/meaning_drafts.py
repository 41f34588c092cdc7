"""Applies what is stated of a field: the operator's rule, its description, and its declared unit.

What is left open after that is guessed, in `unit_guessing`.
"""

from contextlib import suppress
from typing import NamedTuple

from sensegate_edge.core.readings import Value
from sensegate_edge.pipeline.interpret.declared_units import Scale
from sensegate_edge.pipeline.interpret.descriptions import FieldDescription
from sensegate_edge.pipeline.interpret.overrides import FieldRule
from sensegate_edge.pipeline.interpret.schema import FieldSchema
from sensegate_edge.pipeline.interpret.unit_selection import (
    SourceUnit,
    UnitMismatchError,
    attribute_for_unit,
    declared_unit,
)
from sensegate_edge.pipeline.interpret.value_types import FLAG, TEXT, as_bearing, as_state
from sensegate_models.attributes.classifier import Prediction
from sensegate_models.attributes.vocabulary import (
    OTHER,
    STANDARD,
    Attribute,
    CustomAttribute,
    Vocabulary,
)


class ObservedField(NamedTuple):
    """A field, its value and path in the current message, and what is said of it."""

    field: FieldSchema
    value: Value
    rule: FieldRule | None
    path: str
    description: FieldDescription | None

    @property
    def scaling(self) -> tuple[float, float] | None:
        """The operator's scale and offset, which replace all others."""
        rule = self.rule
        if rule is None or (rule.scale, rule.offset) == (None, None):
            return None
        return rule.scale or 1.0, rule.offset or 0.0


class Draft(NamedTuple):
    """A field whose attribute is predicted, and whose unit may still be unknown."""

    observed: ObservedField
    prediction: Prediction
    measure: SourceUnit | None  # None if nothing states the unit


def classifier_input(observed: ObservedField) -> tuple[FieldSchema, Value]:
    """The field with the words and the unit of its description, and its value."""
    field, description = observed.field, observed.description
    if description:
        names = (description.label, *field.names) if description.label else field.names
        field = field._replace(names=names, unit=field.unit or description.unit)
    return field, observed.value


def described_schema(
    observed: ObservedField, attribute: Attribute, vocabulary: Vocabulary
) -> FieldSchema:
    """The field, with the unit and scale of its description as if the message stated them."""
    field, description = observed.field, observed.description
    if description is None:
        return field
    if description.is_profile:
        with suppress(UnitMismatchError):
            if field.scale or declared_unit(field, attribute, vocabulary):
                return field
    if (description.scale, description.offset) != (None, None):
        field = field._replace(scale=Scale((description.scale or 1.0,), description.offset or 0.0))
    return field._replace(unit=description.unit or field.unit)


def make_draft(observed: ObservedField, prediction: Prediction, vocabulary: Vocabulary) -> Draft:
    """Apply what is stated, in the order of its rank, without looking at other fields."""
    _, value, rule, _, description = observed
    is_configured = bool(rule and rule.attribute)
    prediction = _overruled(observed, prediction, vocabulary)
    attribute = vocabulary.get(prediction.attribute, vocabulary[OTHER])
    field = described_schema(observed, attribute, vocabulary)
    measure: SourceUnit | None = None
    try:
        if rule and rule.unit:
            meant = (
                attribute if is_configured else attribute_for_unit(attribute, rule.unit, vocabulary)
            )
            measure = SourceUnit(meant.name, rule.unit, why="the config gives the unit")
        elif attribute.kind == "label":
            measure = SourceUnit(attribute.name, None)
        elif field.kind in (TEXT, FLAG):
            is_described = description and (description.attribute or description.states)
            if not (is_configured or is_described or is_possible_value(attribute, value)):
                raise UnitMismatchError(f"its value is no {attribute.name}")
            measure = SourceUnit(attribute.name, attribute.unit)
        elif field.scale and not field.scale.factors:
            raise UnitMismatchError("its scale factor is unusable")
        else:
            measure = declared_unit(field, attribute, vocabulary)
            if measure and description and description.unit and field is not observed.field:
                measure = measure._replace(why=f"{description.origin} gives the unit")
    except UnitMismatchError as error:
        if not is_configured:
            prediction, measure = rejected(prediction, error)
    if is_configured and (measure is None or measure.attribute != attribute.name):
        measure = SourceUnit(attribute.name, attribute.unit, guessed=bool(attribute.unit))
    return Draft(observed._replace(field=field), prediction, measure)


def rejected(prediction: Prediction, error: UnitMismatchError) -> tuple[Prediction, SourceUnit]:
    """Make a field `other`, because its unit or value does not fit its predicted attribute."""
    other = Prediction(OTHER, 0.5, f"it looks like {prediction.attribute}", prediction.attribute)
    return other, SourceUnit(OTHER, None, why=f"but {error}")


def is_nearly_classified(prediction: Prediction) -> bool:
    return (
        prediction.attribute == OTHER
        and prediction.runner_up is not None
        and prediction.confidence < 0.5
    )


def is_possible_value(attribute: Attribute, value: Value) -> bool:
    """Whether text or a flag can be this: "light": true is a lamp, not an illuminance."""
    if attribute.kind == "state":
        return isinstance(as_state(value), bool)
    return attribute.kind == "direction" and isinstance(as_bearing(value), float)


def _is_redefined(name: str, vocabulary: Vocabulary) -> bool:
    """Whether the config gives a standard attribute's name to an attribute of its own."""
    return name in STANDARD and isinstance(vocabulary[name], CustomAttribute)


def _overruled(
    observed: ObservedField, prediction: Prediction, vocabulary: Vocabulary
) -> Prediction:
    """The classifier's prediction, unless something that ranks higher gives the attribute."""
    field, _, rule, _, description = observed
    if rule and rule.attribute:
        return Prediction(rule.attribute, 1.0, "the config says so", None)
    if (
        description
        and description.attribute
        and not _is_redefined(description.attribute, vocabulary)
    ):
        return Prediction(description.attribute, 1.0, f"{description.origin} says so", None)
    name = field.name.lower()
    if is_nearly_classified(prediction) and not field.parents and prediction.runner_up == name:
        # Then it is the value that is odd, and the scorer should see it.
        return Prediction(name, 1 - prediction.confidence, "it has that very name", None)
    return prediction
