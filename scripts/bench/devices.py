"""Measures how many values in whole device messages come out with the right attribute and number.

Usage: python -m scripts.bench.devices DEVICES.jsonl [--part N] [--errors]

Each line has a `source`, a `payload`, the `expected` [attribute, value] pairs, and the names of
fields that are `unscored`. The sources are dealt into three parts by a hash of their names. Part 2
is the test set: its messages are never read, and `--errors` refuses to show them.
"""

import argparse
import hashlib
import json
import re
import time
from datetime import UTC
from math import isclose
from pathlib import Path
from typing import Any, NamedTuple

from scripts.bench.attribute_tally import AttributeTally

from sensegate_edge.core.readings import BadMessageError, Message
from sensegate_edge.pipeline.interpret import Interpreter
from sensegate_models.attributes.vocabulary import STANDARD
from sensegate_models.runtimes import open_runtime

PARTS = 3
TEST_PART = 2


class Reading(NamedTuple):
    attribute: str
    value: float
    path: str
    name: str


def load_part(path: Path, part: int | None) -> list[dict[str, Any]]:
    """The cases of one part, or all of them."""
    cases = [json.loads(line) for line in path.read_text("utf-8").splitlines()]
    names = {case["source"] for case in cases}
    sources = sorted(names, key=lambda name: hashlib.sha256(name.encode()).digest())
    chosen = sources if part is None else sources[part::PARTS]
    return [case for case in cases if case["source"] in chosen]


def measurements(payload: str) -> list[Reading]:
    """The numeric readings of a message, as a gateway that has seen nothing else gives them."""
    interpreter = Interpreter(open_runtime("auto"), UTC, STANDARD)
    try:
        explained = list(interpreter.explain(Message("", payload.encode(), time.time())))
    except BadMessageError:
        return []
    return [
        Reading(one.attribute, value, one.path or "", meaning.name)
        for sample, meanings in explained
        for one, value, meaning in zip(sample.layout.fields, sample.values, meanings, strict=True)
        if STANDARD[one.attribute].kind not in ("label", "state") and isinstance(value, int | float)
    ]


def score(cases: list[dict[str, Any]]) -> AttributeTally:
    """Match each expected value with one reading, within 1%. A reading left over is wrong."""
    tally = AttributeTally()
    for case in cases:
        readings = sorted(measurements(case["payload"]), key=lambda one: _is_unscored(one, case))
        # A null value matches any number and is not scored, so those take what is left.
        for attribute, value in sorted(case["expected"], key=lambda pair: pair[1] is None):
            match = next((one for one in readings if _matches(one, attribute, value)), None)
            if match:
                readings.remove(match)
                tally.right += value is not None
            elif value is not None:
                tally.missed.append(f"{case['source']}: {attribute} {value}")
        tally.wrong += [
            f"{case['source']}: {one.path} as {one.attribute} {one.value}"
            for one in readings
            if not _is_unscored(one, case)
        ]
    return tally


def _matches(reading: Reading, attribute: str, value: float | None) -> bool:
    return reading.attribute == attribute and (
        value is None or isclose(reading.value, value, rel_tol=0.01, abs_tol=1e-6)
    )


def _is_unscored(reading: Reading, case: dict[str, Any]) -> bool:
    last_step = re.split(r"[/@]", reading.path)[-1]
    return not {reading.name, last_step}.isdisjoint(case["unscored"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--part", type=int, choices=range(PARTS))
    parser.add_argument("--errors", action="store_true", help="List what is missed or wrong.")
    arguments = parser.parse_args()
    if arguments.errors and arguments.part in (None, TEST_PART):
        parser.error("the test set must stay unread. Give --part 0 or --part 1.")
    score(load_part(arguments.file, arguments.part)).report("values", arguments.errors)


if __name__ == "__main__":
    main()
