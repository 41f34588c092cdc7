"""Builds the model that a training run starts from, and the spec that describes it to nodes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sensegate_common.errors import UserError
from sensegate_models.federation.aggregation import (
    MAX_ROWS_RATIO,
    Aggregator,
    RobustMean,
    cap_by_median,
)
from sensegate_models.federation.column_statistics import ColumnStats
from sensegate_models.federation.feature_encoding import fit_encoder
from sensegate_models.federation.mixture import (
    COMPONENTS,
    HIDDEN_UNITS,
    Mixture,
    checked_shape,
    mixture_from_network,
    random_mixture,
)
from sensegate_models.tasks import TaskSpec
from sensegate_proto.v1.training_pb2 import DataSummary, ModelSpec

_WEIGHT_DECAY = 0.07


class Hyperparameters(NamedTuple):
    """The cloud's hyperparameters of a run. Only studies change them, to make their baselines.

    Attributes:
        components: The number of networks in the mixture, for a tabular task.
        hidden_units: The size of each one's hidden layer, for a tabular task.
        correct_class_balance: Whether each node of a tabular task adds a logit offset for its own
            rate of positive labels.
        server_momentum: The momentum with which aggregated updates are applied.
        aggregator: The rule that combines a round's updates.
    """

    components: int = COMPONENTS
    hidden_units: int = HIDDEN_UNITS
    correct_class_balance: bool = True
    server_momentum: float = 0.7
    aggregator: Aggregator = RobustMean()


def initial_model(
    task: TaskSpec,
    has_tables: bool,
    summaries: Sequence[DataSummary],
    hyperparameters: Hyperparameters,
    rng: np.random.Generator,
) -> tuple[Mixture, ModelSpec]:
    """Copies of the task's pretrained network, or random weights for the columns of its tables."""
    if task.pretrained and not has_tables:
        mixture = mixture_from_network(task.pretrained(), rng)
        return mixture, ModelSpec(**mixture.shape._asdict())
    encoder = fit_encoder(
        ColumnStats.from_message(column) for summary in summaries for column in summary.columns
    )
    if not encoder.width:
        raise UserError(
            "The flow records have no columns to learn from. Check what is dropped. A cohort names "
            "only columns that vary on all its members, and a gateway that has `epsilon` and hides "
            "anything names only its `public_columns`."
        )
    rate = _positive_rate(summaries)
    try:
        shape = checked_shape(
            hyperparameters.components, encoder.width, hyperparameters.hidden_units, "relu"
        )
    except ValueError as error:
        raise UserError(f"There are too many columns: {error}. Drop some.") from None
    return random_mixture(shape, rng), ModelSpec(
        numeric_columns=[ModelSpec.NumericColumn(**column._asdict()) for column in encoder.numeric],
        text_columns=encoder.text,
        fourier_features=[ModelSpec.FourierFeature(**one._asdict()) for one in encoder.fourier],
        positive_rate=rate if hyperparameters.correct_class_balance else None,
        weight_decay=_WEIGHT_DECAY,
        **shape._asdict(),
    )


def _positive_rate(summaries: Sequence[DataSummary]) -> float:
    """The fraction of the fleet's rows that have label 1. Raises UserError if it is 0 or 1."""
    rows = cap_by_median([summary.rows for summary in summaries], MAX_ROWS_RATIO)
    rate = float(np.average([each.positives / each.rows for each in summaries], weights=rows))
    if not 0 < rate < 1:
        raise UserError(
            f"Every labelled flow counts as {'an attack' if rate else 'benign'}, and training "
            "needs both kinds. Check the label's column, and which of its values are benign."
        )
    return min(max(rate, 1e-6), 1 - 1e-6)  # so that it is neither 0 nor 1 as a float32
