"""The dashboard's Training page: one run's rounds, and what has become of each run's model."""

from typing import Any

from sqlalchemy import Connection

from sensegate_cloud.store import models, runs
from sensegate_cloud.web.page_types import Csv, Html, PageRequest
from sensegate_common.web.charts import Chart, Line, lay_out_chart
from sensegate_common.web.tables import paginate, query_number, wants_csv
from sensegate_proto.v1.runs_pb2 import Round, Run

_ROUNDS_ON_A_PAGE = 20
_NEARBY_RUNS = 10  # listed on each side of the one that is shown
_METRICS = {
    "accuracy": "Held-out accuracy",
    "tpr": "True positive rate",
    "fpr": "False positive rate",
}
_CSV_HEADINGS = ("round", *_METRICS, "seconds", "traffic_bytes", "selected", "used")


def training_page(connection: Connection, request: PageRequest) -> Html | Csv:
    """The run that the URL names, or else the latest."""
    if not (all_runs := runs.list_all(connection)):
        return Html("training", {"run": None})
    run = runs.get(connection, query_number(request.query, "run") or 0)
    if wants_csv(request.query):
        return Csv(f"run-{run.id}", _CSV_HEADINGS, list(map(_csv_row, run.rounds)))
    values = {
        "run": run,
        "curves": {name: _chart(run, metric) for metric, name in _METRICS.items()},
        "rounds": paginate(run.rounds[::-1], request.query, _ROUNDS_ON_A_PAGE),
        "nodes_used": len({node for each in run.rounds for node in each.selected}),
        "runs": [each for each in all_runs[::-1] if abs(each.id - run.id) <= _NEARBY_RUNS],
        "models": {model.run: model for model in models.list_all(connection)},
    }
    return Html("training", values)


def _score(result: Round, metric: Any) -> float | None:
    return getattr(result, metric) if result.HasField(metric) else None


def _chart(run: Run, metric: str) -> Chart | None:
    scores = ((one.number, _score(one, metric)) for one in run.rounds)
    points = [(number, round(score * 100, 2)) for number, score in scores if score is not None]
    return lay_out_chart([Line(metric, points)], unit="%", counted="round")


def _csv_row(result: Round) -> list[object]:
    scores = (_score(result, metric) for metric in _METRICS)
    nodes = " ".join(result.selected), " ".join(result.answered)
    return [result.number, *scores, result.seconds, result.traffic_bytes, *nodes]
