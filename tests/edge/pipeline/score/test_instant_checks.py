"""Instant checks, on the reading in hand."""

from math import inf, nan

import numpy as np
import pytest

from sensegate_edge.core.readings import UNKNOWN
from support.scoring import HOUR, START, feed, new_scorer

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def reasons(attribute, values, period=60):
    scorer = new_scorer()
    return [
        feed(scorer, START + index * period, **{attribute: value})[0].reason
        for index, value in enumerate(values)
    ]


@pytest.mark.parametrize(
    ("attribute", "values", "expected"),
    [
        ("humidity", [50, 140, -3, nan, inf, 51], [None, *["out of range"] * 4, None]),
        ("temperature", [21, -127, -9999.0, 21], [None, "error code", "error code", None]),
        ("temperature", [21, 70, 21.1], [None, "impossible step", None]),
        ("temperature", [21, 70, 70, 70, 70], [None, *["impossible step"] * 4]),
        ("energy", [10, 65535, 65536], [None] * 3),
        ("power", [100, -(2**31)], [None, "error code"]),
        ("power", [32760, 32767, 100, 32767], [None, None, None, "error code"]),
        ("illuminance", [0, 40_000, 0], [None] * 3),
    ],
)
def test_instant_checks(attribute, values, expected):
    assert reasons(attribute, values) == expected


def test_a_pipe_that_really_jumps_is_doubted_only_the_first_time():
    cycle = [20 + index / 10 for index in range(20)] + [60 + index / 10 for index in range(20)]
    assert reasons("temperature", cycle * 4).count("impossible step") == 2


def test_a_sensor_that_jumps_all_the_time_is_never_believed():
    values = np.random.default_rng(0).choice([22, 68, 115], 600) + np.arange(600) / 100
    assert reasons("temperature", values.tolist())[50:].count(None) < 10


def test_a_large_change_over_hours_is_possible():
    assert reasons("temperature", [5, 30, 8], period=6 * HOUR) == [None] * 3


def test_what_is_not_a_number_or_not_a_quantity_is_unknown():
    judgements = feed(new_scorer(), START, temperature="hot", co2=None, other=-9999, leak=True)
    assert judgements == (UNKNOWN,) * 4
