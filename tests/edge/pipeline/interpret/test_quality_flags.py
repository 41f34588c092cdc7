"""A source's own quality flags mark the values that they cover, and only where they surely are."""

from datetime import UTC

import orjson
import pytest

from sensegate_edge.core.readings import Message
from sensegate_edge.pipeline.interpret import Interpreter
from sensegate_models.attributes.vocabulary import STANDARD
from sensegate_models.runtimes import open_runtime

RUNTIME = open_runtime("numpy")


def flagged(document, interpreter=None):
    interpreter = interpreter or Interpreter(RUNTIME, UTC, STANDARD)
    samples = interpreter.interpret(Message("t", orjson.dumps(document), 1.8e9))
    return [one.layout.fields[at].path for one in samples for at in one.bad_quality]


@pytest.mark.parametrize(
    ("key", "good", "bad"),
    [
        ("quality", "GOOD", "BAD"),
        ("quality", "Uncertain", "BadSensorFailure"),
        ("quality", 0, 0x8000_0000),
        ("q", True, False),
        ("StatusCode", {"Code": 0}, {"Code": 0x808C_0000 - 2**32}),
        ("statusCode", "0x00000000", "0x80320000"),
        ("valid", 1, 0),
        ("status", "alarm", "fault"),
        ("statusFlags", [True, False, False, False], [False, True, False, False]),
        ("statusFlags", "1000", "0100"),
        ("statusFlags", {"fault": False}, {"fault": True}),
        ("reliability", "no-fault-detected", "open-loop"),
    ],
)
def test_a_flag_covers_its_own_value(key, good, bad):
    interpreter = Interpreter(RUNTIME, UTC, STANDARD)

    def points(*flags):
        return {"id": "a", "points": [{"name": "co2", "value": 600, key: one} for one in flags]}

    assert flagged(points(good, good, good), interpreter) == []
    assert flagged(points(good, good, bad), interpreter) == ["/points/2/value"]


@pytest.mark.parametrize(
    ("document", "paths"),
    [
        ({"device": "a", "ts": 1.7e9, "valid": False, "co2": 1, "rh": 2}, ["/co2", "/rh"]),
        ({"co2": 600, "temp": 21, "temp_valid": False}, ["/temp"]),
        ({"valid": False, "lat": 1.5, "lon": 2.5, "temp": 21}, ["/lat", "/lon"]),
        ({"co2": 1900, "quality": "bad"}, []),
        ({"co2": 1900, "air_quality": "bad"}, []),
        ({"status": "fault", "power": 0, "voltage": 230}, []),
        ({"status": False, "power": 0}, []),
        ({"temp": 21, "quality": 0}, []),
        (
            {"ts": 1.7e9, "co2": 600, "rh": {"value": 0, "time": 1.7e9, "quality": "bad"}},
            ["/rh/value"],
        ),
    ],
)
def test_what_a_flag_covers(document, paths):
    assert flagged(document) == paths


def test_zero_is_bad_only_from_a_source_that_sends_192_for_good():
    first, second = Interpreter(RUNTIME, UTC, STANDARD), Interpreter(RUNTIME, UTC, STANDARD)
    point = {"name": "co2", "value": 600}
    assert flagged({**point, "quality": 0}, first) == []
    assert flagged({**point, "quality": 192}, first) == []
    second.restore(first.snapshot())
    assert flagged({**point, "quality": 0}, second) == ["/value"]
