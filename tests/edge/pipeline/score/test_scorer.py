"""Verdicts and alerts, as windows close."""

import csv
import gzip
from collections import Counter
from datetime import UTC, datetime
from math import sin, tau

import numpy as np
import pytest

from sensegate_edge.core.readings import UNKNOWN
from sensegate_edge.pipeline.score import ScoreSettings
from support.scoring import DAY, HOUR, START, YEAR, biased, feed, new_scorer, noisy, play, stuck

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def spiking(value, rng):
    return value + rng.uniform(2, 5) * (rng.random() < 0.1)


def test_the_tuple_is_reused_while_nothing_changes():
    scorer = new_scorer()
    assert feed(scorer, START, co2=400) is feed(scorer, START + DAY, co2=500)
    assert feed(scorer, START + DAY, co2=-1) is feed(scorer, START + DAY, co2=-2)


@pytest.mark.parametrize(
    ("fault", "reason", "period", "rooms"),
    [
        (noisy, "noisy", 30, 3),
        (noisy, "noisy", 300, 1),
        (stuck, "stuck", 300, 6),
        (stuck, "stuck", 300, 1),
        (stuck, "stuck", HOUR, 6),
        (biased, "drifting from its neighbours", 300, 6),
        (biased, "drifting from its neighbours", HOUR, 6),
    ],
)
def test_a_sustained_fault_raises_one_alert_and_recovery_clears_it(fault, reason, period, rooms):
    scorer, context = new_scorer(), {"period": period, "rooms": rooms}
    assert set(play(scorer, START, 6, **context)) == {UNKNOWN}
    assert {j.verdict for j in play(scorer, START + 6 * HOUR, 66, **context)} == {"trusted"}
    faulty, *others = play(scorer, START + 3 * DAY, 48, fault, **context)
    assert (faulty.verdict, faulty.reason) == ("untrusted", reason)
    assert all(other.verdict == "trusted" for other in others)
    assert scorer.open_alerts() == scorer.alerts
    assert play(scorer, START + 5 * DAY, 12, **context)[0].verdict == "trusted"
    assert [(a.device, a.attribute, a.kind, a.state) for a in scorer.alerts] == [
        ("0", "temperature", "untrusted", state) for state in ("raised", "cleared")
    ]
    assert scorer.open_alerts() == []


def test_a_lone_sensor_is_distrusted_from_a_level_shift_until_it_is_undone():
    scorer, context = new_scorer(), {"period": 60, "rooms": 1}
    play(scorer, START, 96, **context)
    [biased_for_long] = play(scorer, START + 4 * DAY, 18, lambda value, _: value - 1.5, **context)
    assert (biased_for_long.verdict, biased_for_long.reason) == (
        "untrusted",
        "out of its usual range",
    )
    assert play(scorer, START + 114 * HOUR, 3, **context)[0].verdict == "trusted"


def test_a_day_that_is_sent_again_is_caught():
    scorer, rng = new_scorer(), np.random.default_rng(0)
    values = (21 + rng.normal(0, 0.03, 4 * 288).cumsum()).round(2).tolist()
    verdicts = [
        feed(scorer, START + index * 300, temperature=value)[0]
        for index, value in enumerate(values + values[-288:])
    ]
    assert verdicts[len(values)].verdict == "trusted"
    assert (verdicts[-1].verdict, verdicts[-1].reason) == ("untrusted", "repeating its past")


def test_frequent_spikes_are_not_called_noise():
    scorer = new_scorer()
    play(scorer, START, 48)
    play(scorer, START + 2 * DAY, 13, spiking)
    assert [(a.device, a.reason) for a in scorer.open_alerts()] == [("0", "spiking")]


@pytest.mark.parametrize(("offset", "verdict"), [(0, "untrusted"), (-40, "unknown")])
def test_a_new_sensor_borrows_from_its_peers_only_if_it_is_like_them(offset, verdict):
    scorer, rng = new_scorer(), np.random.default_rng(0)
    for time in range(START, START + 105 * HOUR, 300):
        hour = (time - START) / HOUR
        for room in range(4 + (hour >= 100)):
            value = 21 + 2 * sin(tau * time / DAY) + rng.normal(0, 0.05)
            value += (room == 4) * (offset + rng.normal(0, 0.2) * (hour >= 102))
            feed(scorer, time, str(room), temperature=round(value, 2))
    assert list(scorer.last_window())[-1][2].verdict == verdict


def test_a_fast_sensor_loses_no_spike():
    scorer, context = new_scorer(), {"period": 5, "rooms": 1}
    play(scorer, START, 48, **context)
    spikes = iter([0] * 500 + [3] + [0] * 2000)
    play(scorer, START + 2 * DAY, 3, lambda value, _: value + next(spikes), **context)
    [(_, _, verdict)] = scorer.last_window()
    assert verdict.reason == "spiking"


@pytest.mark.slow
def test_seasons_are_followed_and_a_slow_drift_is_not():
    scorer, rng = new_scorer(), np.random.default_rng(0)
    for time in range(0, 60 * DAY, 1200):
        day = time / DAY
        for room in range(5):
            value = 10 + day / 4 + 2 * sin(tau * day) + rng.normal(0, 0.2)
            drift = 0.1 * max(day - 10, 0) * (room == 0)
            feed(scorer, START + time, str(room), temperature=round(value + drift, 2))
    assert {alert.device for alert in scorer.alerts} == {"0"}
    assert [alert.reason for alert in scorer.open_alerts()] == ["drifting from its neighbours"]


def test_a_sensor_that_was_always_rough_is_trusted():
    assert {j.verdict for j in play(new_scorer(), START, 48, noise=0.5)} == {"trusted"}


def test_a_coarse_sensor_in_a_still_room_is_not_stuck():
    scorer = new_scorer()
    play(scorer, START, 120, lambda value, _: round(value / 2))
    assert scorer.alerts == []


def test_darkness_an_idle_meter_and_a_full_room_are_true_but_frozen_co2_is_not():
    scorer, rng, energy = new_scorer(), np.random.default_rng(0), 0.0
    for time in range(0, 9 * DAY, 300):
        day, hour = divmod(time / HOUR, 24)
        busy = day < 5 and 8 < hour < 18
        energy += busy * rng.random()
        crowd = 1500 * max(sin(hour / 24 * tau), 0) * (day == 6)
        co2 = 430 if day == 8 else round(420 + crowd + rng.normal(0, 4))
        light = round(busy * rng.normal(400, 20))
        judgements = feed(scorer, START + time, illuminance=light, energy=energy, co2=co2)
        assert day == 8 or "untrusted" not in [j.verdict for j in judgements]
    assert [(j.verdict, j.reason) for j in judgements] == [
        *[("trusted", None)] * 2,
        ("untrusted", "stuck"),
    ]


def test_a_silent_device_is_one_alert_until_it_is_back():
    scorer = new_scorer()
    for minute in range(600):
        feed(scorer, START + minute * 60, "steady", temperature=20)
        if not 120 <= minute < 500:
            feed(scorer, START + minute * 60, "lapsed", temperature=20, co2=400)
    assert [(a.device, a.kind, a.state, a.attribute) for a in scorer.alerts] == [
        ("lapsed", "silent", state, None) for state in ("raised", "cleared")
    ]
    assert scorer.alerts[0].time < START + 3 * HOUR


@pytest.mark.parametrize("jump", [-10 * YEAR, 3 * DAY, 10 * YEAR])
def test_a_clock_jump_or_an_outage_raises_no_alert(jump):
    scorer = new_scorer()
    play(scorer, START, 48)
    assert set(play(scorer, START + jump, 1)) == {UNKNOWN}
    assert {j.verdict for j in play(scorer, START + jump + HOUR, 24)} == {"trusted"}
    assert scorer.alerts == []


def test_a_backlog_is_not_taken_for_the_present():
    scorer = new_scorer()
    play(scorer, START, 73)
    now = START + 73 * HOUR
    for age in range(9 * HOUR, 3 * HOUR, -300):
        feed(scorer, now + 100, "0", stamp=now - age, temperature=25 + age / DAY)
    assert play(scorer, now + 300, 2)[0].verdict == "trusted"


def test_a_device_whose_clock_is_wrong_is_still_judged():
    scorer, rng = new_scorer(), np.random.default_rng(0)
    for time in range(START, START + 2 * DAY, 300):
        [last] = feed(scorer, time, stamp=time - 5 * HOUR, temperature=rng.normal(20, 0.1))
    assert last.verdict == "trusted"


def test_an_erased_device_leaves_nothing_behind():
    scorer = new_scorer()
    play(scorer, START, 48)
    play(scorer, START + 2 * DAY, 12, stuck)
    scorer.erase(lambda device, topic, place: device == "0")
    assert scorer.open_alerts() == []
    assert [j.verdict for j in play(scorer, START + 60 * HOUR, 3)[:2]] == ["unknown", "trusted"]
    scorer.erase(lambda device, topic, place: topic == "topic")
    assert len(scorer.training_rows()[0]) == 0


def test_the_longest_silent_streams_make_room():
    scorer = new_scorer(max_streams=100)
    for index in range(1000):
        feed(scorer, START + index, f"passer-{index}", temperature=20)
        feed(scorer, START + index, "resident", temperature=20)
    assert feed(scorer, START + 1000, "resident", temperature=500)[0].verdict == "untrusted"
    assert feed(scorer, START + 1000, "passer-0", temperature=500) == (UNKNOWN,)


@pytest.mark.parametrize("key", ["false_alarms", "sustained_windows", "max_streams"])
def test_a_bad_setting_is_named(key):
    with pytest.raises(ValueError, match=f"trust.{key} is 0. Use"):
        ScoreSettings(**{key: 0})


@pytest.mark.slow
def test_a_real_building_loses_its_broken_sensor_and_little_else(shared_data):
    with gzip.open(shared_data / "buildings" / "keti-sdh-1min.csv.gz", "rt") as file:
        rows = sorted(
            (row["timestamp"], row["room"], float(row["temperature"]))
            for row in csv.DictReader(file)
        )
    scorer, seen, untrusted = new_scorer(), Counter(), Counter()
    for timestamp, room, value in rows:
        time = datetime.fromisoformat(timestamp).replace(tzinfo=UTC).timestamp()
        kind = "absurd" if value > 50 else "broken room" if room == "419" else "sound"
        seen[kind] += 1
        untrusted[kind] += feed(scorer, time, room, temperature=value)[0].verdict == "untrusted"
    shares = {kind: untrusted[kind] / seen[kind] for kind in seen}
    assert shares["absurd"] > 0.95
    assert shares["sound"] < 0.01
