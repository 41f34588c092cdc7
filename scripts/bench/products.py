"""Measures how many values in model-written product messages come out right, as devices.py does.

Usage: python -m scripts.bench.products [MESSAGES.jsonl] [--errors]

The default is products.jsonl, whose products are left out of training and of error analysis.
"""

import argparse
from pathlib import Path
from typing import Any

from scripts.attribute_training.product_messages import UNKNOWN, ProductMessage, read_messages
from scripts.bench.devices import score

from sensegate_models.attributes.vocabulary import OTHER

_TEST_SET = Path(__file__).with_suffix(".jsonl")


def as_case(message: ProductMessage) -> dict[str, Any]:
    measured = [one for one in message.fields if one.label not in (OTHER, UNKNOWN)]
    return {
        "source": message.product,
        "payload": message.payload,
        "expected": [[one.label, one.expected] for one in measured],
        "unscored": [one.context.name for one in message.fields if one.label == UNKNOWN],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, nargs="?", default=_TEST_SET)
    parser.add_argument("--errors", action="store_true", help="List what is missed or wrong.")
    arguments = parser.parse_args()
    if arguments.errors and arguments.file.resolve() == _TEST_SET.resolve():
        parser.error("the test set must stay unread. Give another file.")
    score(list(map(as_case, read_messages(arguments.file)))).report("values", arguments.errors)


if __name__ == "__main__":
    main()
