"""Trains the bundled attribute classifier, and scores it on vendors that it has not seen.

Usage: python scripts/train_attributes.py FOLDER, where FOLDER holds attributes.csv.
Needs scikit-learn.
"""

import json
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np
from sklearn.metrics import f1_score
from sklearn.model_selection import GroupKFold
from sklearn.neural_network import MLPClassifier

from sensegate_edge.formats.table import open_table
from sensegate_models.attributes.classifier import (
    BUNDLED_WEIGHTS,
    AttributeClassifier,
    AttributeModel,
    Guess,
)
from sensegate_models.attributes.paper_features import paper_features
from sensegate_models.attributes.vocabulary import OTHER
from sensegate_models.network import Network
from sensegate_models.runtimes import open_runtime

HIDDEN_UNITS = 25
WANTED_PRECISION = 0.9
FOLDS = 4


class Labelled(NamedTuple):
    vendor: str
    name: str
    value: object
    label: str


def read_split(folder: Path, split: str) -> list[Labelled]:
    with open_table(folder / "attributes.csv") as table:
        rows = [dict(zip(table.columns, cells, strict=True)) for _, cells in table.rows()]
    return [
        Labelled(row["vendor"], row["name"], read_value(row["example_value"]), row["label"])
        for row in rows
        if row["split"] == split
    ]


def read_value(text: str) -> object:
    try:
        return json.loads(text)
    except ValueError:  # long values are cut short
        return text.strip('"')


def fit(fields: list[Labelled]) -> AttributeModel:
    """A model that always gives its likeliest answer."""
    rows = paper_features([(field.name, field.value) for field in fields])
    centre = rows.mean(axis=0)
    perceptron = MLPClassifier(
        (HIDDEN_UNITS,),
        "logistic",
        alpha=0.01,
        learning_rate_init=0.02,
        max_iter=600,
        random_state=0,
    ).fit(rows - centre, [field.label for field in fields])
    hidden, output = perceptron.coefs_
    hidden_bias, output_bias = perceptron.intercepts_
    # The centring is folded into the bias, so the network takes the features as they are.
    network = Network(hidden, hidden_bias - centre @ hidden, output, output_bias, "sigmoid")
    return AttributeModel(network, tuple(map(str, perceptron.classes_)), threshold=0.0)


def guess(model: AttributeModel, fields: list[Labelled]) -> list[Guess]:
    classifier = AttributeClassifier(open_runtime(), model)
    return classifier.classify([(field.name, field.value) for field in fields])


def choose_threshold(fields: list[Labelled]) -> float:
    """The lowest confidence that reaches the wanted precision on held-out training vendors."""
    named: list[tuple[float, bool]] = []
    for kept, held in GroupKFold(FOLDS).split(fields, groups=[field.vendor for field in fields]):
        unseen = [fields[index] for index in held]
        guesses = guess(fit([fields[index] for index in kept]), unseen)
        named += [
            (confidence, attribute == field.label)
            for (attribute, confidence), field in zip(guesses, unseen, strict=True)
            if attribute != OTHER
        ]
    confidences, right = np.array(sorted(named, reverse=True)).T
    precision = right.cumsum() / np.arange(1, len(right) + 1)
    return round(float(confidences[precision >= WANTED_PRECISION].min()), 2)


def score(model: AttributeModel, fields: list[Labelled]) -> str:
    distinct = list({(field.name, field.label): field for field in reversed(fields)}.values())
    truth = np.array([field.label for field in distinct])
    answers = np.array([attribute for attribute, _ in guess(model, distinct)])
    right = answers == truth
    return (
        f"threshold {model.threshold:.2f}, {len(distinct)} names: accuracy {right.mean():.1%}, "
        f"macro-F1 {f1_score(truth, answers, average='macro'):.2f}, "
        f"precision {right[answers != OTHER].mean():.1%}, recall {right[truth != OTHER].mean():.1%}"
    )


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--out", type=click.Path(path_type=Path), default=BUNDLED_WEIGHTS)
def main(folder: Path, out: Path) -> None:
    train, test = read_split(folder, "train"), read_split(folder, "test")
    plain = fit(train)
    cautious = replace(plain, threshold=choose_threshold(train))
    cautious.save(out)
    click.echo(score(plain, test))
    click.echo(score(cautious, test))


if __name__ == "__main__":
    main()
