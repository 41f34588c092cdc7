"""Trains the bundled attribute classifier on invented fields, and on TABLE's if one is given.

Usage: python -m scripts.train_attributes [TABLE], from the top of the repository.
TABLE is a table of labelled fields, as for `sensegate study attributes`. Only its `train` rows
are learned from. Needs the cloud extra.
"""

from collections.abc import Callable, Sequence
from pathlib import Path

import click
from scripts.attribute_training.fitting import AttributeTrainer
from scripts.attribute_training.generator import FieldGenerator

from sensegate_cloud.cli.printing import print_rows
from sensegate_cloud.lab.studies.attributes.classifiers import sensegate_answers
from sensegate_cloud.lab.studies.attributes.dataset import (
    LabelledField,
    distinct,
    read_fields,
    unlabelled_attributes,
)
from sensegate_cloud.lab.studies.attributes.metrics import scores
from sensegate_models.attributes.model import BUNDLED_WEIGHTS, AttributeModel

THRESHOLD = 0.7  # chosen on development messages
VENDOR_FOLDS = 4

Trial = tuple[AttributeModel, Sequence[LabelledField]]  # a model, and fields that it has not seen


def fit(trainer: AttributeTrainer, fields: Sequence[LabelledField]) -> AttributeModel:
    examples = [(field.context, field.label) for field in distinct(fields)]
    return trainer.model(examples, unlabelled_attributes(fields), THRESHOLD)


def leave_out(
    trainer: AttributeTrainer,
    fields: list[LabelledField],
    group_of: Callable[[LabelledField], object],
) -> list[Trial]:
    """Cross-validation: one model for each group, trained on all the other groups."""
    return [
        (
            fit(trainer, [field for field in fields if group_of(field) != group]),
            [field for field in fields if group_of(field) == group],
        )
        for group in dict.fromkeys(map(group_of, fields))
    ]


def score(title: str, trials: list[Trial], unlabelled: frozenset[str]) -> dict[str, object]:
    """The metrics over all trials, as a row of the printed table."""
    labels, answers, confidences = [], [], []
    for model, fields in trials:
        unseen = distinct(fields)
        labels += [field.label for field in unseen]
        given = sensegate_answers(unseen, unlabelled, model)
        answers += given.attributes
        confidences += given.confidences
    figures = scores(labels, answers, confidences)
    return {"scored_on": title, "names": len(labels), **figures}


@click.command(help=__doc__)
@click.argument("table", required=False, type=click.Path(exists=True, path_type=Path))
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), default=BUNDLED_WEIGHTS)
@click.option("--invented", default=800_000, type=click.IntRange(1000), help="Fields to invent.")
@click.option("--folds", is_flag=True, help="Score by leaving out training vendors and sources.")
@click.option("--test", is_flag=True, help="Score on the table's test rows.")
def main(table: Path | None, out: Path, invented: int, folds: bool, test: bool) -> None:
    fields = read_fields(table) if table else []
    train = [field for field in fields if field.split == "train"]
    held_out = [field for field in fields if field.split == "test"]
    if (folds and not train) or (test and not held_out):
        raise click.UsageError("--folds needs a TABLE with train rows, and --test with test rows.")
    trainer = AttributeTrainer(FieldGenerator(seed=0).examples(invented))
    model = fit(trainer, train)
    model.save(out)
    click.echo(f"Wrote {out}", err=True)

    trials: dict[str, list[Trial]] = {}
    if folds:
        vendors = sorted({field.vendor for field in train})
        fold = {vendor: index % VENDOR_FOLDS for index, vendor in enumerate(vendors)}
        trials["vendors left out"] = leave_out(trainer, train, lambda field: fold[field.vendor])
        trials["sources left out"] = leave_out(trainer, train, lambda field: field.source)
    if test:
        trials["test"] = [(model, held_out)]
        trials["test, invented fields only"] = [(fit(trainer, []), held_out)]
    unlabelled = unlabelled_attributes(fields)
    if rows := [score(title, trial, unlabelled) for title, trial in trials.items()]:
        print_rows(rows, list(rows[0]), as_json=False, empty="")


if __name__ == "__main__":
    main()
