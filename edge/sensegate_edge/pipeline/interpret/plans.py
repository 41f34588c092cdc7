"""How one device's records of one shape become readings."""

from collections import Counter
from typing import NamedTuple

from sensegate_edge.formats.document import Leaf
from sensegate_edge.pipeline.interpret.meanings import (
    Meanings,
    Question,
    is_foreign_unit,
    split_name,
)
from sensegate_edge.pipeline.interpret.origin import Used
from sensegate_edge.pipeline.interpret.shapes import NUMERAL, Record
from sensegate_edge.readings import Field, Layout, Value, layout_of
from sensegate_models.attributes.vocabulary import OTHER, Vocabulary

_WRAPPERS = frozenset(("value", "val", "state"))
_UNIT_NAMES = frozenset(("unit", "units", "uom"))
# Parents whose children are not measurements, whatever they are called.
_SETTINGS = frozenset(("config", "configuration", "settings", "thresholds", "limits", "setpoint"))
# `layout_of` bounds how many layouts it keeps but not their size, so heavy ones stay out of it.
_HEAVIEST_SHARED_LAYOUT = 50_000


class Plan(NamedTuple):
    layout: Layout
    picks: tuple[int, ...]  # the index of each field's value in the record
    numerals: tuple[int, ...]  # the fields whose text is to be read as a number
    weight: int


class Planner:
    def __init__(self, meanings: Meanings, vocabulary: Vocabulary) -> None:
        self._meanings = meanings
        self._vocabulary = vocabulary

    def plan(
        self, device: str, record: Record, values: list[Value], used: Used, bare_name: str
    ) -> Plan:
        picks = tuple(index for index in range(len(values)) if index not in used)
        leaves = [record.leaves[index] for index in picks]
        names = [_name(leaf) or bare_name for leaf in leaves]
        questions = [
            Question(name, record.kinds[index], values[index])
            for name, index in zip(names, picks, strict=True)
        ]
        attributes = self._meanings.attributes(device, questions)
        foreign = _parents_with_foreign_units(record, values)
        fields = _keep_apart(
            [
                self._field(attribute, name, leaf, foreign)
                for attribute, name, leaf in zip(attributes, names, leaves, strict=True)
            ],
            leaves,
        )
        numerals = tuple(
            position
            for position, (field, question) in enumerate(zip(fields, questions, strict=True))
            if question.kind == NUMERAL and self._vocabulary[field.attribute].kind != "label"
        )
        weight = record.weight + len(device) + len(bare_name)
        layout = layout_of(fields) if weight <= _HEAVIEST_SHARED_LAYOUT else Layout(fields)
        return Plan(layout, picks, numerals, weight)

    def _field(
        self, attribute: str, name: str, leaf: Leaf, foreign: set[tuple[str | int, ...]]
    ) -> Field:
        unit = self._vocabulary[attribute].unit
        is_setting = any(str(key).lower() in _SETTINGS for key in leaf.keys[:-1])
        is_foreign = unit is not None and (leaf.keys in foreign or leaf.keys[:-1] in foreign)
        if attribute == OTHER or is_setting or is_foreign:
            return Field(OTHER, _dotted(leaf) or name or None, None, leaf.path)
        channel = None if name == attribute else split_name(name).channel
        return Field(attribute, channel, unit, leaf.path, unit_guessed=unit is not None)


def _name(leaf: Leaf) -> str:
    """The nearest key that says something: in {"co2": {"value": 600}} that is co2."""
    names = [key for key in leaf.keys if isinstance(key, str)]
    if len(names) > 1 and names[-1].lower() in _WRAPPERS:
        names.pop()
    return names[-1] if names else ""


def _parents_with_foreign_units(record: Record, values: list[Value]) -> set[tuple[str | int, ...]]:
    return {
        keys[:-1]
        for (_, keys), value in zip(record.leaves, values, strict=True)
        if keys and str(keys[-1]).lower() in _UNIT_NAMES and is_foreign_unit(str(value))
    }


def _keep_apart(fields: list[Field], leaves: list[Leaf]) -> tuple[Field, ...]:
    """Fields that would share a stream take their place in the message as their channel."""
    for channels in ([_dotted(leaf) for leaf in leaves], [leaf.path for leaf in leaves]):
        streams = Counter((field.attribute, field.channel) for field in fields)
        fields = [
            field._replace(channel=channel)
            if streams[field.attribute, field.channel] > 1
            else field
            for field, channel in zip(fields, channels, strict=True)
        ]
    return tuple(fields)


def _dotted(leaf: Leaf) -> str:
    return ".".join(map(str, leaf.keys))
