import json
import random
from datetime import UTC, datetime
from itertools import product
from math import inf, nan
from zoneinfo import ZoneInfo

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sensegate_common.errors import UserError
from sensegate_edge.core.alerts import Alert, Incident
from sensegate_edge.core.readings import NOWHERE, Field, Judgement, Place, Sample, layout_of
from sensegate_edge.pipeline.release import PrivacySettings, ReleaseStage, aggregator
from sensegate_edge.pipeline.release.aggregates import CircularMean, Share
from sensegate_edge.pipeline.score import Scorer
from sensegate_edge.pipeline.score.settings import ScoreSettings
from sensegate_edge.store.records import RELEASES
from sensegate_models.attributes.vocabulary import STANDARD
from sensegate_models.runtimes import open_runtime

HOUR = 3600
T0 = datetime(2026, 3, 10, 9, tzinfo=UTC).timestamp()
UNTRUSTED = Judgement(0.01, "untrusted", "stuck")


def make(privacy, zone=UTC, secret=b"secret", **settings):
    return ReleaseStage(PrivacySettings(privacy=privacy, **settings), zone, STANDARD, secret)


def room(name, floor="1", building="B"):
    return Place(building, floor, str(name))


def sample(place=NOWHERE, time=T0, *, device=None, arrival=None, judgements=(), unit=None, **data):
    """Readings are given as attribute=value, or as attribute__channel=value."""
    fields = []
    for name in data:
        attribute, _, channel = name.partition("__")
        fields.append(Field(attribute, channel or None, unit, f"/raw/{name}"))
    layout, values = layout_of(tuple(fields)), list(data.values())
    device, arrival = device or f"in {place}", time if arrival is None else arrival
    return Sample(device, time, arrival, "topic", layout, values, False, judgements, place)


def scored(samples):
    """The samples, with the corrected totals that the scorer gives their meters."""
    scorer = Scorer(ScoreSettings(), open_runtime("numpy"), STANDARD)
    for each in samples:
        scorer.score(each)
    return samples


def run(stage, samples):
    releases = stage.at_once(samples)
    for each in samples:
        releases += stage.close(each.arrival)
        stage.add_to_bucket(each)
    return releases + stage.close(inf)


def values(releases):
    return [value for released in releases for value in released.values]


def shown(releases):
    return repr(releases)


def floor_of(count, floor="1", building="B", time=T0, co2=400):
    return [sample(room(n, floor, building), time, co2=co2) for n in range(count)]


def restarted(stage, privacy, **settings):
    fresh = make(privacy, **settings)
    fresh.restore(stage.snapshot())
    return fresh


def test_the_worked_examples(shared_data):
    examples = json.loads((shared_data / "buildings/sita-examples.json").read_text())["examples"]
    assert len(examples) == 23
    zone = ZoneInfo("Europe/London")
    for example in examples:
        level, given, expected = example["level"], example["input"], example["expected"]
        if example["dimension"] == "spatial":
            place = Place("building", "Ground Floor", given["room"], given["zone"])
            [out] = run(make(f"{level}444", k=1), [sample(place, co2=1)])
            finest = out.place.room or out.place.floor or out.place.building
            assert {"room": finest, "zone": out.place.zone} == expected
        elif example["dimension"] == "temporal":
            time = datetime.strptime(given["datetime"], "%Y%m%d%H%M%S").replace(tzinfo=zone)
            [out] = run(make(f"44{level}4", zone), [sample(time=time.timestamp(), co2=1)])
            text = out.time and datetime.fromtimestamp(out.time, zone).strftime("%Y%m%d%H%M%S")
            assert text == (expected["date"] and expected["date"] + (expected["time"] or "000000"))
        else:
            for (name, value), temporal in product(given.items(), "34"):
                [out] = values(run(make(f"44{temporal}{level}"), [sample(co2=value)]))
                assert out == expected[name]
                assert str(out) != "-0.0"


def test_no_policy_shows_what_it_hides():
    judgement = Judgement(0.87654, "trusted", "agrees with NEIGHBOUR")
    samples = [
        sample(
            Place("BUILDING", "FLOOR", f"ROOM{n}", "ZONE"),
            T0 + 1234,
            device=f"DEVICE{n}",
            judgements=(judgement,) * 5,
            co2__CHANNEL=1234.5625,
            occupancy=1,
            latitude=51.5,
            person="PERSON",
            other="OTHER",
        )
        for n in range(5)
    ]
    for digits in product(range(5), repeat=4):
        spatial, identity, temporal, activity = digits
        text = shown(run(make("".join(map(str, digits))), samples))
        named, everything = identity >= 3 and spatial >= 3, min(digits) == 4
        private = ("occupancy", "latitude", "PERSON", "OTHER", "/raw", "NEIGHBOUR", "0.87654")
        visible = {
            "co2": True,
            "BUILDING": spatial >= 1,
            "FLOOR": spatial >= 2,
            "ROOM": spatial >= 3,
            "ZONE": spatial == 4,
            "DEVICE": named,
            "CHANNEL": named,
            str(T0 + 1234): temporal == 4 and spatial >= 3,
            "time=None": temporal == 0,
            "1234.5625": activity == 4,
            "[1234": activity >= 3,
            **dict.fromkeys(private, everything),
        }
        assert {secret: secret in text for secret in visible} == visible, digits


@pytest.mark.parametrize(
    "wrong",
    [
        {"privacy": "2135"},
        {"privacy": "213"},
        {"privacy": 2134},
        {"k": 0},
        {"grace_seconds": nan},
        {"unnamed_hours": (24,)},
        {"unnamed_rooms": ("12",)},
    ],
)
def test_bad_settings_name_their_key(wrong):
    with pytest.raises(ValueError, match=f"^{next(iter(wrong))} "):
        PrivacySettings(**{"privacy": "4444", **wrong})


def test_the_allow_list():
    samples = [sample(occupancy=True, other__a=1, other__b=50, other__c="text", latitude=1.0)]
    assert run(make("3444"), samples) == []
    assert values(run(make("3444", allow=("occupancy",)), samples)) == [True]
    [out] = run(make("3134", allow=("other", "path")), samples)
    assert [field.path for field in out.layout.fields] == ["/raw/other__a", "/raw/other__b"]
    assert out.values == [1, 50]
    with pytest.raises(UserError, match='such as "occupancy"'):
        make("2134", allow=("Ocupancy",))


def test_coarse_activity_passes_no_text_and_reports_no_alarm_as_off():
    samples = [sample(leak="wet", leak__b=1, other="27.6")]
    assert values(run(make("4443", allow=("other",)), samples)) == [True, 1, None]
    assert values(run(make("4442", allow=("other",)), samples)) == [None] * 3


@pytest.mark.parametrize("privacy", ["4244", "4234"])
def test_pseudonyms_are_keyed_and_last_one_window(privacy):
    samples = [sample(time=T0 + n * HOUR, device=d, co2__x=1) for n in (0, 1) for d in "ab"]
    releases = run(make(privacy), samples)
    assert len({out.device for out in releases}) == 4
    assert len({out.layout.fields[0].channel for out in releases}) == 4
    assert shown(run(make(privacy), samples)) == shown(releases)
    others = run(make(privacy, secret=b"another"), samples)
    assert not {out.device for out in others} & {out.device for out in releases}


def test_the_owners_rule_withholds_names():
    rule = {"unnamed_devices": ("bed-*",), "unnamed_rooms": ("wc",), "unnamed_hours": (10,)}
    samples = [
        sample(room(1), device="desk", co2=1),
        sample(room(1), device="Bed-1", co2=1),
        sample(room("WC"), device="fan", co2=1),
        sample(NOWHERE, device="stray", co2=1),
        sample(room(1), T0 + HOUR, device="desk", co2=1),
    ]
    assert [out.device for out in run(make("4344", **rule), samples)] == ["desk", *[None] * 4]
    assert {out.device for out in run(make("4324", **rule), samples)} == {None}


def test_rooms_weigh_equally_and_units_stay_apart():
    samples = [
        *[sample(room(1), device="a", voc__x=10, voc__y=30)] * 7,
        sample(room(1), device="b", voc=40),
        sample(room(2), voc=70),
        sample(room(2), voc=900, unit="ppb"),
    ]
    stage = make("2134", k=2)
    assert values(run(stage, samples)) == [50]
    assert stage.withheld == 1


def test_rounding_comes_after_the_mean():
    samples = [sample(room(n), co2=value) for n, value in enumerate([14, 14, 24])]
    assert values(run(make("2132", k=3), samples)) == [20]


@pytest.mark.parametrize(
    "fifth",
    [
        sample(Place("B", "1"), co2=1),
        sample(room(0), device="second", co2=1),
        sample(Place("B", "1", "0", "window"), co2=1),
        sample(Place(room="0"), co2=1),
        sample(room(9), co2=1, judgements=(UNTRUSTED,)),
        sample(room(9), co2=nan),
        sample(room(9), co2="error"),
    ],
)
def test_what_is_no_fifth_room(fifth):
    assert run(make("2134"), [*floor_of(4), fifth]) == []


def test_small_groups_pool_only_with_each_other():
    stage = make("2134")
    samples = [
        *floor_of(5, "1", co2=100),
        *floor_of(3, "2", co2=200),
        *floor_of(2, "3", co2=700),
        *floor_of(4, "1", "C", co2=900),
        sample(Place("B", "1"), co2=5000),
    ]
    found = {out.place: out.values for out in run(stage, samples)}
    assert found == {Place("B", "1"): [100], Place("B"): [400]}
    assert stage.withheld == 5
    [out] = run(make("2134"), floor_of(3, building="B") + floor_of(3, building="C"))
    assert out.place == NOWHERE


def test_each_kind_has_its_own_aggregate():
    samples = [
        sample(room(n), T0 + step, energy=total, rain=total, wind_direction=angle, leak=state)
        for step, (total, angle, state) in enumerate([(7, 350, "dry"), (9, 30, 3)])
        for n in range(5)
    ]
    [out] = run(make("2134"), scored(samples))
    found = dict(zip((field.attribute for field in out.layout.fields), out.values, strict=True))
    assert found == {"energy": 10, "rain": 2, "wind_direction": 10, "leak": 0.5}


def test_a_meters_total_is_not_added_to_its_phases():
    samples = [sample(time=T0 + n, energy__l1=n, energy__l2=n, energy=2 * n) for n in (1, 2)]
    assert values(run(make("4134"), scored(samples))) == [2]


def metered(totals, start=T0):
    times = (start + n * 1800 for n in range(len(totals)))
    return [sample(time=at, energy=kwh, unit="kWh") for at, kwh in zip(times, totals, strict=True)]


def test_meters_cross_borders_and_resets():
    assert values(run(make("4434"), scored(metered([100, 101, 103, 104, 2, 5])))) == [1, 3, 5]


def test_amounts_for_each_interval_are_summed():
    assert values(run(make("4434"), scored(metered([5, 3, 6, 2, 4, 1, 7, 7]))))[1:] == [8, 5, 14]


def test_history_does_not_disturb_a_live_meter():
    stage = make("4434")
    live, history = metered([100, 101, 102, 103]), metered([50, 53], T0 - 2 * HOUR)
    scored(live[:2] + history + live[2:])
    assert values(run(stage, live[:2])) == [1]
    assert values(run(stage, history)) == [3]
    assert values(run(restarted(stage, "4434"), live[2:])) == [2]


def test_buckets_close_on_the_agents_clock_after_the_grace():
    stage = make("4434", grace_seconds=30)
    assert stage.due == inf
    stage.add_to_bucket(sample(co2=1))
    stage.add_to_bucket(sample(time=T0 + HOUR + 5, arrival=T0 + HOUR - 5, co2=50))  # a fast clock
    stage.add_to_bucket(sample(arrival=T0 + HOUR + 29, co2=3))
    assert stage.due == T0 + HOUR + 30
    assert stage.close(stage.due - 1) == []
    stage.add_to_bucket(sample(arrival=stage.due, co2=1000))
    stage.add_to_bucket(sample(time=-1e18, arrival=stage.due, co2=1000))
    assert values(stage.close(stage.due)) == [2]
    assert stage.late == 2
    assert values(stage.close(inf)) == [50]


def test_a_bucket_goes_once_and_earlier_history_still_can():
    stage = make("2134")
    assert len(run(stage, floor_of(5))) == 1
    stage = restarted(stage, "2134")
    assert run(stage, floor_of(6)) == []
    assert stage.late == 6
    assert len(run(stage, floor_of(5, time=T0 - HOUR))) == 1


def test_a_change_of_policy_releases_nothing_again():
    stage = make("2134")
    run(stage, floor_of(5))
    stage.add_to_bucket(sample(room(1), T0 + 48 * HOUR, co2=1))
    stage = restarted(restarted(stage, "4444"), "4424")
    assert stage.withheld == 1
    assert run(stage, floor_of(5, time=T0 + HOUR)) == []


def test_tighter_settings_apply_to_open_buckets():
    stage = make("2134", k=1, allow=("occupancy",))
    for n in range(3):
        stage.add_to_bucket(sample(room(n), co2=400, occupancy=1))
    assert values(restarted(stage, "2134", k=3).close(inf)) == [400]
    assert restarted(stage, "2134", k=4).close(inf) == []


@pytest.mark.parametrize("privacy", ["2134", "3104", "4234", "4434"])
def test_the_order_of_arrival_leaves_no_trace(privacy):
    rng = random.Random(0)
    samples = [sample(room(n, str(n % 3)), co2=rng.random(), voc=n) for n in range(30)]
    expected = shown(run(make(privacy), samples))
    rng.shuffle(samples)
    assert shown(run(make(privacy), samples)) == expected


anything = st.none() | st.booleans() | st.floats() | st.integers() | st.sampled_from(["on", "?"])


@given(
    st.sampled_from(["2134", "4433", "3214"]),
    st.lists(st.tuples(st.integers(0, 2), st.integers(-900, 900), anything), max_size=30),
    st.integers(0, 30),
)
def test_a_restart_changes_nothing(privacy, events, stop):
    names = ("co2", "energy", "leak", "wind_direction")
    samples = [
        sample(room(n), T0 + i * 500 + skew, arrival=T0 + i * 500, **dict.fromkeys(names, value))
        for i, (n, skew, value) in enumerate(events)
    ]
    scored(samples)
    whole, broken, releases = make(privacy, k=2), make(privacy, k=2), []
    expected = run(whole, samples)
    for index, each in enumerate(samples):
        if index == stop:
            broken = restarted(broken, privacy, k=2)
        releases += broken.close(each.arrival)
        broken.add_to_bucket(each)
    assert shown(releases + broken.close(inf)) == shown(expected)
    assert broken.snapshot() == whole.snapshot()


def test_streams_past_the_limit_are_withheld(monkeypatch):
    monkeypatch.setattr(aggregator, "MAX_OPEN_STREAMS", 3)
    stage = make("4434")
    assert len(run(stage, floor_of(5) + floor_of(2, time=T0 + 2 * HOUR))) == 3 + 2
    assert stage.withheld == stage.overflowed == 2


def test_one_device_heard_in_five_rooms_is_no_group_and_places_no_alert():
    stage = make("2134")
    stage.alert(incident("handle", "raised"), T0)
    assert run(stage, [sample(room(n), device="tag", co2=400) for n in range(5)]) == []
    assert [alert.place for alert in stage.take_alerts()] == [NOWHERE]
    assert "a device of its own" in stage.blocked_reason


def incident(handle, state):
    alert = Alert(T0, "silent", state, "tag", "topic", room(0), None, None, "")
    return Incident(alert, handle, ["co2"])


def test_a_flood_of_alerts_drops_only_those_that_have_ended(monkeypatch):
    monkeypatch.setattr(aggregator, "MAX_HELD_ALERTS", 4)
    stage = make("4434")
    for number in range(20):
        stage.alert(incident(str(number), "raised"), T0)
        if number % 2:
            stage.alert(incident(str(number), "cleared"), T0)
    stage.close(inf)
    last_state = {alert.handle: alert.state for alert in stage.take_alerts()}
    still_open = {handle for handle, state in last_state.items() if state == "raised"}
    assert still_open == set(map(str, range(0, 20, 2)))


def test_a_held_alert_moves_to_the_longer_bucket_of_a_new_policy():
    stage = make("4434")
    stage.alert(incident("handle", "raised"), T0)
    stage = restarted(stage, "4424")
    stage.close(inf)
    assert [(one.handle, one.time) for one in stage.take_alerts()] == [("handle", T0 - 9 * HOUR)]


def test_a_fault_in_one_aggregate_withholds_it_alone(monkeypatch):
    monkeypatch.setattr(CircularMean, "merge", lambda *_: 1 / 0)
    monkeypatch.setattr(Share, "result", lambda _: 1 / 0)
    stage = make("2134", k=2)
    samples = [sample(room(n), co2=400, wind_direction=90) for n in range(2)]
    samples += [sample(room(n), T0 + HOUR, leak=True) for n in range(2)]
    assert values(run(stage, samples + floor_of(2, time=T0 + 2 * HOUR))) == [400, 400]
    assert stage.withheld == 4


def test_a_meter_that_reports_seldom_loses_no_increase():
    steps = [(0, 100), (0.1, 101), (0.2, 102), (7, 103), (14, 110), (21, 150)]
    samples = [sample(time=T0 + hours * HOUR, energy=total) for hours, total in steps]
    assert sum(values(run(make("4434"), scored(samples)))) == pytest.approx(50)


@given(
    st.sampled_from(["4441", "4442", "4443", "2131", "4433", "3224"]),
    st.lists(
        st.tuples(
            st.integers(0, 2),
            st.integers(-2 * HOUR, HOUR),
            st.floats(allow_nan=False, allow_infinity=False) | st.integers(-(2**70), 2**70),
            st.sampled_from([None, 0.0, T0]),
            st.booleans(),
        ),
        max_size=20,
    ),
)
def test_any_number_can_be_stored_and_every_reading_is_accounted_for(privacy, events):
    stage, releases = make(privacy, k=2), []
    for index, (number, skew, value, earliest, is_provisional) in enumerate(events):
        now = T0 + 600 * index
        one = sample(room(number), now + skew, arrival=now, power=value, energy=value, person="x")
        one.earliest = earliest
        releases += stage.close(now) + stage.at_once([one])
        stage.add_to_bucket(one, is_provisional)
        if stage.aggregates:
            for counts in (stage, restarted(stage, privacy, k=2)):
                summarised = sum(released.summarised for released in releases)
                assert counts.pending + counts.late + counts.withheld + summarised == 3 * index + 3
    releases += stage.close(inf)
    assert stage.pending == 0
    assert RELEASES.decode(RELEASES.encode(releases)) == releases


def test_many_deferred_readings_move_with_the_clock_unless_they_have_their_own_time():
    stage = make("4434")
    for number in range(1800):
        name = ("undated", "dated", "erased")[number % 3]
        one = sample(time=T0 + number, device=name, co2=400 + number // 3)
        one.has_own_time = name == "dated"
        stage.add_to_bucket(one, is_provisional=True)
    stage.erase(lambda device, *_: device == "erased")
    stage.settle_clock(-2 * HOUR)
    found = {(one.device, one.time, *one.values, one.summarised) for one in stage.close(inf)}
    assert found == {("undated", T0 - 2 * HOUR, 699.5, 600), ("dated", T0, 699.5, 600)}
    assert stage.withheld == 600


def test_keti_floor_hours_match_pandas(shared_data):
    table = pd.read_csv(
        shared_data / "buildings/keti-sdh-1min.csv.gz", dtype={"room": str, "floor": str}
    )
    since_epoch = pd.to_datetime(table.timestamp) - pd.Timestamp(0)
    table = table.assign(time=since_epoch.dt.total_seconds()).sort_values("time")
    table["hour"] = table.time // HOUR * HOUR
    names = ["co2", "humidity", "temperature"]
    rooms = table.groupby(["floor", "hour", "room"])[names].mean().groupby(["floor", "hour"])
    expected = rooms.mean()[rooms.count() >= 5].stack().dropna().to_dict()

    layout = layout_of(tuple(Field(name, None, None, name) for name in [*names, "occupancy"]))
    found = {}
    for floor, rows in table.groupby("floor"):
        samples = [
            Sample(name, time, time, "", layout, data, place=Place(None, floor, name))
            for name, time, *data in rows[["room", "time", *names, "pir"]].to_numpy().tolist()
        ]
        for out in run(make("2134", ZoneInfo("America/Los_Angeles")), samples):
            assert (out.device, out.place) == (None, Place(floor=floor))
            for field, value in zip(out.layout.fields, out.values, strict=True):
                found[floor, out.time, field.attribute] = value
    assert len(expected) > 2000
    assert found == pytest.approx(expected, abs=1e-9)
