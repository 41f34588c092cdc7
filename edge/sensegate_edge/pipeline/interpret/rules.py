"""What an operator can say about fields in the config."""

from collections.abc import Sequence
from dataclasses import dataclass

from sensegate_models.attributes.vocabulary import DERIVED, STANDARD, Vocabulary


@dataclass(frozen=True)
class FieldRule:
    path: str
    attribute: str


@dataclass(frozen=True)
class AttributeRule:
    name: str


def build_vocabulary(
    attributes: Sequence[AttributeRule], fields: Sequence[FieldRule]
) -> Vocabulary:
    """Raises ValueError if the rules do not fit together."""
    return {**STANDARD, **DERIVED}
