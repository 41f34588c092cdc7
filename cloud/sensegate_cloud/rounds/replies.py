"""Reads the replies of a cohort of nodes (gateways) as one, by summing them if they are masked.

A node that sends plain or noised updates is a cohort of one. Each function raises ValueError if
the replies are invalid, which makes them void together.
"""

import math
from collections.abc import Sequence

from sensegate_models.federation import cohort_sums, masking, summaries
from sensegate_models.federation.aggregation import MIN_ROWS
from sensegate_models.federation.cohort_sums import EVALUATION_FIGURES
from sensegate_models.federation.column_statistics import MAX_COLUMNS
from sensegate_models.federation.quantization import UPDATE_BITS, dequantize
from sensegate_models.federation.summaries import SharedColumns
from sensegate_models.network import Floats
from sensegate_proto.v1.training_pb2 import DataSummary, Evaluation, TrainingReply, TrainStep


def read_shared_columns(replies: Sequence[TrainingReply]) -> SharedColumns:
    """The columns and text values that all members have offered."""
    parts = [masking.SealedSet(reply.boxes, reply.shares) for reply in replies]
    return SharedColumns.from_items(masking.intersection(parts))


def read_summary(replies: Sequence[TrainingReply], shared: SharedColumns) -> DataSummary:
    """The statistics of the cohort's rows."""
    summary = replies[0].summary
    if len(replies) > 1:
        size = summaries.summary_size(shared.numeric)
        totals, _ = cohort_sums.sum_masked([reply.masked for reply in replies], size)
        rows, positives, columns = summaries.cohort_summary(totals, len(replies), shared)
        summary = DataSummary(
            rows=rows,
            positives=positives,
            columns=[DataSummary.Column(**column.message_fields()) for column in columns],
            leaking_columns=shared.leaking,
        )
    if not _is_plausible(summary):
        raise ValueError("its statistics are impossible")
    return summary


def read_evaluation(replies: Sequence[TrainingReply]) -> Evaluation | None:
    """How the weights do on the cohort's rows. None from a node that sends no test results."""
    if len(replies) == 1:
        return replies[0].evaluation if replies[0].HasField("evaluation") else None
    totals, _ = cohort_sums.sum_masked([reply.masked for reply in replies], EVALUATION_FIGURES)
    return Evaluation(**cohort_sums.evaluation_fields(totals, len(replies)))


def read_update(
    replies: Sequence[TrainingReply], step: TrainStep, size: tuple[int, int]
) -> tuple[Floats, Evaluation | None]:
    """The mean of the members' changes to the weights, and their test of the initial ones."""
    if (members := len(replies)) == 1:
        return dequantize(replies[0].delta, UPDATE_BITS, size), read_evaluation(replies)
    totals, levels = cohort_sums.sum_masked(
        [reply.masked for reply in replies], EVALUATION_FIGURES, math.prod(size)
    )
    total = cohort_sums.from_levels(levels, members, step.learning_rate_scale).reshape(size)
    total /= members
    return total, Evaluation(**cohort_sums.evaluation_fields(totals, members))


def _is_plausible(summary: DataSummary) -> bool:
    """Whether there are enough rows, and their statistics are possible."""
    # No float's signed log is beyond 710, so these bounds also rule out NaN.
    return (
        summary.rows >= max(MIN_ROWS, summary.positives)
        and len(summary.columns) <= MAX_COLUMNS
        and all(
            max(each.texts, each.identifiers, each.numbers) <= summary.rows
            and abs(each.total) <= 710 * each.numbers
            and 0 <= each.total_of_squares <= 710**2 * each.numbers
            for each in summary.columns
        )
    )
