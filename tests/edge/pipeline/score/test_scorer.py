import csv
import gzip
import io
from collections import Counter
from datetime import UTC, datetime
from math import inf, nan, sin, tau
from zipfile import ZipFile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sensegate_edge.pipeline.score import Scorer, ScoreSettings
from sensegate_edge.readings import UNKNOWN, Field, Sample, layout_of
from sensegate_models.attributes.vocabulary import STANDARD
from sensegate_models.network import sigmoid
from sensegate_models.runtimes import open_runtime
from sensegate_models.sensor_trust import bundled_network

HOUR, DAY, YEAR = 3600, 86400, 365 * 86400
START = 20_000 * DAY

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def new_scorer(**settings):
    scorer = Scorer(ScoreSettings(**settings), open_runtime(), STANDARD)
    scorer.alerts = []
    return scorer


def feed(scorer, time, device="a", stamp=None, **values):
    """Score one sample the way the agent does."""
    if time >= scorer.due:
        scorer.alerts += scorer.tick(time)
    layout = layout_of(tuple(Field(name, None, STANDARD[name].unit, name) for name in values))
    sample = Sample(device, stamp or time, time, "topic", layout, list(values.values()))
    scorer.score(sample)
    return sample.judgements


def saved(scorer):
    return [scorer.snapshot(), scorer.changed_history()]


def reasons(attribute, values, period=60):
    scorer = new_scorer()
    return [
        feed(scorer, START + index * period, **{attribute: value})[0].reason
        for index, value in enumerate(values)
    ]


def play(scorer, start, hours, fault=None, period=300, rooms=6, noise=0.05):
    """Play a building whose room 0 may have a fault, and give each room's last judgement."""
    rng = np.random.default_rng(start)
    last = {}
    for time in range(start, start + hours * HOUR, period):
        for room in range(rooms):
            value = 21 + room / 2 + 2 * sin(tau * time / DAY) + rng.normal(0, noise)
            if fault and room == 0:
                value = fault(value, rng)
            [last[room]] = feed(scorer, time, str(room), temperature=round(value, 2))
    return list(last.values())


def noisy(value, rng):
    return value + rng.normal(0, 1)


def slightly_noisy(value, rng):
    return value + rng.normal(0, 0.06)


def biased(value, rng):
    return value + 3


def spiking(value, rng):
    return value + rng.uniform(2, 5) * (rng.random() < 0.1)


def stuck(value, rng):
    return 21.5


@pytest.mark.parametrize(
    ("attribute", "values", "expected"),
    [
        ("humidity", [50, 140, -3, nan, inf, 51], [None, *["out of range"] * 4, None]),
        ("temperature", [21, -127, -9999.0, 21], [None, "error code", "error code", None]),
        ("temperature", [21, 85, 21.1], [None, "impossible step", None]),
        ("temperature", [21, 85, 85, 85, 85], [None, *["impossible step"] * 4]),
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


def test_a_sensor_that_leaps_all_the_time_is_never_believed():
    values = np.random.default_rng(0).choice([22, 68, 115], 600) + np.arange(600) / 100
    assert reasons("temperature", values.tolist())[50:].count(None) < 10


def test_a_large_change_over_hours_is_possible():
    assert reasons("temperature", [5, 30, 8], period=6 * HOUR) == [None] * 3


def test_what_is_not_a_number_or_not_a_quantity_is_unknown():
    judgements = feed(new_scorer(), START, temperature="hot", co2=None, other=-9999, leak=True)
    assert judgements == (UNKNOWN,) * 4


@given(st.lists(st.one_of(st.floats(), st.integers(), st.none(), st.text()), max_size=30))
def test_any_values_can_be_scored_and_saved(values):
    scorer = new_scorer()
    for index, value in enumerate(values):
        assert len(feed(scorer, START + index * 300, temperature=value, power=value)) == 2
    restored = new_scorer()
    restored.restore(*saved(scorer))
    assert feed(restored, START + DAY, temperature=20) == feed(scorer, START + DAY, temperature=20)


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
    scorer, site = new_scorer(), {"period": period, "rooms": rooms}
    assert set(play(scorer, START, 12, **site)) == {UNKNOWN}
    assert {j.verdict for j in play(scorer, START + 12 * HOUR, 60, **site)} == {"trusted"}
    faulty, *others = play(scorer, START + 3 * DAY, 48, fault, **site)
    assert (faulty.verdict, faulty.reason) == ("untrusted", reason)
    assert all(other.verdict == "trusted" for other in others)
    assert scorer.open_alerts() == scorer.alerts
    assert play(scorer, START + 5 * DAY, 12, **site)[0].verdict == "trusted"
    assert [(a.device, a.attribute, a.kind, a.state) for a in scorer.alerts] == [
        ("0", "temperature", "untrusted", state) for state in ("raised", "cleared")
    ]
    assert scorer.open_alerts() == []


def test_a_lone_sensor_is_distrusted_from_its_leap_until_it_leaps_back():
    scorer, site = new_scorer(), {"period": 60, "rooms": 1}
    play(scorer, START, 96, **site)
    [biased_for_long] = play(scorer, START + 4 * DAY, 18, lambda value, _: value - 1.5, **site)
    assert (biased_for_long.verdict, biased_for_long.reason) == (
        "untrusted",
        "out of its usual range",
    )
    assert play(scorer, START + 114 * HOUR, 3, **site)[0].verdict == "trusted"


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
    assert play(scorer, START + 2 * DAY, 13, spiking)[0].reason == "spiking"


@pytest.mark.parametrize(("offset", "verdict"), [(0, "untrusted"), (-40, "unknown")])
def test_a_newcomer_borrows_from_its_peers_only_if_it_is_like_them(offset, verdict):
    scorer, rng = new_scorer(), np.random.default_rng(0)
    for time in range(START, START + 108 * HOUR, 300):
        hour = (time - START) / HOUR
        for room in range(4 + (hour >= 100)):
            value = 21 + 2 * sin(tau * time / DAY) + rng.normal(0, 0.05)
            value += (room == 4) * (offset + rng.normal(0, 1) * (hour >= 102))
            [last] = feed(scorer, time, str(room), temperature=round(value, 2))
    assert last.verdict == verdict


def test_a_fast_sensor_loses_no_spike():
    scorer, site = new_scorer(), {"period": 5, "rooms": 1}
    play(scorer, START, 48, **site)
    spikes = iter([0] * 500 + [3] + [0] * 2000)
    play(scorer, START + 2 * DAY, 3, lambda value, _: value + next(spikes), **site)
    [(_, _, verdict)] = scorer.last_window()
    assert verdict.reason == "spiking"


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


def test_a_restored_scorer_carries_on_alike():
    scorer, restored = new_scorer(), new_scorer()
    play(scorer, START, 48)
    play(scorer, START + 2 * DAY, 5, noisy)
    restored.restore(*saved(scorer))
    later = (START + 2 * DAY + 5 * HOUR, 6, noisy)
    assert play(restored, *later) == play(scorer, *later)
    assert restored.alerts == scorer.alerts != []
    assert saved(restored) == saved(scorer)


@pytest.mark.parametrize("damage", [lambda s: b"", lambda s: s[:-99], lambda s: s[:300] + s[310:]])
@pytest.mark.parametrize("part", [0, 1])
def test_a_damaged_snapshot_is_refused(damage, part):
    scorer = new_scorer()
    play(scorer, START, 3)
    parts = saved(scorer)
    parts[part] = damage(parts[part])
    with pytest.raises(ValueError, match="damaged"):
        new_scorer().restore(*parts)


def test_the_history_is_saved_again_only_when_it_has_changed():
    scorer = new_scorer()
    play(scorer, START, 25)
    first, [quantity] = scorer.changed_history(), scorer.quantities("0")
    play(scorer, START + 25 * HOUR, 1)
    assert scorer.changed_history() is None
    new_scorer().restore(scorer.snapshot(), first)
    for change in (
        lambda: play(scorer, START + 26 * HOUR, 1),
        lambda: feed(scorer, START + 27 * HOUR, "new", temperature=20),
        lambda: scorer.mark("0", quantity, START, START + DAY, faulty=True),
        lambda: scorer.erase(lambda device, topic, place: device == "1"),
    ):
        change()
        assert scorer.changed_history()
    with pytest.raises(ValueError, match="do not belong together"):
        new_scorer().restore(scorer.snapshot(), first)


def test_an_array_whose_header_is_cut_short_is_refused():
    snapshot, history = saved(new_scorer())
    whole, damaged = ZipFile(io.BytesIO(history)), io.BytesIO()
    with ZipFile(damaged, "w") as archive:
        for name in whole.namelist():
            content = whole.read(name)
            archive.writestr(name, content.replace(b"}", b"(", name.endswith(".npy")))
    with pytest.raises(ValueError, match="damaged"):
        new_scorer().restore(snapshot, damaged.getvalue())


def test_an_erased_device_leaves_nothing_behind():
    scorer = new_scorer()
    play(scorer, START, 48)
    play(scorer, START + 2 * DAY, 12, stuck)
    scorer.erase(lambda device, topic, place: device == "0")
    assert scorer.open_alerts() == []
    assert [j.verdict for j in play(scorer, START + 60 * HOUR, 3)[:2]] == ["unknown", "trusted"]
    scorer.erase(lambda device, topic, place: topic == "topic")
    assert len(scorer.training_rows()[0]) == 0


def test_a_day_gives_rows_that_are_repeatable_and_learnable():
    scorer = new_scorer()
    assert len(scorer.training_rows()[0]) == 0
    play(scorer, START, 24)
    features, labels, held_out = scorer.training_rows()
    assert len(features) > 300
    assert labels.mean() == 0.5
    assert 0.1 < held_out.mean() < 0.3
    assert np.array_equal(features, scorer.training_rows()[0])
    assert np.mean((sigmoid(bundled_network().logits(features))[:, 0] > 0.5) == labels) > 0.85


def test_a_device_that_opts_out_gives_no_rows():
    scorer = new_scorer()
    play(scorer, START, 24, rooms=3)
    counts = [
        len(scorer.training_rows(lambda d, *_, out=out: d in out)[0]) for out in ("", "1", "012")
    ]
    assert counts[0] > 0
    assert counts[1:] == [counts[0] * 2 / 3, 0]


def test_the_fleets_model_has_a_say_without_a_restart():
    def trust_with(chance):
        scorer = new_scorer()
        play(scorer, START, 72)
        scorer.use_model(lambda rows: np.full(len(rows), chance, np.float32))
        play(scorer, START + 3 * DAY, 5, slightly_noisy)
        return next(scorer.last_window())[2].trust

    assert trust_with(1) < 0.5 < trust_with(0)


def test_marking_a_moved_sensor_good_clears_its_alert_for_good():
    scorer = new_scorer()
    play(scorer, START, 72)
    play(scorer, START + 3 * DAY, 25, biased)
    [quantity] = scorer.quantities("0")
    assert scorer.mark("0", quantity, START + 3 * DAY, START + 4 * DAY, faulty=False)[0] == 12
    assert play(scorer, START + 4 * DAY + HOUR, 24, biased)[0].verdict == "trusted"
    assert [alert.state for alert in scorer.alerts] == ["raised", "cleared"]


def test_marking_a_span_bad_lowers_the_trust_in_windows_like_it():
    def trust_after(marked):
        scorer = new_scorer()
        play(scorer, START, 72)
        play(scorer, START + 3 * DAY, 13, slightly_noisy)
        if marked:
            [quantity] = scorer.quantities("0")
            scorer.mark("0", quantity, START + 3 * DAY, START + 84 * HOUR, faulty=True)
        play(scorer, START + 85 * HOUR, 11)
        trusts = []
        for hour in range(96, 108, 2):
            play(scorer, START + hour * HOUR, 2, slightly_noisy)
            trusts.append(next(scorer.last_window())[2].trust)
        return np.mean(trusts[1:])

    assert trust_after(marked=True) < trust_after(marked=False) - 0.15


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
