"""The attribute model: a vector for each feature, whose sum goes through a small network."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from sensegate_models import bundled
from sensegate_models.network import Network

BUNDLED_WEIGHTS = bundled.FOLDER / "attributes.npz"

_TENSORS = ("hidden_weights", "hidden_bias", "output_weights", "output_bias")


@dataclass(frozen=True, eq=False)
class AttributeModel:
    rows: Mapping[str, int]  # each named feature's vector; the letter buckets' come before them
    vectors: NDArray[np.int8]  # their scale is folded into the network
    network: Network
    labels: tuple[str, ...]  # one for each output
    threshold: float  # below this confidence, the answer is `other`

    @classmethod
    def load(cls, path: Path = BUNDLED_WEIGHTS) -> "AttributeModel":
        with np.load(path, allow_pickle=False) as saved:
            features, vectors = saved["features"].tobytes().decode().split("\n"), saved["vectors"]
            return cls(
                {name: row for row, name in enumerate(features, len(vectors) - len(features))},
                vectors,
                Network(**{name: saved[name] for name in _TENSORS}),
                tuple(saved["labels"].tolist()),
                float(saved["threshold"]),
            )

    def save(self, path: Path) -> None:
        with path.open("wb") as file:
            np.savez_compressed(
                file,
                features=np.frombuffer("\n".join(self.rows).encode(), np.uint8),
                vectors=self.vectors,
                labels=np.array(self.labels),
                threshold=self.threshold,
                **{name: getattr(self.network, name) for name in _TENSORS},
            )

    def fingerprint(self) -> int:
        """Changes with the weights, so that one model's answers are not taken for another's."""
        return zlib.crc32(self.network.output_weights.tobytes() + repr(self.threshold).encode())
