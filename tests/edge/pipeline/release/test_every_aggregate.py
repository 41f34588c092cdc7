"""What every kind of aggregate must do."""

import math
from typing import get_args

import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sensegate_edge.core.readings import NOWHERE
from sensegate_edge.pipeline.release.aggregates import AGGREGATES, Stream
from sensegate_edge.pipeline.release.meters import MeterTotals
from sensegate_models.attributes.vocabulary import Kind

# For each kind: one stream's values, their result, and what that merges to with a result of 20.
EXAMPLES = {
    "level": ([1, 2, 6], 3, 11.5),
    "label": ([1, 2, 6], 3, 11.5),
    "state": (["on", False, 3, "closed"], 0.5, 10.25),
    "direction": ([330, 10], 350, 5),
    "meter": ([100, 101, 104], 4, 24),
}
every_kind = pytest.mark.parametrize("kind", get_args(Kind))
any_values = st.lists(st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=3))


def new(kind):
    stream = Stream(NOWHERE, "device", "attribute", None, None, kind, None)
    return AGGREGATES[kind](stream, (0, 3600), MeterTotals(), "topic", None, False)


def add(aggregate, values):
    return sum(map(aggregate.add, values))


@every_kind
def test_it_gives_and_merges_the_expected_figures(kind):
    values, result, merged = EXAMPLES[kind]
    aggregate = new(kind)
    assert aggregate.result() is None
    assert add(aggregate, values) == len(values)
    if kind == "meter":
        aggregate.add_increase(values[-1] - values[0])
    assert aggregate.result() == pytest.approx(result)
    assert aggregate.merge([result, 20]) == pytest.approx(merged)


@every_kind
@given(values=any_values)
def test_any_values_are_counted_and_give_a_finite_result_that_a_snapshot_keeps(kind, values):
    aggregate = new(kind)
    assert add(aggregate, values) == aggregate.count
    result = aggregate.result()
    assert result is None or math.isfinite(result)
    saved = orjson.loads(orjson.dumps(aggregate.dump()))
    restored = AGGREGATES[kind](aggregate.stream, aggregate.span, aggregate.meters, *saved)
    assert restored.result() == result
