"""Predicts a field's attribute, such as temperature or co2, with a probability and a reason.

"MSSI: Middleware for Unified Semantic and Syntactic Interoperability in IoT" classifies a field by
the letters of its name and five facts about its value. This model uses the words of the name in
several languages, the value, the unit and the neighbouring fields (see features.py). It sums an
embedding for each feature, and passes the sum through one hidden layer.
"""

from collections.abc import Sequence
from typing import NamedTuple

from sensegate_models.attributes.features import letter_features, named_features
from sensegate_models.attributes.field_context import FieldContext
from sensegate_models.attributes.lexicon import terms
from sensegate_models.attributes.model import AttributeModel
from sensegate_models.attributes.vocabulary import OTHER
from sensegate_models.attributes.words import words
from sensegate_models.network import Floats
from sensegate_models.runtimes import Runtime

__all__ = ["Classifier", "FieldContext", "Prediction", "words"]

_MIN_RUNNER_UP_PROBABILITY = 0.02
# If the two likeliest classes are one of these pairs, their summed probability is what counts.
_RELATED_PAIRS = ({"voltage", "battery_voltage"}, {"temperature", "device_temperature"})
_MIN_PAIR_PROBABILITY = 0.85
_NOT_A_READING = {
    "setting": "marks a setting",
    "about": "marks a fact about a reading",
    "foreign": "is not among the attributes",
}


class Prediction(NamedTuple):
    """The classifier's answer for one field."""

    attribute: str  # `other` when unsure
    confidence: float  # the probability that `attribute` is right
    why: str
    runner_up: str | None


class Classifier:
    """The attribute classifier.

    Args:
        runtime: Runs the model.
        model: The weights. By default, the bundled ones.
    """

    def __init__(self, runtime: Runtime, model: AttributeModel | None = None) -> None:
        self._model = model or AttributeModel.load()
        self._predict_proba = self._model.predictor(runtime)
        self._other = self._model.labels.index(OTHER)
        self.fingerprint = self._model.fingerprint()

    def predict_proba(self, fields: Sequence[FieldContext]) -> Floats:
        """A row for each field, with a column for each of the model's labels."""
        return self._predict_proba([self.feature_ids(field) for field in fields])

    def feature_ids(self, field: FieldContext) -> list[int]:
        """The model's input for one field."""
        return self._model.feature_ids(named_features(field), letter_features(field.name))

    def classify(self, fields: Sequence[FieldContext]) -> list[Prediction]:
        """The likeliest attribute of each field, or `other` below the model's threshold."""
        if not fields:
            return []
        probabilities = self.predict_proba(fields)
        likeliest = probabilities.argsort(axis=1)[:, :-3:-1].tolist()
        labels, predictions = self._model.labels, []
        for field, probability, (best, second) in zip(
            fields, probabilities, likeliest, strict=True
        ):
            sure = probability[best] >= self._model.threshold or (
                {labels[best], labels[second]} in _RELATED_PAIRS
                and probability[best] + probability[second] >= _MIN_PAIR_PROBABILITY
            )
            if best != self._other and not sure:
                why = f"only {probability[best]:.0%} sure of {labels[best]}"
                predictions.append(
                    Prediction(OTHER, float(probability[self._other]), why, labels[best])
                )
                continue
            why = _why_other(field) if best == self._other else _why_named(field)
            runner_up = (
                labels[second] if probability[second] >= _MIN_RUNNER_UP_PROBABILITY else None
            )
            predictions.append(Prediction(labels[best], float(probability[best]), why, runner_up))
        return predictions


def _why_named(field: FieldContext) -> str:
    """The clearest evidence for an attribute, in words. The model uses more than this."""
    reasons = []
    for role, name in (("name", field.name), *(("parent", name) for name in field.parents[-1:])):
        if quantities := [word for word, concept in terms(name) if concept.startswith("topic.")]:
            reasons.append(f"its {role} says {' '.join(quantities)!r}")
    if field.unit:
        reasons.append(f"its unit is {field.unit[:20]!r}")
    return ", ".join(reasons) or "its name, value and surroundings together"


def _why_other(field: FieldContext) -> str:
    for name in (field.name, *field.parents[-1:]):
        for word, concept in terms(name):
            if reason := _NOT_A_READING.get(concept.partition(".")[0]):
                return f"{word!r} {reason}"
    return "no attribute fits its name and value"
