"""The data of charts, the spans that they cover, and how values are written."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sensegate_common.errors import UserError
from sensegate_common.web.charts import Line, lay_out_chart
from sensegate_common.web.formatting import format_age, format_value
from sensegate_common.web.spans import choose_span

HOUR, DAY = 3600, 86400


def runs_of(times):
    (line,) = lay_out_chart([Line("a", [(time, 1.0) for time in times])])["lines"]
    return [(run[0][0], run[-1][0]) for run in line["runs"]]


def test_a_line_breaks_where_readings_are_missing():
    twenty_days = [time for time in range(0, 20 * DAY, 300) if not 8 * DAY < time < 10 * DAY]
    assert runs_of(twenty_days) == [(0, 8 * DAY), (10 * DAY, 20 * DAY - 300)]
    assert runs_of([hour * HOUR for hour in (0, 1, 2, 4, 5)]) == [(0, 7200), (14400, 18000)]
    assert runs_of([0, 30 * DAY]) == [(0, 0), (30 * DAY, 30 * DAY)]


def test_bursts_and_a_slower_rate_are_no_gaps():
    assert len(runs_of([600 * burst + lag for burst in range(40) for lag in (0, 1)])) == 1
    assert len(runs_of([*range(0, 3000, 10), *range(3000, 30_000, 600)])) == 1


def test_a_long_line_is_thinned_and_keeps_its_spike_and_its_untrusted_point():
    points = [(x, 100.0 * (x == 7777), "untrusted" if x == 99 else None) for x in range(20_000)]
    dots, line = lay_out_chart([Line("a", points)], "power", "W")["lines"]
    assert dots["runs"] == [[[99, 0, "0 W", "untrusted"]]]
    assert len(line["runs"][0]) < 900 and [7777, 1, "100 W"] in line["runs"][0]


@given(st.lists(st.floats(), max_size=20), st.sampled_from([0, 12345.678, 8e11]))
def test_any_numbers_stay_inside_an_axis_whose_labels_differ(values, offset):
    values = [value + offset for value in values]
    chart = lay_out_chart([Line("a", enumerate(values))])
    assert bool(chart) == any(abs(value) < 1e300 for value in values)
    if chart:
        assert all(0 <= point[1] <= 1 for run in chart["lines"][0]["runs"] for point in run)
        assert 2 <= len({label for _, label in chart["ticks"]}) == len(chart["ticks"]) <= 7


@pytest.mark.parametrize("value", [0, 1.23e-6, 22.5, 8e11])
def test_the_axis_of_a_constant_has_its_scale_and_its_sign(value):
    ticks = lay_out_chart([Line("a", [(0, value), (60, value)])])["ticks"]
    low, *_, high = (float(label.replace(",", "")) for _, label in ticks)
    assert 0.9 * value <= low <= value < high <= (1.1 * value or 1)


def test_a_state_is_charted_in_words():
    chart = lay_out_chart([Line("door", [(0, True), (60, False)])], "contact")
    assert chart["stepped"] and chart["ticks"] == [[0, "closed"], [1, "open"]]


@pytest.mark.parametrize(
    ("value", "attribute", "unit", "text"),
    [
        (12345.678, "energy", "kWh", "12,345.678 kWh"),
        (1234567.1 + 0.2, "energy", "kWh", "1,234,567.3 kWh"),
        (52.5200066, "latitude", None, "52.5200066"),
        (21.299999237060547, "temperature", "degC", "21.3 degC"),
        (1 / 3000, "other", None, "0.00033333"),
        (1200.0, "co2", "ppm", "1,200 ppm"),
        (2**63, "other", None, "9223372036854775808"),
        (1200, "co2", "ppm", "1,200 ppm"),
        (7.2222222222, "temperature", "degC", "7.2222 degC"),
        (1019.303089, "pressure", "hPa", "1,019.303 hPa"),
        (619.46875, "co2", "ppm", "619.469 ppm"),
        (1234567.8912, "energy", "kWh", "1,234,567.8912 kWh"),
        (0.00123456, "energy", "kWh", "0.00123456 kWh"),
        (151.2092955, "longitude", "deg", "151.2092955 deg"),
        (-0.0, "other", None, "0"),
        (True, "contact", None, "open"),
        (0.25, "occupancy", None, "25% occupied"),
        (False, "other", None, "false"),
        (None, "co2", "ppm", "no value"),
    ],
)
def test_a_value_keeps_its_digits(value, attribute, unit, text):
    assert format_value(value, attribute, unit) == text


def test_a_time_in_the_future_is_not_now():
    assert [format_age(then, 0) for then in (-7300, 5, 2 * DAY)] == ["2 h ago", "now", "in 2 d"]


def test_spans_cover_every_reading_once():
    times = [0.5 + 5000 * step for step in range(100)]
    assert choose_span({}, times[0], times[-1]).name == "week"
    query, seen = {"span": "day"}, []
    while query:
        span = choose_span(query, times[0], times[-1])
        seen = [time for time in times if span.start < time <= span.end] + seen
        query = span.earlier and query | {"end": str(span.earlier)}
    assert seen == times and span.later == span.end + DAY
    with pytest.raises(UserError, match="none of hour, day"):
        choose_span({"span": "eon"}, 0, 1)
