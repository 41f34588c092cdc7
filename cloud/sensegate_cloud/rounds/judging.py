"""What the nodes' own tests say of a model, and of the nodes."""

import math
from collections.abc import Collection
from operator import attrgetter
from statistics import median

import numpy as np

from sensegate_models.federation.aggregation import capped
from sensegate_models.federation.scores import Confusion, pooled
from sensegate_proto.v1.runs_pb2 import Checkpoint, Round
from sensegate_proto.v1.training_pb2 import Evaluation

_MOST_SAY = 10  # times the median node's rows
_LEAST_PEERS = 4
_CELLS = attrgetter(*Confusion._fields)


def counts_of(report: Evaluation) -> Confusion:
    return Confusion(*_CELLS(report))


def candidate(
    result: Round, packed: bytes, reports: Collection[Evaluation]
) -> Checkpoint.Candidate:
    """A round's model with its test, which is also written into `result`."""
    tested = [(report, counts) for report in reports if sum(counts := counts_of(report))]
    limit = contradicting_loss([report.loss for report, _ in tested if math.isfinite(report.loss)])
    tested = [(report, counts) for report, counts in tested if report.loss <= limit]
    if not tested:
        return Checkpoint.Candidate(round=result, packed=packed, error_rate=1)
    total = pooled(counts for _, counts in tested)
    result.MergeFrom(
        Round(accuracy=total.accuracy, tpr=total.tpr, fpr=total.fpr, held_out_rows=sum(total))
    )
    rows = np.array([sum(counts) for _, counts in tested])
    say = capped(rows, _MOST_SAY) / rows
    extra = [
        weight * (counts.errors - min(report.errors_in_use, sum(counts)))
        for weight, (report, counts) in zip(say, tested, strict=True)
        if report.HasField("errors_in_use")
    ]
    return Checkpoint.Candidate(
        round=result,
        packed=packed,
        error_rate=say @ [counts.errors for _, counts in tested] / (say @ rows),
        extra_errors=sum(extra) if extra else None,
    )


def is_better(new: Checkpoint.Candidate, best: Checkpoint.Candidate) -> bool:
    """Within chance the later model wins, as it has learned from more rows."""
    if not best.packed:
        return True
    chance = math.sqrt(best.error_rate / max(best.round.held_out_rows, 1))
    return new.error_rate <= best.error_rate + chance / 2


def contradicting_loss(losses: Collection[float]) -> float:
    """A node's labels are off if a model that suits most nodes does worse there than a coin."""
    if len(losses) < _LEAST_PEERS:
        return math.inf
    return max(0.7, 3 * median(losses))
