"""Trains the attribute model with torch, and quantises its embeddings to 8 bits."""

from collections import Counter
from collections.abc import Collection, Sequence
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
from sensegate_models.attributes.vocabulary import OTHER, STANDARD
from sensegate_models.network import Network

LABELS = tuple(STANDARD)

_EMBEDDING_SIZE, _HIDDEN_UNITS = 64, 256
_NAMED_FEATURES = 10_400  # the commonest are kept, which fixes the size of the model
_BATCH_SIZE = 512
_LABEL_SMOOTHING = 0.02  # keeps the probabilities calibrated
_EPOCHS = 5  # over the synthetic fields
_FINE_TUNING_STEPS = 2500
_REAL_SHARE = 0.15  # of each batch, in tuning
# How often training drops a kind of feature, so that the model can do without it.
_LETTER_DROPOUT, _SIBLING_DROPOUT, _FEATURE_DROPOUT = 0.5, 0.25, 0.04
# Each step shrinks these embeddings by this much more, times the learning rate. Letters and
# surroundings then decide only where the name's words and the value leave a doubt.
_LETTER_DECAY, _CONTEXT_DECAY = 0.2, 0.6


class _Encoded(NamedTuple):
    features: list[NDArray[np.int64]]
    labels: NDArray[np.bool_]  # for each field, which of LABELS may be right


class _Net(nn.Module):
    def __init__(self, features: int) -> None:
        super().__init__()
        self.vectors = nn.EmbeddingBag(features, _EMBEDDING_SIZE, mode="sum")
        nn.init.normal_(self.vectors.weight, std=0.02)
        self.hidden = nn.Linear(_EMBEDDING_SIZE, _HIDDEN_UNITS)
        self.output = nn.Linear(_HIDDEN_UNITS, len(LABELS))

    def forward(self, features: torch.Tensor, starts: torch.Tensor) -> torch.Tensor:
        sums = nn.functional.dropout(self.vectors(features, starts), 0.1)
        logits: torch.Tensor = self.output(self.hidden(sums).relu())
        return logits


def _loss(logits: torch.Tensor, may_be_right: torch.Tensor) -> torch.Tensor:
    """Cross-entropy with label smoothing, on the summed probability of the possible labels."""
    log_probabilities = logits.log_softmax(dim=1)
    right = log_probabilities.masked_fill(~may_be_right, -torch.inf).logsumexp(dim=1)
    return -(1 - _LABEL_SMOOTHING) * right.mean() - _LABEL_SMOOTHING * log_probabilities.mean()


class AttributeTrainer:
    """Pre-trains once on synthetic fields. Each call of `model` fine-tunes a copy."""

    def __init__(self, synthetic: Sequence[Example]) -> None:
        torch.manual_seed(0)
        named = [named_features(context) for context, _ in synthetic]
        counts = Counter(name for features in named for name in features)
        kept = sorted(name for name, _ in counts.most_common(_NAMED_FEATURES))
        self._rows = {name: row for row, name in enumerate(kept, LETTER_BUCKETS)}
        self._of_siblings = np.array(
            [False] * LETTER_BUCKETS + [name.startswith("beside ") for name in kept]
        )
        is_context = [name.startswith(("beside ", "above ", "path ")) for name in kept]
        decay = [_LETTER_DECAY] * LETTER_BUCKETS + [_CONTEXT_DECAY * one for one in is_context]
        self._decay = torch.tensor(decay)[:, None]
        self._synthetic = self._encode(synthetic, named)
        self._net = _Net(LETTER_BUCKETS + len(kept))
        steps = _EPOCHS * len(synthetic) // _BATCH_SIZE
        self._fit(self._net, [(self._synthetic, _BATCH_SIZE)], steps, 0.008)

    def model(
        self, real: Sequence[Example], unlabelled: Collection[str], threshold: float
    ) -> AttributeModel:
        """A model fine-tuned on `real` fields, which answers `other` below `threshold`.

        A real field that is labelled `other` may also have an attribute in `unlabelled`, so none
        of those answers is penalised.
        """
        net = deepcopy(self._net)
        if real:
            encoded = self._encode(real, [named_features(context) for context, _ in real])
            is_other = encoded.labels[:, LABELS.index(OTHER)]
            encoded.labels[is_other] |= np.isin(LABELS, list(unlabelled))
            size = int(_BATCH_SIZE * _REAL_SHARE)
            torch.manual_seed(0)
            self._fit(
                net,
                [(self._synthetic, _BATCH_SIZE - size), (encoded, size)],
                _FINE_TUNING_STEPS,
                0.002,
            )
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
            np.array([rows[name] for name in names if name in rows] + letter_features(context.name))
            for (context, _), names in zip(examples, named, strict=True)
        ]
        indices = [LABELS.index(label) for _, label in examples]
        return _Encoded(features, np.eye(len(LABELS), dtype=bool)[indices])

    def _fit(
        self, net: _Net, mix: list[tuple[_Encoded, int]], steps: int, learning_rate: float
    ) -> None:
        """Train with AdamW. `mix` has each data set with its number of examples in a batch."""
        random = np.random.default_rng(0)
        optimiser = torch.optim.AdamW(net.parameters(), learning_rate, weight_decay=0.1, fused=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(
            optimiser, learning_rate, steps, pct_start=0.1
        )
        for _ in trange(steps, leave=False, disable=None):
            picks = [(part, random.integers(len(part.labels), size=size)) for part, size in mix]
            fields = [part.features[index] for part, indices in picks for index in indices]
            labels = np.concatenate([part.labels[indices] for part, indices in picks])
            loss = _loss(net(*self._drop_features(fields, random)), torch.from_numpy(labels))
            optimiser.zero_grad()
            torch.autograd.backward(loss)
            optimiser.step()
            with torch.no_grad():
                net.vectors.weight *= 1 - self._decay * schedule.get_last_lr()[0]
            schedule.step()

    def _drop_features(
        self, fields: list[NDArray[np.int64]], random: np.random.Generator
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The features that are left, and where each field's begin."""
        features = np.concatenate(fields)
        owners = np.repeat(np.arange(len(fields)), [len(field) for field in fields])
        hidden = random.random(len(features)) < _FEATURE_DROPOUT
        for kind, share in (
            (features < LETTER_BUCKETS, _LETTER_DROPOUT),
            (self._of_siblings[features], _SIBLING_DROPOUT),
        ):
            hidden |= kind & (random.random(len(fields)) < share)[owners]
        starts = np.searchsorted(owners[~hidden], np.arange(len(fields)))
        return torch.from_numpy(features[~hidden]), torch.from_numpy(starts)
