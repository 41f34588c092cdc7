"""Bounds how many new fields are decided for one message, since later messages wait for it.

The classifier is the costly part. Devices of one make often send the same field with the same
value, and it is asked about that only once.
"""

from collections.abc import Sequence

from sensegate_edge.core.readings import Value
from sensegate_edge.pipeline.interpret.attribute_selection import AttributeSelector
from sensegate_edge.pipeline.interpret.limits import MAX_CLASSIFIED, MAX_NEW_FIELDS
from sensegate_edge.pipeline.interpret.schema import FieldSchema
from sensegate_models.attributes.classifier import Prediction

_Input = tuple[FieldSchema, Value, type]  # with the type, since 21 and 21.0 are equal as keys


class ClassificationBudget:
    """Predicts the attributes of one message's new fields, as far as the limits allow."""

    def __init__(self, selector: AttributeSelector) -> None:
        self._selector = selector
        self._predictions: dict[_Input, Prediction] = {}
        self._fields_left = MAX_NEW_FIELDS

    def predict(
        self, fields: Sequence[tuple[FieldSchema, Value]], topic: str
    ) -> list[Prediction | None]:
        """A prediction for each field, or None if the field must wait for the next message."""
        inputs = [(field, value, type(value)) for field, value in fields[: self._fields_left]]
        unseen = [one for one in inputs if one not in self._predictions]
        if unseen := unseen[: MAX_CLASSIFIED - len(self._predictions)]:
            found = self._selector.select([one[:2] for one in unseen], topic)
            self._predictions.update(zip(unseen, found, strict=True))
        predictions = [self._predictions.get(one) for one in inputs]
        self._fields_left -= len(predictions) - predictions.count(None)
        return predictions + [None] * (len(fields) - len(inputs))
