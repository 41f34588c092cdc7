"""Measures how many points of a building's control system get the right attribute.

Usage: python -m scripts.bench.points POINTS.csv BUILDING [--errors]

The table has the columns `building`, `name` and `class`. point_classes.txt gives each class its
attribute and plausible values. Each point is sent alone, as {"NAME": value}, with no unit.
"""

import argparse
import csv
import json
import time
import zlib
from datetime import UTC
from pathlib import Path

from scripts.bench.attribute_tally import AttributeTally

from sensegate_edge.core.readings import Message
from sensegate_edge.pipeline.interpret import Interpreter
from sensegate_models.attributes.vocabulary import OTHER, STANDARD
from sensegate_models.runtimes import open_runtime

TEST_BUILDING = "uva"

_UNSCORED = "?"
_UNLISTED = (OTHER, ["0", "1"])


def read_classes() -> dict[str, tuple[str, list[str]]]:
    """The attribute and the plausible values of each class."""
    classes: dict[str, tuple[str, list[str]]] = {}
    for line in Path(__file__).with_name("point_classes.txt").read_text("utf-8").splitlines():
        if not line.startswith("#"):
            head, _, names = line.partition(":")
            attribute, *values = head.split()
            classes |= dict.fromkeys(names.split(), (attribute, values))
    return classes


def score(table: Path, building: str) -> AttributeTally:
    classes, tally = read_classes(), AttributeTally()
    interpreter = Interpreter(open_runtime(), UTC, STANDARD)
    with table.open(encoding="utf-8", newline="") as file:
        points = [row for row in csv.DictReader(file) if row["building"] == building]
    for index, point in enumerate(points):
        label, values = classes.get(point["class"], _UNLISTED)
        if label == _UNSCORED:
            continue
        value = json.loads(values[zlib.crc32(point["name"].encode()) % len(values)])
        payload = json.dumps({point["name"]: value}).encode()
        samples = interpreter.interpret(Message(f"bms/{index}", payload, time.time()))
        found = (field.attribute for sample in samples for field in sample.layout.fields)
        answer = next((name for name in found if STANDARD[name].kind != "label"), OTHER)
        tally.count(point["name"], label, answer)
    return tally


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("building")
    parser.add_argument("--errors", action="store_true", help="List what is missed or wrong.")
    arguments = parser.parse_args()
    if arguments.errors and arguments.building == TEST_BUILDING:
        parser.error("the test building's names must stay unread.")
    score(arguments.file, arguments.building).report("fields", arguments.errors)


if __name__ == "__main__":
    main()
