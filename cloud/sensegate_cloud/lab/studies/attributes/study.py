"""Runs `sensegate study attributes`: compares classifiers of what a message's field means.

Each classifier is scored on a labelled table's test rows, and its confusion matrix is plotted.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from sklearn.metrics import confusion_matrix

from sensegate_cloud.lab.studies.attributes.classifiers import paper_answers, sensegate_answers
from sensegate_cloud.lab.studies.attributes.dataset import (
    distinct,
    read_fields,
    unlabelled_attributes,
)
from sensegate_cloud.lab.studies.attributes.metrics import scores
from sensegate_cloud.lab.studies.report import Report
from sensegate_common.errors import UserError
from sensegate_models.attributes.vocabulary import STANDARD

OURS = "sensegate"


def run_study(table: Path, out: Path) -> list[dict[str, object]]:
    """Write tables and confusion matrices to `out`, and return a row of metrics for each model."""
    fields = read_fields(table)
    train = [field for field in fields if field.split == "train"]
    test = distinct(field for field in fields if field.split == "test")
    if not test or len({field.label for field in train}) < 2:
        raise UserError(
            f"{table} has {len(train)} rows to train on and {len(test)} to test on. The study "
            "needs a test row, and training rows with two labels. Add rows, or a split column."
        )
    labels = [field.label for field in test]
    ours = sensegate_answers(test, unlabelled_attributes(fields))
    answers = {**paper_answers(train, test), OURS: ours}
    rows: list[dict[str, object]] = [
        {"model": model, "names": len(test), **scores(labels, *given)}
        for model, given in answers.items()
    ]
    report = Report(out)
    report.table("scores", rows)
    report.table(
        "answers",
        [
            {"name": field.context.name, "label": field.label}
            | {model: given.attributes[index] for model, given in answers.items()}
            for index, field in enumerate(test)
        ],
    )
    for model, given in answers.items():
        _draw_confusion(report, model, labels, given.attributes)
    return rows


def _draw_confusion(
    report: Report, model: str, labels: Sequence[str], answers: Sequence[str]
) -> None:
    present = {*labels, *answers}
    names = [name for name in STANDARD if name in present]
    counts = confusion_matrix(labels, answers, labels=names)
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    side = 4 + len(names) * 0.2
    with report.plot(f"confusion-{model}", side + 1, side) as figure:
        axes = figure.subplots()
        image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
        for row, column in np.argwhere(counts):
            colour = "white" if shares[row, column] > 0.5 else "black"
            count = str(counts[row, column])
            axes.text(column, row, count, ha="center", va="center", size=6, color=colour)
        axes.set_xticks(range(len(names)), names, rotation=90)
        axes.set_yticks(range(len(names)), names)
        axes.set(xlabel="Answer", ylabel="Label", title=f"{model}: distinct test names")
        figure.colorbar(image, shrink=0.6, label="Share of the label's names")
