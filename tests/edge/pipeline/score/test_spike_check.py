"""Spikes, bursts of noise, power-on values and baselines, judged reading by reading."""

import numpy as np
import pytest

from sensegate_edge.core.readings import Field, Sample, layout_of
from support.scoring import DAY, HOUR, START, feed, new_scorer

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def calm(level, noise, count=24, seed=0):
    return (level + np.random.default_rng(seed).normal(0, noise, count)).round(2).tolist()


def judge(attribute, values, period=600):
    scorer = new_scorer("numpy")
    return [
        feed(scorer, START + index * period, **{attribute: value})[0]
        for index, value in enumerate(values)
    ]


def marked(judgements):
    """The indexes that are untrusted as they arrive, and those that aggregates leave out."""
    live = [index for index, one in enumerate(judgements) if one.verdict == "untrusted"]
    final, held = set(live), []
    for index, one in enumerate(judgements):
        if one.settles:
            final = final | set(held) if one.settles == "untrusted" else final - set(held)
        if one.settles or not one.provisional:
            held = []
        if one.provisional:
            held.append(index)
    return live, sorted(final)


@pytest.mark.parametrize("period", [10, 600])
@pytest.mark.parametrize(
    ("attribute", "level", "noise", "glitch", "is_extreme"),
    [
        ("temperature", 21, 0.03, 24, False),
        ("temperature", 21, 0.03, 0, True),
        ("humidity", 45, 0.3, 60, False),
        ("co2", 600, 8, 1200, False),
        ("co2", 600, 8, 5000, True),
        ("pm2_5", 6, 1, 300, False),
        ("pm2_5", 6, 1, 21_000, True),
        ("pressure", 1008, 0.05, 680, True),
        ("voltage", 231, 0.8, 2310, True),
        ("power", 80, 5, 90_000, True),
        ("illuminance", 300, 10, 40_000, False),
        ("ph", 7.2, 0.02, 1.5, True),
        ("fill_level", 62, 0.2, 0, False),
        ("flow_rate", 1.2, 0.1, 4000, True),
    ],
)
def test_a_lone_spike_is_left_out_and_its_neighbours_in_time_are_not(
    attribute, level, noise, glitch, is_extreme, period
):
    values = [*calm(level, noise), glitch, *calm(level, noise, seed=1)]
    assert marked(judge(attribute, values, period)) == ([24] if is_extreme else [], [24])


@pytest.mark.parametrize(
    ("attribute", "level", "noise", "event"),
    [
        pytest.param("power", 1.5, 0.1, [2200], id="kettle"),
        pytest.param("power", 2, 0.1, [1900, 150, 2000, 90, 2100, 300, 1800], id="washing"),
        pytest.param("humidity", 48, 0.3, [91, 74, 63, 56, 52, 50], id="shower"),
        pytest.param("temperature", 21, 0.03, [16.5, 19.8, 20.5, 20.8], id="opened window"),
        pytest.param("co2", 450, 6, [900, 1400, 1850, 2100, 1200, 700, 520], id="full room"),
        pytest.param("pm2_5", 5, 1, [420, 230, 110, 50, 20], id="cooking"),
        pytest.param("solar_radiation", 800, 5, [150, 850, 120, 900, 200], id="clouds"),
        pytest.param("illuminance", 3, 0.3, [700], id="lamp"),
        pytest.param("temperature_setpoint", 16, 0, [30], id="boost"),
        pytest.param("position", 0, 0, [100, 0, 100, 0, 100], id="valve"),
    ],
)
def test_an_everyday_event_is_true(attribute, level, noise, event):
    values = [*calm(level, noise), *event, *calm(level, noise, seed=1)]
    assert marked(judge(attribute, values)) == ([], [])


def test_a_spike_is_scaled_to_the_streams_own_steps():
    def final(noise):
        return marked(judge("temperature", [*calm(10, noise), 13, 10, 10.1]))[1]

    assert (final(0.05), final(1)) == ([24], [])


def test_a_spike_that_is_sent_again_or_lasts_two_readings_is_still_one():
    for glitch in ([9000, 9000, 9000], [9000, 8700]):
        final = marked(judge("pm2_5", [*calm(6, 1), *glitch, 6, 7], 60))[1]
        assert final == list(range(24, 24 + len(glitch)))


def test_a_sensor_that_reports_on_change_is_judged_by_how_soon_it_is_back():
    def final(seconds_away):
        scorer = new_scorer("numpy")
        series = [(index * 3000, 45 + index % 2) for index in range(12)]
        series += [(40_000, 70), (40_000 + seconds_away, 46)]
        return marked([feed(scorer, START + at, humidity=value)[0] for at, value in series])[1]

    assert (final(20), final(2 * HOUR)) == ([12], [])


def test_an_extreme_jump_that_lasts_is_restored_and_then_expected():
    cycle = [*calm(100, 5, 12), *calm(60_000, 50, 12)]
    assert marked(judge("power", cycle * 3)) == ([12], [])


def test_a_dip_that_the_neighbours_share_is_true():
    def final(dipping):
        scorer, judgements = new_scorer("numpy"), []
        for index in range(80):
            for room in range(3):
                value = 21 + np.sin(index / 20) - 3 * (index == 70 and room < dipping)
                [one] = feed(scorer, START + index * 600, str(room), temperature=float(value))
                judgements += [one] * (room == 0)
        return marked(judgements)[1]

    assert (final(1), final(3)) == ([70], [])


@pytest.mark.parametrize("seed", range(5))
def test_most_of_a_burst_of_noise_is_left_out_and_little_after_it(seed):
    burst = np.array(calm(600, 300, 20, seed)).clip(260)
    values = [*calm(600, 5), *burst.tolist(), *calm(600, 5, 30, 1)]
    final = set(marked(judge("co2", values, 60))[1])
    far = {24 + index for index in np.flatnonzero(np.abs(burst - 600) > 200)}
    assert len(final & far) >= len(far) / 2
    assert final <= set(range(24, 44))


def test_a_power_on_value_is_untrusted_for_as_long_as_it_lasts_and_blames_nothing():
    judgements = judge("temperature", [*calm(14, 0.1), *[85.0] * 70, *calm(14, 0.1)])
    assert marked(judgements) == (list(range(24, 94)),) * 2
    assert {one.reason for one in judgements[24:94]} == {"power-on value"}
    assert marked(judge("temperature", [85, 85, 12.1, 12.2])) == ([0, 1], [0, 1])


@pytest.mark.parametrize(
    "values", [[83.5, 84.5, 85.0, 85.0, 85.5, 85.0], [57, 64, 71, 78, 85.0, 90, 85.0, 80]]
)
def test_a_boiler_that_passes_85_is_sound(values):
    assert marked(judge("temperature", values)) == ([], [])


def test_a_first_reading_of_85_is_restored_if_the_next_is_near_it():
    assert marked(judge("temperature", [85.0, 84.6, 84.1])) == ([0], [])


@pytest.mark.parametrize(
    ("attribute", "level", "code"),
    [
        ("temperature", 0.3, 6553.1),
        ("temperature", 0.3, 654.86),
        ("temperature", 20, -327.68),
        ("power", 4, 65_531),
        ("power", 4, 429_496_729.1),
        ("voltage", 230, 3.4028235e38),
        ("pressure", 1000, -1.7976931348623157e308),
        ("co2", 500, 0),
    ],
)
def test_a_wrapped_integer_or_a_floats_limit_is_an_error_code_while_it_lasts(
    attribute, level, code
):
    judgements = judge(attribute, [*calm(level, 0.05), *[code] * 40, level])
    assert [one.reason for one in judgements[24:]] == ["error code"] * 40 + [None]


def test_a_co2_baseline_that_is_off_raises_one_alert_until_it_is_calibrated():
    scorer, rng, verdicts = new_scorer("numpy"), np.random.default_rng(0), {}
    for time in range(0, 8 * DAY, 1200):
        day, hour = divmod(time / HOUR, 24)
        value = (140 if day < 4 else 420) + max(0, 600 - 120 * abs(hour - 13)) + rng.normal(0, 5)
        [one] = feed(scorer, START + time, co2=round(value))
        verdicts.setdefault(day, set()).add(one.verdict)
    assert [(a.state, a.reason) for a in scorer.alerts] == [
        (state, "needs calibration") for state in ("raised", "cleared")
    ]
    assert (verdicts[2], verdicts[6]) == ({"untrusted"}, {"trusted"})


def test_a_setpoint_may_rest_for_weeks_after_a_busy_time():
    values = [*calm(45, 3, 100), *[40] * 60, 60]
    assert marked(judge("position", values, 1800)) == ([], [])


def test_a_value_that_its_source_flags_is_untrusted_and_teaches_nothing():
    scorer = new_scorer("numpy")
    fields = [("temperature", "degC"), ("leak", None), ("humidity", "%")]
    layout = layout_of(tuple(Field(name, None, unit, None) for name, unit in fields))
    reasons = []
    for index, (value, flagged) in enumerate([(21, ()), (70, (0, 1)), (21.1, ())]):
        time = START + index
        sample = Sample("a", time, time, "", layout, [value, True, 50], bad_quality=flagged)
        scorer.score(sample)
        reasons.append([one.reason for one in sample.judgements])
    assert reasons == [[None] * 3, [*["flagged by its source"] * 2, None], [None] * 3]


@pytest.mark.parametrize(("path", "reason"), [("/barometer", "out of range"), ("/duct", None)])
def test_only_a_barometer_cannot_read_zero(path, reason):
    sample = Sample("a", START, START, "", layout_of((Field("pressure", None, "hPa", path),)), [0])
    new_scorer("numpy").score(sample)
    assert sample.judgements[0].reason == reason


@pytest.mark.parametrize("seed", range(3))
def test_a_restart_at_any_reading_changes_no_verdict(seed):
    rng = np.random.default_rng(seed)
    values = rng.choice([20, 20.1, 20.2, 20.1, 20, 20.3, 24, 17, 45, 85], 60).tolist()
    scorer, history, found = new_scorer("numpy"), None, []
    for index, value in enumerate(values):
        found += feed(scorer, START + index * 300, temperature=value)
        history = scorer.changed_history() or history
        scorer.restore(scorer.snapshot(), history)
    assert found == judge("temperature", values, 300)


def test_a_real_jump_does_not_restore_the_power_on_value_before_it():
    values = [*calm(20, 0.05), 85.0, 24, 24.1, 24.2]
    assert marked(judge("temperature", values)) == ([24], [24])


def test_a_stream_that_has_never_moved_has_its_spikes_found():
    assert marked(judge("pm2_5", [*[2] * 12, 400, 2, 2])) == ([], [12])


def test_the_return_from_a_spike_is_neither_an_impossible_step_nor_the_start_of_a_trend():
    values = [*[20.0] * 12, 29.9, 19.8, *[19.8] * 12, 11, 19.8]
    assert marked(judge("temperature", values, 60))[1] == [12, 26]


@pytest.mark.parametrize("period", [60, 600])
@pytest.mark.parametrize(
    ("attribute", "level", "noise", "frozen"),
    [
        ("temperature", 22, 0.05, 0),
        ("humidity", 48, 0.3, 0),
        ("pressure", 1004, 0.05, 0),
        ("pm2_5", 7, 1, 999.9),
        ("power", 30, 1, 6553.5),
    ],
)
def test_a_wild_value_stays_untrusted_while_it_is_frozen_and_blames_nothing(
    attribute, level, noise, frozen, period
):
    values = [*calm(level, noise), *[frozen] * 30, *calm(level, noise, seed=1)]
    assert marked(judge(attribute, values, period)) == (list(range(24, 54)),) * 2


@pytest.mark.parametrize(("level", "noise"), [(850, 0), (122.15, 0), (870, 0.3)])
def test_a_broken_probe_is_not_accepted_however_long_it_lasts(level, noise):
    values = [*calm(22, 0.05), *calm(level, noise, 150), *calm(22, 0.05)]
    assert marked(judge("temperature", values)) == (list(range(24, 174)),) * 2


def test_a_value_that_stays_frozen_after_a_leap_is_called_stuck():
    scorer = new_scorer("numpy")
    for index, value in enumerate([*calm(22, 0.05), *[122.15] * 60]):
        [last] = feed(scorer, START + index * 600, temperature=value)
    assert (last.verdict, last.reason) == ("untrusted", "stuck")
    assert [alert.reason for alert in scorer.open_alerts()] == ["stuck"]


def test_a_probe_that_is_broken_from_the_start_is_marked_and_a_kiln_is_not():
    assert marked(judge("temperature", [850.0] * 30 + calm(22, 0.05)))[0] == list(range(30))
    assert marked(judge("temperature", list(map(float, range(20, 1100, 10)))))[1] == []


@pytest.mark.parametrize(("after", "left_out"), [(29, range(24, 44)), (33.9, ())])
def test_a_frozen_value_was_true_only_if_the_stream_goes_on_from_it(after, left_out):
    values = [*calm(22, 0.05), *[34.0] * 20, *calm(after, 0.05)]
    assert marked(judge("temperature", values))[1] == list(left_out)


def test_a_duct_may_rest_at_no_pressure():
    assert marked(judge("pressure", [*calm(2.5, 0.02), *[0] * 30], 60)) == ([], [])


@pytest.mark.parametrize(
    ("attribute", "level", "noise", "early", "later"),
    [
        ("pressure", 1004, 0.05, 880, 1010),
        ("voltage", 231, 0.5, 0, 170),
        ("co2", 600, 8, 4000, 900),
    ],
)
def test_a_spike_among_the_first_readings_is_found_and_hides_no_later_one(
    attribute, level, noise, early, later
):
    values = calm(level, noise, 40)
    values[3], values[25] = early, later
    assert marked(judge(attribute, values))[1] == [3, 25]


@pytest.mark.parametrize(
    ("attribute", "level", "glitch"), [("temperature", 21, 25), ("humidity", 55, 30)]
)
def test_a_step_that_is_too_fast_for_any_everyday_event_is_marked_as_it_arrives(
    attribute, level, glitch
):
    values = [*calm(level, 0.03), glitch, level, level]
    assert marked(judge(attribute, values, 60)) == ([24], [24])
    assert marked(judge(attribute, values, 600)) == ([], [24])


@pytest.mark.parametrize("glitch", [[24, 24.2], [23.5, 18]], ids=["same side", "both sides"])
def test_two_wrong_readings_in_a_row_are_both_left_out(glitch):
    assert marked(judge("temperature", [*calm(21, 0.03), *glitch, 21, 21])) == ([], [24, 25])


def test_the_windows_after_a_burst_of_noise_are_not_blamed():
    values = [*calm(21, 0.03, 42), *[25, 17] * 6, *calm(21, 0.03, 30)]
    assert max(marked(judge("temperature", values))[0]) == 53


def test_after_a_week_a_jump_far_beyond_the_streams_own_is_marked_as_it_arrives():
    def live(days):
        past = (21 + np.sin(np.arange(days * 72) / 11) / 3).round(2).tolist()
        return marked(judge("temperature", [*past, past[-1] - 4], 1200))[0]

    assert (live(1), live(8)) == ([], [8 * 72])


def test_a_jump_during_an_outage_or_the_other_way_excuses_no_glitch():
    scorer, past = new_scorer("numpy"), 21 + np.sin(np.arange(8 * 72) / 11) / 3
    past[30:100] += 6
    for index, value in enumerate(past.round(2).tolist()):
        if not 20 <= index < 30:
            feed(scorer, START + index * 1200, temperature=value)
    assert feed(scorer, START + 8 * DAY, temperature=25.0)[0].verdict == "untrusted"


FIRING = [24.1, 58.3, 66.0, 61.2, 55.4, 47.0, 39.1, 33.0, 29.2, 26.5, 25.0]


def test_a_boiler_may_fire():
    scorer = new_scorer("numpy")
    judgements = [
        feed(scorer, START + index * 300, "cellar/boiler", temperature=value)[0]
        for index, value in enumerate([*calm(24, 0.05), *FIRING])
    ]
    assert marked(judgements) == ([], [])


def test_a_thermometer_that_has_really_jumped_may_do_so_again_a_week_later():
    rest = (24 + np.sin(np.arange(7 * 288) / 46) / 3).round(2).tolist()
    live, final = marked(judge("temperature", [*calm(24, 0.05), *FIRING, *rest, *FIRING], 300))
    assert (live, final) == ([25, 26], [])
