"""A meter's glitches are marked and add nothing, and all that it really counted is kept."""

import random
from datetime import UTC
from math import inf

import numpy as np
import pytest
from scripts.bench import meters as bench
from scripts.bench.meter_series import EVENTS, LOADS, make_series

from sensegate_edge.core.readings import Field, MeterTotal, Sample, layout_of
from sensegate_edge.pipeline.release import PrivacySettings, ReleaseStage
from sensegate_edge.pipeline.release.meters import MeterSeries
from sensegate_edge.pipeline.score import Scorer
from sensegate_edge.pipeline.score.settings import ScoreSettings
from sensegate_edge.store.records import SAMPLES
from sensegate_models.attributes.vocabulary import STANDARD
from sensegate_models.runtimes import open_runtime

T0 = 1_772_409_600  # a midnight in UTC
STEP = 600


def new_parts():
    scorer = Scorer(ScoreSettings(), open_runtime("numpy"), STANDARD)
    return scorer, ReleaseStage(PrivacySettings(privacy="4434"), UTC, STANDARD, bytes(32))


def follow(restart_at=None, **columns):
    """Feed columns named attribute__channel, a row each 10 minutes. A first value None is skipped.

    Returns the marked rows of each column, and the first column's figure for each hour.
    """
    names = [name.partition("__") for name in columns]
    layout = layout_of(tuple(Field(a, c or None, STANDARD[a].unit, None) for a, _, c in names))
    (scorer, stage), releases = new_parts(), []
    marked = {name: [] for name in columns}
    for row, values in enumerate(zip(*columns.values(), strict=True)):
        time = T0 + row * STEP
        releases += stage.close(time)
        if row == restart_at:
            saved = scorer.snapshot(), scorer.changed_history(), stage.snapshot()
            scorer, stage = new_parts()
            scorer.restore(*saved[:2])
            stage.restore(saved[2])
        if values[0] is None:
            continue
        scorer.score(sample := Sample("meter", time, time, "", layout, list(values)))
        stage.add_to_bucket(*SAMPLES.decode(SAMPLES.encode([sample])))
        for name, judgement in zip(columns, sample.judgements, strict=True):
            marked[name] += [row] * (judgement.verdict == "untrusted")
    releases += stage.close(inf)
    given = sum(value is not None for value in next(iter(columns.values()))) * len(columns)
    assert sum(one.weight() for one in releases) + stage.withheld == given
    hours = {
        int(one.time - T0) // 3600: value
        for one in releases
        for field, value in zip(one.layout.fields, one.values, strict=True)
        if field[:2] == layout.fields[0][:2]
    }
    return marked, hours


def steady(start=7300.0, rows=72, step=0.1):
    return [round(start + row * step, 3) for row in range(rows)]


def changed(values, rows, change):
    return [change(value) if row in rows else value for row, value in enumerate(values)]


STEADY_HOURS = pytest.approx({0: 0.5} | dict.fromkeys(range(1, 12), 0.6))
GLITCHES = {
    "zero": lambda total: 0,
    "dip": lambda total: total - 40,
    "leap": lambda total: total + 655_360,
    "misread digit": lambda total: total + 100,
    "misread last digit": lambda total: total + 4,
    "lost decimal point": lambda total: total * 10,
}


@pytest.mark.parametrize("glitch", GLITCHES)
@pytest.mark.parametrize("rows", [[26], [29], [30], [28, 29, 30]])
def test_a_glitch_is_marked_and_moves_no_hour(glitch, rows):
    marked, hours = follow(energy=changed(steady(), rows, GLITCHES[glitch]))
    assert marked["energy"] == rows
    assert hours == STEADY_HOURS


@pytest.mark.parametrize("first", [0, 7100, 912_345.6])
def test_a_wrong_first_reading_adds_nothing(first):
    marked, hours = follow(energy=[first, *steady()[1:]])
    assert marked["energy"] == []
    assert hours == pytest.approx({0: 0.4} | dict.fromkeys(range(1, 12), 0.6))


@pytest.mark.parametrize("glitch", ["misread digit", "lost decimal point"])
def test_a_wrong_digit_is_no_replacement_although_it_counts_on_for_hours(glitch):
    marked, hours = follow(energy=changed(steady(), range(18, 48), GLITCHES[glitch]))
    assert (marked["energy"], hours) == (list(range(18, 48)), STEADY_HOURS)


def test_zeros_soon_after_a_reset_are_no_second_reset():
    totals = changed(steady()[:31] + steady(0.1, 41), [34, 35, 36], lambda _: 0)
    assert follow(energy=totals)[1] == STEADY_HOURS


def test_an_inverter_that_says_zero_all_night():
    day = steady(480, 30)
    totals = day + [day[-1]] * 6 + [0] * 54 + steady(day[-1], 30)
    marked, hours = follow(energy=totals)
    assert marked["energy"] == list(range(36, 90))
    assert sum(hours.values()) == pytest.approx(5.8)
    assert max(hours.values()) == pytest.approx(0.6)


@pytest.mark.parametrize("missing", [0, None], ids=["glitch", "outage"])
@pytest.mark.parametrize("has_power", [False, True])
def test_what_was_used_in_a_long_gap_goes_to_its_hours(missing, has_power):
    power = {"power": [600] * 72} if has_power else {}
    _, hours = follow(energy=changed(steady(), range(18, 57), lambda _: missing), **power)
    assert hours == STEADY_HOURS


@pytest.mark.parametrize(
    ("totals", "most_marks"),
    [
        (steady()[:31] + steady(0.1, 41), 0),
        (steady()[:31] + steady(0, 41), 1),
        ([round(total % 10_000, 3) for total in steady(9996.95)], 0),
        ([round(total % 65.536, 3) for total in steady(62.5)], 0),
        (steady()[:31] + steady(52_000, 41), 6),
        (steady()[:31] + steady(1200, 41), 6),
    ],
    ids=["reset", "reset to zero", "rollover", "16 bits", "replaced, higher", "replaced, lower"],
)
def test_a_new_count_carries_on_from_the_old(totals, most_marks):
    marked, hours = follow(energy=totals)
    assert len(marked["energy"]) <= most_marks
    assert hours == STEADY_HOURS


@pytest.mark.parametrize("name", ["energy", "energy__today"])
def test_a_daily_counter_is_sound_at_midnight_and_not_at_noon(name):
    marked, hours = follow(**{name: changed(steady(0, 144) * 3, [218], lambda _: 0)})
    assert marked[name] == [218]
    assert hours == pytest.approx({0: 0.5} | dict.fromkeys(range(1, 72), 0.6))


@pytest.mark.parametrize("start", [7300, 99_998.55], ids=["plain", "wraps both ways"])
def test_a_net_meter_runs_backwards(start):
    totals = steady(start, 24) + steady(start + 2.2, 24, -0.1) + steady(start, 24)
    totals = [round(total % 100_000, 3) for total in totals]
    marked, hours = follow(energy=changed(totals, [44], lambda _: 4120.5))
    assert marked["energy"] == [44]
    assert list(hours.values()) == pytest.approx([0.5] + [0.6] * 3 + [-0.6] * 4 + [0.6] * 4)


@pytest.mark.parametrize("step", [0.35, 1.8, 90])
def test_a_load_that_is_switched_on_for_the_first_time_is_counted(step):
    totals = steady(rows=30, step=0.001) + steady(7300.029 + step, 12, step)
    marked, hours = follow(energy=totals)
    assert len(marked["energy"]) <= (step > 50)
    assert hours[5] == pytest.approx(6 * step)


def test_a_clock_cannot_count_more_than_the_time_that_has_passed():
    marked, hours = follow(run_time=changed(steady(), [20], lambda total: total + 2))
    assert (marked["run_time"], hours) == ([20], STEADY_HOURS)


@pytest.mark.parametrize("name", ["rain", "rain__delta"])
def test_rain_for_each_interval_is_summed(name):
    marked, hours = follow(**{name: [0, 0.2, 0, 0.6, 0.2, 0, 0, 0, 1.4, 2.2, 0.4, 0]})
    assert marked[name] == []
    assert hours == pytest.approx({0: 1.0, 1: 4.0})


def test_a_rolling_hour_of_rain_is_not_counted_six_times():
    assert follow(rain__1h=[3.0] * 18)[1][2] == pytest.approx(3.0)


def test_a_total_that_freezes_while_power_flows_is_marked_and_catches_up():
    totals = changed(steady(), range(24, 42), lambda _: 7302.3)
    marked, hours = follow(energy=totals, power=[590, 610] * 36)
    assert marked["energy"] == list(range(28, 42))
    # It catches up by 1.9 kWh over 15 readings. Two of them lie in an hour that has been released.
    assert sum(hours.values()) == pytest.approx(7.1 - 1.9 * 2 / 15)


def test_power_exposes_a_lasting_leap_that_a_house_could_have_used():
    totals = changed(steady(), range(30, 72), lambda total: total + 5)
    assert follow(energy=totals, power=[590, 610] * 36)[1] == STEADY_HOURS


@pytest.mark.parametrize("restart_at", [29, 30, 31, 45])
def test_a_restart_during_a_glitch_changes_nothing(restart_at):
    totals = changed(steady(), [29, 30, *range(40, 50)], lambda _: 0)
    columns = {"energy": totals, "power": [590, 610] * 36}
    assert follow(restart_at, **columns) == follow(**columns)


@pytest.mark.parametrize("event", ["none", "zero", "leap", "dip", "outage", "daily counter"])
def test_seeded_loads_keep_their_sums_and_have_no_false_marks(event):
    for seed, load in enumerate(("house", "solar", "water", "rain")):
        series = make_series(LOADS[load], EVENTS[event], seed)
        counts = bench.measure(series, bench.sensegate(series))
        assert (counts["false"], counts["sums off"], counts["ruined"]) == (0, 0, 0), load


def plug(rows=60, factor=0.9):
    rng = random.Random(4)
    amps = [round(rng.uniform(1.1, 1.4), 3) for _ in range(rows)]
    volts = [rng.randint(227, 233) for _ in range(rows)]
    watts = [round(factor * v * a) for v, a in zip(volts, amps, strict=True)]
    return {"power": watts, "voltage": volts, "current": amps}


@pytest.mark.parametrize(("name", "times"), [("power", 4), ("current", 0.2), ("voltage", 0.1)])
def test_the_value_that_breaks_the_power_equation_is_marked(name, times):
    columns, rows = plug(), [20, 29, 40, 41]
    columns[name] = changed(columns[name], rows, lambda value: value * times)
    marked, hours = follow(**columns)
    assert marked == {one: [] for one in columns} | {name: rows}
    assert max(hours.values()) < 300


def test_a_low_power_is_marked_only_against_a_power_factor():
    columns = plug()
    columns["power"][30] = 20
    assert follow(**columns)[0]["power"] == []
    assert follow(**columns, power_factor=[0.9] * 60)[0]["power"] == [30]


@pytest.mark.parametrize("factor", [0.1, 1.73, 3, 1000], ids=["motor", "delta", "star", "kA"])
def test_a_steady_ratio_is_no_fault(factor):
    assert not any(follow(**plug(factor=factor))[0].values())


def test_a_total_power_is_held_against_all_three_phases():
    rng = np.random.default_rng(1)
    amps = rng.choice([0.3, 2, 14], (3, 60))
    columns = {"power": changed((225 * amps.sum(axis=0)).tolist(), [33], lambda watts: 4 * watts)}
    for phase, current in enumerate(amps.tolist(), 1):
        columns |= {f"voltage__l{phase}": [230] * 60, f"current__l{phase}": current}
    assert follow(**columns)[0] == {one: [] for one in columns} | {"power": [33]}


@pytest.mark.parametrize("lag", [1, -1])
def test_power_and_current_that_are_sampled_apart_are_no_fault(lag):
    watts = ([0] * 7 + [1900] * 5) * 5
    amps = np.roll(watts, lag) / 230
    marked, hours = follow(power=watts, voltage=[230] * 60, current=amps.tolist())
    assert not any(marked.values())
    assert list(hours.values()) == pytest.approx(np.reshape(watts, (-1, 6)).mean(axis=1))


def test_power_without_current_is_marked_once_the_two_have_switched_together():
    watts = ([0] * 7 + [1900] * 5) * 5
    amps = [power / 230 for power in watts]
    watts[50] = 3200
    assert follow(power=watts, voltage=[230] * 60, current=amps)[0]["power"] == [50]


def test_the_meters_of_the_first_journal_format_carry_on():
    old = {"time": 50, "value": 812.5, "largest_step": 1.0, "steps": 30.0, "falls": 0.0}
    series = MeterSeries.load({"arrival": 50, "meter": old})
    assert series.advance(MeterTotal(0, 813.0, "rising", 0.0), 650, 0.0).amount == 0.5


@pytest.mark.parametrize("name", ["energy", "energy__net", "rain__today", "run_time"])
def test_any_values_give_finite_figures_and_survive_a_restart(name):
    rng = random.Random(name)
    for _ in range(8):
        wild = [0, -40.5, 1e14, 5e-324, float("nan"), 7, "error"]
        columns = {
            name: [rng.choice([total] * 8 + wild) for total in steady()],
            "power": rng.choices([0, 600, -300, 1e9], k=72),
            "voltage": rng.choices([230, 230, 0], k=72),
            "current": rng.choices([0, 2.6, 1e-300], k=72),
        }
        marked, hours = follow(**columns)
        assert np.isfinite(list(hours.values())).all()
        assert follow(40, **columns)[1] == hours, marked
