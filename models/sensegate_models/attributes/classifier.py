"""Names a field from its name and value, with the MSSI paper's perceptron."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sensegate_models import bundled
from sensegate_models.attributes.paper_features import Example, paper_features
from sensegate_models.attributes.vocabulary import OTHER
from sensegate_models.network import Network, softmax
from sensegate_models.runtimes import Runtime

BUNDLED_WEIGHTS = bundled.FOLDER / "attributes.npz"

_TENSORS = ("hidden_weights", "hidden_bias", "output_weights", "output_bias")


class Guess(NamedTuple):
    attribute: str
    confidence: float  # of the likeliest attribute, even where that was too low to give it


@dataclass(frozen=True)
class AttributeModel:
    network: Network
    labels: tuple[str, ...]  # one for each output
    threshold: float  # below this confidence, the answer is `other`

    @classmethod
    def load(cls, path: Path = BUNDLED_WEIGHTS) -> "AttributeModel":
        with np.load(path, allow_pickle=False) as saved:
            network = Network(**{name: saved[name] for name in _TENSORS}, activation="sigmoid")
            return cls(network, tuple(saved["labels"].tolist()), float(saved["threshold"]))

    def save(self, path: Path) -> None:
        tensors = {name: getattr(self.network, name) for name in _TENSORS}
        np.savez(path, labels=np.array(self.labels), threshold=self.threshold, **tensors)

    def fingerprint(self) -> int:
        """Changes with the weights, so that one model's answers are not taken for another's."""
        return zlib.crc32(self.network.output_weights.tobytes())


class AttributeClassifier:
    def __init__(self, runtime: Runtime, model: AttributeModel) -> None:
        self._model = model
        self._forward = runtime.load(model.network)

    def classify(self, examples: Sequence[Example]) -> list[Guess]:
        if not examples:
            return []
        chances = softmax(self._forward(paper_features(examples)))
        labels, threshold = self._model.labels, self._model.threshold
        return [
            Guess(labels[best] if confidence >= threshold else OTHER, confidence)
            for best, confidence in zip(
                chances.argmax(axis=1).tolist(), chances.max(axis=1).tolist(), strict=True
            )
        ]
