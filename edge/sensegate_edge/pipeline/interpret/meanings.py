"""What each of a device's fields means. It is decided once, and then stays the same."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

import orjson
from cachetools import LRUCache

from sensegate_edge.pipeline.interpret.shapes import FLAG, TEXT
from sensegate_edge.readings import Value
from sensegate_models.attributes.classifier import AttributeClassifier, AttributeModel
from sensegate_models.attributes.usual_names import USUAL_NAMES
from sensegate_models.attributes.vocabulary import OTHER, Vocabulary
from sensegate_models.runtimes import Runtime

_MAX_REMEMBERED = 20_000
_LONGEST_NAME = 80
_LONGEST_DEVICE = 256
_ONLY_FITS = {TEXT: "label", FLAG: "state"}  # "light": true is a lamp, not an illuminance

_WORD = re.compile(r"(?i:e?co2|pm_?\d+(?:[._]\d)?)|[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+|\d+")
# Words that say which one is meant, and not what is measured.
_POSITIONS = frozenset(("indoor", "outdoor", "inside", "outside", "supply", "return"))
_FILLERS = frozenset(("air", "ambient", "relative"))
# Values are not converted, so a field in one of these units must not pass for a canonical one.
_FOREIGN_UNIT = re.compile(
    r"(.*_)?(°?f|degf|fahrenheit|k|kelvin|mv|ma|kw|mw|wh|mwh|pa|kpa|bar|psi|inhg|mmhg|kmh|km_h"
    r"|kph|knots|in|inch|ft|cm|l|liters|litres)|temp.*f|.*mph|.*(rain|barom...)in"
)


class Question(NamedTuple):
    name: str
    kind: str
    value: Value


class Name(NamedTuple):
    core: str  # in snake case, without the words that make the channel
    channel: str | None


def split_name(name: str) -> Name:
    """For example, outdoorTemp2 is `temp`, on the channel `outdoor_2`."""
    return _split_name(name) if len(name) <= _LONGEST_NAME else Name("", None)


@lru_cache(maxsize=4096)
def _split_name(name: str) -> Name:
    words = [word.lower() for word in _WORD.findall(name)]
    channel = [word for word in words if word in _POSITIONS or word.isdigit()]
    core = [word for word in words if word not in channel and word not in _FILLERS]
    return Name("_".join(core), "_".join(channel) or None)


def is_foreign_unit(text: str) -> bool:
    return bool(_FOREIGN_UNIT.fullmatch(split_name(text).core))


class Meanings:
    def __init__(self, runtime: Runtime, vocabulary: Vocabulary) -> None:
        model = AttributeModel.load()
        self._classifier = AttributeClassifier(runtime, model)
        self._vocabulary = vocabulary
        self._basis = [model.fingerprint(), *sorted(vocabulary)]
        self._settled: LRUCache[tuple[str, str, str], str] = LRUCache(_MAX_REMEMBERED)

    def attributes(self, device: str, questions: Sequence[Question]) -> list[str]:
        """One attribute for each question. The device's first value for a name settles it."""
        device = device[-_LONGEST_DEVICE:]
        keys = [(device, self._core(name), kind) for name, kind, _ in questions]
        answers = {key: self._settled[key] for key in keys if key in self._settled}
        new: dict[tuple[str, str, str], Value] = {}
        for key, question in zip(keys, questions, strict=True):
            if key not in answers:
                new.setdefault(key, 0 if question.value is None else question.value)
        guesses = self._classifier.classify([(key[1], value) for key, value in new.items()])
        for (key, value), guess in zip(new.items(), guesses, strict=True):
            question = Question(key[1], key[2], value)
            answers[key] = self._settled[key] = self._decide(question, guess.attribute)
        return [answers[key] for key in keys]

    def snapshot(self) -> bytes:
        settled = [(*key, attribute) for key, attribute in self._settled.items()]
        return orjson.dumps({"basis": self._basis, "settled": settled})

    def restore(self, snapshot: bytes) -> None:
        """Ignores a damaged snapshot, or another model's: meanings can be worked out again."""
        with suppress(ValueError, TypeError, KeyError):
            saved = orjson.loads(snapshot)
            if saved["basis"] == self._basis:
                for device, name, kind, attribute in saved["settled"]:
                    self._settled[device, name, kind] = self._vocabulary[attribute].name

    def _core(self, name: str) -> str:
        return name if name in self._vocabulary else split_name(name).core

    def _decide(self, question: Question, guess: str) -> str:
        name, kind, _ = question
        if not self._is_believable(question, guess):
            guess = OTHER
        known = name if name in self._vocabulary else USUAL_NAMES.get(name, guess)
        attribute = self._vocabulary.get(known)
        if attribute is None or _ONLY_FITS.get(kind, attribute.kind) != attribute.kind:
            return OTHER
        return attribute.name

    def _is_believable(self, question: Question, guess: str) -> bool:
        """Whether the classifier's guess can stand: "battery": 2930 is no percentage."""
        name, kind, value = question
        attribute = self._vocabulary.get(guess)
        if not name or attribute is None or _FOREIGN_UNIT.fullmatch(name):
            return False
        return kind == TEXT or attribute.minimum <= float(value or 0) <= attribute.maximum
