"""The integers that a cohort of gateways sums, and how updates and test results become them.

Sums wrap around, so that a uniformly random mask (`masking`) hides each member's part completely.
Counts take 32 bits. An update takes 8 bits a weight, on a scale that all members share.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sensegate_models.federation.aggregation import RANDOM_GUESS_LOSS
from sensegate_models.federation.metrics import ConfusionMatrix
from sensegate_models.network import Floats

MIN_COHORT = 3
MAX_COHORT = 2 * MIN_COHORT - 1
MIN_IDLE_SECONDS = 7 * 86400  # of a cohort, before its members will join another
EVALUATION_FIGURES = 13
_LOSS_UNITS = 1000
# The largest change of one weight that an update can hold, at a learning rate scale of 1.
_MAX_CHANGE = 0.4
_FIGURE_TYPE = np.dtype("<i4")
_COUNTS = (
    *ConfusionMatrix._fields,
    "objections",
    "misfits",
    "clipped",
    "abstentions",
    "contradictions",
)
_NO_LEVELS = np.zeros(0, np.int8)


class Summand(NamedTuple):
    """One member's numbers, or a cohort's sum of them.

    Attributes:
        figures: Counts and statistics. The first is 1, so it sums to the number of members.
        levels: An update, from `to_levels`.
    """

    figures: NDArray[np.int32]
    levels: NDArray[np.int8]

    @classmethod
    def of(cls, figures: Sequence[int], levels: NDArray[np.int8] = _NO_LEVELS) -> "Summand":
        return cls(np.array([1, *figures], _FIGURE_TYPE), levels)

    @classmethod
    def from_bytes(cls, data: bytes, figures: int, levels: int) -> "Summand":
        """Raises ValueError unless there are bytes for exactly that many figures and levels."""
        start = figures * _FIGURE_TYPE.itemsize
        if len(data) != start + levels:
            raise ValueError(f"it has {len(data)} bytes where {start + levels} are needed")
        return cls(np.frombuffer(data, _FIGURE_TYPE, figures), np.frombuffer(data[start:], np.int8))

    def to_bytes(self) -> bytes:
        return self.figures.tobytes() + self.levels.tobytes()


def sum_masked(
    messages: Sequence[bytes], figures: int, levels: int = 0
) -> tuple[list[int], NDArray[np.int8]]:
    """The sums of a cohort's figures and levels. Raises ValueError unless the masks cancel."""
    parts = [Summand.from_bytes(data, 1 + figures, levels) for data in messages]
    members, *totals = np.stack([part.figures for part in parts]).sum(0, np.int32).tolist()
    if members != len(messages):
        raise ValueError("the masks do not cancel")
    return totals, np.sum([part.levels for part in parts], 0, dtype=np.int8)


def evaluation_figures(evaluation: Any) -> list[int]:
    """A member's Evaluation message (training.proto), as `EVALUATION_FIGURES` integers."""
    has_model = evaluation.HasField("current_model_errors")
    errors = evaluation.false_positives + evaluation.false_negatives
    return [
        # One member's wrong labels must not make the whole cohort's loss an outlier.
        round(_LOSS_UNITS * min(RANDOM_GUESS_LOSS, evaluation.loss)),
        has_model,
        evaluation.current_model_errors if has_model else errors,
        evaluation.current_false_positives if has_model else evaluation.false_positives,
        *(getattr(evaluation, name) for name in _COUNTS),
    ]


def evaluation_fields(totals: Sequence[int], members: int) -> dict[str, Any]:
    """The fields of a cohort's Evaluation message, from the sum of its members' figures."""
    loss, models, current_model_errors, current_false_positives, *counts = totals
    return {
        "loss": loss / _LOSS_UNITS / members,
        "current_model_errors": current_model_errors if models else None,
        "current_false_positives": current_false_positives,
        **dict(zip(_COUNTS, counts, strict=True)),
    }


def to_levels(
    delta: Floats, members: int, learning_rate_scale: float, rng: np.random.Generator
) -> NDArray[np.int8]:
    """Quantize an update, so that a cohort's sum fits 8 bits. Stochastic rounding is unbiased."""
    max_level = 127 // members
    levels = delta.ravel() * np.float32(1 / _step(members, learning_rate_scale))
    levels += rng.random(len(levels), np.float32)
    return np.asarray(np.floor(levels, out=levels).clip(-max_level, max_level), np.int8)


def from_levels(total: NDArray[np.int8], members: int, learning_rate_scale: float) -> Floats:
    """The sum of a cohort's updates, as a flat array."""
    return total * np.float32(_step(members, learning_rate_scale))


def _step(members: int, learning_rate_scale: float) -> float:
    return _MAX_CHANGE * learning_rate_scale / (127 // members)
