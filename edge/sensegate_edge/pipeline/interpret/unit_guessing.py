"""Starts a belief for a field whose unit nothing states, and reads its unit from that belief."""

import re
from collections.abc import Collection, Hashable
from functools import lru_cache
from sys import intern

from sensegate_edge.pipeline.interpret.beliefs import Belief
from sensegate_edge.pipeline.interpret.field_names import parse_name
from sensegate_edge.pipeline.interpret.meaning_drafts import Draft, ObservedField
from sensegate_edge.pipeline.interpret.meaning_store import digest
from sensegate_edge.pipeline.interpret.sibling_evidence import note_imperial_system
from sensegate_edge.pipeline.interpret.unit_priors import find_prior
from sensegate_edge.pipeline.interpret.unit_selection import SourceUnit
from sensegate_edge.pipeline.interpret.value_types import as_number, is_informative
from sensegate_models.attributes.vocabulary import OTHER, Attribute, CustomAttribute
from sensegate_models.attributes.words import words

_MIN_CONFIDENCE_IF_UNNAMED = 0.9  # for an abbreviation to count as the attribute's name
_IMPERIAL_SYSTEMS = frozenset(("imperial", "us", "english"))


def new_belief(
    draft: Draft, attribute: Attribute, topic: str, beside: Collection[str]
) -> Belief | None:
    """A belief that expects the field's present value, or None if there is nothing to choose.

    Args:
        beside: The attributes of the record's fields.
    """
    if isinstance(attribute, CustomAttribute):
        return None
    observed = draft.observed
    field, description = observed.field, observed.description
    label = description.label or "" if description else ""
    own, above, topic = _spaced(label, *field.names), _spaced(*field.parents), _spaced(topic)
    scale, offset = stated_scaling(observed)
    is_scaled = bool(observed.scaling or field.scale or scale != 1)
    prior = find_prior(attribute.name, (own, above), topic, frozenset(beside), is_scaled)
    if prior is None:
        return None
    is_named = bool(field.role or (description and description.attribute)) or (
        prior.named is not None
        and (
            draft.prediction.confidence >= _MIN_CONFIDENCE_IF_UNNAMED
            or bool(re.search(prior.named, f"{above} {own}"))
        )
    )
    model = _model(attribute.name, field.names, field.parents, field.siblings, is_scaled)
    is_provisional = not is_informative(observed.value)
    belief = Belief(prior, model, is_named, is_provisional)
    systems = {text.lower() for _, text in field.hints}
    if systems & _IMPERIAL_SYSTEMS or "imperial" in above.split():
        note_imperial_system(belief)
    number = as_number(observed.value) or 0
    belief.expect(number * scale + offset if is_scaled and not is_provisional else number)
    return belief


def stated_scaling(observed: ObservedField) -> tuple[float, float]:
    """The scale and offset that apply to a value whose unit is not stated."""
    field = observed.field
    if scaling := observed.scaling:
        return scaling
    factor = parse_name(field.name, None).factor
    if field.scale and field.scale.factors:
        return factor * field.scale.likeliest(as_number(observed.value) or 0), field.scale.offset
    return factor, 0.0


def guessed_unit(
    observed: ObservedField, attribute: Attribute, belief: Belief | None
) -> SourceUnit:
    """The unit that a belief has chosen for now, or without one the attribute's own."""
    name, unit, scale, is_doubtful = attribute.name, attribute.unit, 1.0, False
    if belief:
        chosen, is_doubtful = belief.choice
        if chosen is None:
            why = f"but no unit is stated, and it could be {_rivals(belief)}"
            why = why if belief.has_credible_unit else "but its values suit no unit"
            return SourceUnit(OTHER, None, why=why)
        name, unit, scale = chosen.attribute, chosen.unit, chosen.scale
    if belief and is_doubtful:
        why = f"it could be {_rivals(belief)}" if belief.has_credible_unit else "its value is odd"
    elif (unit, scale) != (attribute.unit, 1):
        why = "the unit is guessed from the values"
    else:
        why = "the usual unit is assumed" if unit else ""
    factor = scale * parse_name(observed.field.name, None).factor
    return SourceUnit(name, unit, factor, 0, unit is not None or scale != 1, why, is_doubtful)


def _rivals(belief: Belief) -> str:
    spellings = (one.label.partition(" ")[2] or "1" for one in belief.rivals())
    return "in " + " or ".join(sorted(spellings))


@lru_cache(maxsize=256)
def _model(*parts: Hashable) -> str:
    return intern(digest(*parts))


@lru_cache(maxsize=256)
def _spaced(*names: str) -> str:
    return " ".join(word for name in names for word in words(name))
