"""Says what a field means."""

from collections.abc import Sequence
from typing import NamedTuple

from sensegate_models.attributes.classifier import AttributeClassifier, AttributeModel
from sensegate_models.attributes.usual_names import USUAL_NAMES
from sensegate_models.attributes.vocabulary import STANDARD
from sensegate_models.attributes.words import words
from sensegate_models.runtimes import Runtime

__all__ = ["Classifier", "Clues", "Guess", "words"]


class Clues(NamedTuple):
    name: str
    value: float | int | bool | str | None
    parents: tuple[str, ...] = ()  # outermost first
    siblings: tuple[str, ...] = ()
    topic: str = ""
    unit: str | None = None  # as the message spells it


class Guess(NamedTuple):
    attribute: str  # `other` when unsure
    confidence: float  # the chance that `attribute` is right
    why: str
    runner_up: str | None


class Classifier:
    def __init__(self, runtime: Runtime) -> None:
        model = AttributeModel.load()
        self._letters = AttributeClassifier(runtime, model)
        self.fingerprint = model.fingerprint()

    def classify(self, clues: Sequence[Clues]) -> list[Guess]:
        guesses = []
        answers = self._letters.classify([(field.name, field.value) for field in clues])
        for field, answer in zip(clues, answers, strict=True):
            name = "_".join(words(field.name))
            known = (n if n in STANDARD else USUAL_NAMES.get(n) for n in (name, *words(name)))
            usual = next(filter(None, known), None)
            if usual:
                guesses.append(Guess(usual, 0.95, "a usual name", None))
            else:
                guesses.append(Guess(*answer, "the letters of its name", None))
        return guesses
