from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sensegate_models.privacy.aggregates import circular_mean, is_active
from sensegate_models.privacy.buckets import bucket_of
from sensegate_models.privacy.levels import coarsen
from sensegate_models.privacy.spans import MAX_SPANS, Spans


@given(st.floats(-1e12, 1e12), st.sampled_from([(1, 100), (2, 10)]))
def test_rounding_goes_to_the_nearest_step(value, level_and_step):
    level, step = level_and_step
    rounded = coarsen(value, level)
    assert rounded % step == 0
    assert abs(rounded - value) <= step / 2


@pytest.mark.parametrize("level", range(5))
@pytest.mark.parametrize(
    ("zone", "day"),
    [
        ("Europe/London", "2026-03-29"),
        ("Europe/London", "2026-10-25"),
        ("Asia/Kathmandu", "2026-12-31"),
        ("Australia/Lord_Howe", "2026-04-05"),
        ("Australia/Lord_Howe", "2026-10-04"),
        ("America/Santiago", "2026-09-06"),
        ("America/Havana", "2026-11-01"),
        ("America/St_Johns", "2009-11-01"),
        ("Pacific/Apia", "2011-12-30"),
    ],
)
def test_buckets_tile_time_across_clock_changes(zone, day, level):
    zone = ZoneInfo(zone)
    middle = int(datetime.fromisoformat(day).replace(tzinfo=zone).timestamp())
    previous = bucket_of(middle - 90_000, level, zone)
    for time in range(middle - 90_000, middle + 90_000, 240):
        span = bucket_of(time + 0.5, level, zone)
        assert span[0] <= time < span[1]
        assert span == previous or span[0] == previous[1]
        previous = span


def test_buckets_follow_the_local_calendar():
    zone = ZoneInfo("Europe/London")
    start, end = bucket_of(datetime(2026, 10, 25, 12, tzinfo=zone).timestamp(), 2, zone)
    assert end - start == 25 * 3600
    assert bucket_of(0, 3, ZoneInfo("Asia/Kolkata")) == (-1800, 1800)


@given(st.lists(st.tuples(st.integers(0, 60), st.integers(1, 5))))
def test_spans_cover_exactly_what_was_added(added):
    spans = Spans()
    for start, length in added:
        spans.add((start, start + length))
    covered = {at for start, length in added for at in range(start, start + length)}
    assert {at for at in range(70) if spans.overlaps((at, at + 1))} == covered


def test_full_spans_give_up_their_smallest_gaps():
    spans = Spans([(-1000, -999)])
    starts = range(0, 6 * MAX_SPANS, 3)
    for start in starts:
        spans.add((start, start + 1))
    assert len(spans.spans) == MAX_SPANS
    assert all(spans.overlaps((start, start + 1)) for start in starts)
    assert not spans.overlaps((-999, 0))


def test_directions_average_on_the_circle():
    assert circular_mean([350, 10]) == 0
    assert circular_mean([340, 0]) == 350
    assert circular_mean([90, 270]) is None


def test_states_are_flags_counts_or_words():
    assert all(is_active(state) is True for state in (True, 3, "Open", " ON", "not closed"))
    assert all(is_active(state) is False for state in (False, 0, "closed", "no_motion"))
    assert all(is_active(state) is None for state in (None, -1, float("nan"), "unavailable"))
