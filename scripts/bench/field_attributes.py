"""Measures how many numeric fields of the development messages get the right attribute.

Usage: python -m scripts.bench.field_attributes [--errors]

The messages are in field_attributes.txt. Units and values are not scored.
"""

import argparse
import json
from pathlib import Path
from typing import Any

from scripts.bench.attribute_tally import AttributeTally
from scripts.bench.devices import measurements

from sensegate_models.attributes.vocabulary import OTHER

_UNSCORED = "?"


def _without_labels(node: Any, path: str, labels: dict[str, str]) -> Any:
    """The message as a device sends it. Each label goes into `labels`, under its JSON Pointer."""
    if isinstance(node, list):
        return [_without_labels(item, f"{path}/{i}", labels) for i, item in enumerate(node)]
    if not isinstance(node, dict):
        return node
    plain = {}
    for key, value in node.items():
        name, _, label = key.partition(">")
        if label:
            labels[f"{path}/{name}"] = label
        plain[name] = _without_labels(value, f"{path}/{name}", labels)
    return plain


def score() -> AttributeTally:
    tally = AttributeTally()
    for line in Path(__file__).with_suffix(".txt").read_text("utf-8").splitlines():
        if line.startswith("#"):
            continue
        labels: dict[str, str] = {}
        payload = json.dumps(_without_labels(json.loads(line), "", labels))
        answers = {reading.path: reading.attribute for reading in measurements(payload)}
        for path in labels | answers:
            label, answer = labels.get(path, OTHER), answers.get(path, OTHER)
            if label != _UNSCORED:
                tally.count(path, label, answer)
    return tally


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--errors", action="store_true", help="List what is missed or wrong.")
    score().report("fields", parser.parse_args().errors)


if __name__ == "__main__":
    main()
