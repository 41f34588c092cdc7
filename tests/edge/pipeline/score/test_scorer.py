import csv
import gzip
from collections import Counter
from datetime import UTC, datetime
from math import inf, nan, sin, tau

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
    return Scorer(ScoreSettings(**settings), open_runtime(), STANDARD)


def feed(scorer, time, device="a", **values):
    """Score one sample the way the agent does."""
    if time >= scorer.due:
        scorer.tick(time)
    layout = layout_of(tuple(Field(name, None, STANDARD[name].unit, name) for name in values))
    sample = Sample(device, time, time, "topic", layout, list(values.values()))
    scorer.score(sample)
    return sample.judgements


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
    restored.restore(scorer.snapshot())
    assert feed(restored, START + DAY, temperature=20) == feed(scorer, START + DAY, temperature=20)


def test_the_tuple_is_reused_while_nothing_changes():
    scorer = new_scorer()
    assert feed(scorer, START, co2=400) is feed(scorer, START + DAY, co2=500)
    assert feed(scorer, START + DAY, co2=-1) is feed(scorer, START + DAY, co2=-2)


@pytest.mark.parametrize(("period", "rooms"), [(30, 3), (300, 6), (300, 1)])
@pytest.mark.parametrize(("fault", "reason"), [(noisy, "erratic"), (stuck, "stuck")])
def test_a_sustained_fault_is_caught_and_then_cleared(fault, reason, period, rooms):
    scorer, site = new_scorer(), {"period": period, "rooms": rooms}
    assert set(play(scorer, START, 12, **site)) == {UNKNOWN}
    assert {j.verdict for j in play(scorer, START + 12 * HOUR, 12, **site)} == {"trusted"}
    assert play(scorer, START + DAY, 5, fault, **site)[0] == UNKNOWN
    faulty, *others = play(scorer, START + DAY + 5 * HOUR, 67, fault, **site)
    assert (faulty.verdict, faulty.reason) == ("untrusted", reason)
    assert all(other.verdict == "trusted" for other in others)
    play(scorer, START + 4 * DAY, 24, **site)
    assert play(scorer, START + 5 * DAY, 1, **site)[0].verdict == "trusted"


def test_a_sensor_that_was_always_rough_is_trusted():
    assert {j.verdict for j in play(new_scorer(), START, 48, noise=0.5)} == {"trusted"}


def test_a_coarse_sensor_in_a_still_room_is_not_stuck():
    assert play(new_scorer(), START, 72, lambda value, _: round(value / 2))[0].reason is None


def test_a_lasting_change_of_character_is_relearned():
    scorer = new_scorer()
    play(scorer, START, 24, rooms=1)
    assert play(scorer, START + DAY, 9 * 24, noisy, rooms=1)[0].verdict == "trusted"


@pytest.mark.parametrize("jump", [-10 * YEAR, 10 * YEAR])
def test_a_clock_jump_starts_afresh(jump):
    scorer = new_scorer()
    play(scorer, START, 24)
    assert set(play(scorer, START + jump, 1)) == {UNKNOWN}
    assert {j.verdict for j in play(scorer, START + jump + HOUR, 24)} == {"trusted"}


def test_a_restored_scorer_carries_on_alike():
    scorer, restored = new_scorer(), new_scorer()
    play(scorer, START, 24)
    play(scorer, START + DAY, 5, noisy)
    restored.restore(scorer.snapshot())
    later = (START + DAY + 5 * HOUR, 2, noisy)
    judgements = play(restored, *later)
    assert judgements == play(scorer, *later)
    assert judgements[0].verdict == "untrusted"


def test_a_day_gives_rows_that_are_repeatable_and_learnable():
    scorer = new_scorer()
    assert scorer.training_rows()[0].shape == (0, 17)
    play(scorer, START, 24)
    features, labels, held_out = scorer.training_rows()
    assert features.shape == (6 * 11 * 2, 17)
    assert labels.mean() == 0.5
    assert 0.1 < held_out.mean() < 0.3
    assert np.abs(features).max() < 5
    assert np.array_equal(features, scorer.training_rows()[0])
    assert np.mean((sigmoid(bundled_network().logits(features))[:, 0] > 0.5) == labels) > 0.85


def test_a_new_model_takes_over_without_a_restart():
    scorer = new_scorer()
    play(scorer, START, 24)
    scorer.use_model(lambda rows: np.full(len(rows), 0.25, np.float32))
    assert {judgement.trust for judgement in play(scorer, START + DAY, 1)} == {0.75}


def test_the_longest_silent_streams_make_room():
    scorer = new_scorer(max_streams=100)
    for index in range(1000):
        feed(scorer, START + index, f"passer-{index}", temperature=20)
        feed(scorer, START + index, "resident", temperature=20)
    assert feed(scorer, START + 1000, "resident", temperature=500)[0].verdict == "untrusted"
    assert feed(scorer, START + 1000, "passer-0", temperature=500) == (UNKNOWN,)


@pytest.mark.parametrize("key", ["threshold", "sustained_windows", "max_streams"])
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
    assert shares["sound"] < 0.001
