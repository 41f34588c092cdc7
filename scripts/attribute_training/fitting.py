"""Fits the attribute model: first to invented fields, then to those mixed with real ones."""

from collections import Counter
from collections.abc import Sequence
from copy import deepcopy
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scripts.attribute_training.generator import Example
from torch import nn
from tqdm import trange

from sensegate_models.attributes.features import LETTER_BUCKETS, letter_features, named_features
from sensegate_models.attributes.model import AttributeModel
from sensegate_models.attributes.vocabulary import STANDARD
from sensegate_models.network import Network

LABELS = tuple(STANDARD)

_WIDTH, _HIDDEN = 64, 128
_RAREST = 12  # times that a named feature must occur
_BATCH = 512
_SMOOTHING = 0.02  # of the labels, which keeps the confidences true
_PASSES = 5  # over the invented fields
_TUNING_STEPS = 250
_REAL_SHARE = 0.2  # of each batch, in tuning
# How often training hides a kind of evidence, so that the model can do without it.
_LETTERS_HIDDEN, _SIBLINGS_HIDDEN, _ONE_HIDDEN = 0.5, 0.25, 0.04


class _Encoded(NamedTuple):
    features: list[NDArray[np.int64]]
    labels: NDArray[np.int64]


class _Net(nn.Module):
    def __init__(self, features: int) -> None:
        super().__init__()
        self.vectors = nn.EmbeddingBag(features, _WIDTH, mode="sum")
        nn.init.normal_(self.vectors.weight, std=0.02)
        self.hidden = nn.Linear(_WIDTH, _HIDDEN)
        self.output = nn.Linear(_HIDDEN, len(LABELS))

    def forward(self, features: torch.Tensor, starts: torch.Tensor) -> torch.Tensor:
        sums = nn.functional.dropout(self.vectors(features, starts), 0.1)
        logits: torch.Tensor = self.output(self.hidden(sums).relu())
        return logits


class Trainer:
    """Learns the invented fields once. Each call of `model` goes on from there."""

    def __init__(self, invented: Sequence[Example]) -> None:
        torch.manual_seed(0)
        named = [named_features(clues) for clues, _ in invented]
        counts = Counter(name for features in named for name in features)
        kept = sorted(name for name, count in counts.items() if count >= _RAREST)
        self._rows = {name: row for row, name in enumerate(kept, LETTER_BUCKETS)}
        self._of_siblings = np.array(
            [False] * LETTER_BUCKETS + [name.startswith("beside ") for name in kept]
        )
        self._invented = self._encode(invented, named)
        self._net = _Net(LETTER_BUCKETS + len(kept))
        steps = _PASSES * len(invented) // _BATCH
        self._fit(self._net, [(self._invented, _BATCH)], steps, 0.008)

    def model(self, real: Sequence[Example], threshold: float) -> AttributeModel:
        net = deepcopy(self._net)
        if real:
            encoded = self._encode(real, [named_features(clues) for clues, _ in real])
            size = int(_BATCH * _REAL_SHARE)
            torch.manual_seed(0)
            self._fit(net, [(self._invented, _BATCH - size), (encoded, size)], _TUNING_STEPS, 0.004)
        tensors = {name: tensor.numpy() for name, tensor in net.state_dict().items()}
        step = np.abs(tensors["vectors.weight"]).max() / 127
        network = Network(
            np.ascontiguousarray(tensors["hidden.weight"].T * step),
            tensors["hidden.bias"],
            np.ascontiguousarray(tensors["output.weight"].T),
            tensors["output.bias"],
        )
        vectors = np.round(tensors["vectors.weight"] / step).astype(np.int8)
        return AttributeModel(self._rows, vectors, network, LABELS, threshold)

    def _encode(self, examples: Sequence[Example], named: list[list[str]]) -> _Encoded:
        rows = self._rows
        features = [
            np.array([rows[name] for name in names if name in rows] + letter_features(clues.name))
            for (clues, _), names in zip(examples, named, strict=True)
        ]
        return _Encoded(features, np.array([LABELS.index(label) for _, label in examples]))

    def _fit(self, net: _Net, mix: list[tuple[_Encoded, int]], steps: int, rate: float) -> None:
        random = np.random.default_rng(0)
        optimiser = torch.optim.AdamW(net.parameters(), rate, weight_decay=0.1, fused=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, rate, steps, pct_start=0.1)
        for _ in trange(steps, leave=False, disable=None):
            picks = [(part, random.integers(len(part.labels), size=size)) for part, size in mix]
            fields = [part.features[index] for part, indices in picks for index in indices]
            labels = np.concatenate([part.labels[indices] for part, indices in picks])
            logits = net(*self._hide_some(fields, random))
            loss = nn.functional.cross_entropy(
                logits, torch.from_numpy(labels), label_smoothing=_SMOOTHING
            )
            optimiser.zero_grad()
            torch.autograd.backward(loss)
            optimiser.step()
            schedule.step()

    def _hide_some(
        self, fields: list[NDArray[np.int64]], random: np.random.Generator
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The features that are left, and where each field's begin."""
        features = np.concatenate(fields)
        owners = np.repeat(np.arange(len(fields)), [len(field) for field in fields])
        hidden = random.random(len(features)) < _ONE_HIDDEN
        for kind, share in (
            (features < LETTER_BUCKETS, _LETTERS_HIDDEN),
            (self._of_siblings[features], _SIBLINGS_HIDDEN),
        ):
            hidden |= kind & (random.random(len(fields)) < share)[owners]
        starts = np.searchsorted(owners[~hidden], np.arange(len(fields)))
        return torch.from_numpy(features[~hidden]), torch.from_numpy(starts)
