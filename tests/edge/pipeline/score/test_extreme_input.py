"""No value or time may make the scorer raise or warn, or affect its other streams."""

from math import inf, nan

import numpy as np
import pytest

from sensegate_edge.core.readings import UNKNOWN, Field, Sample, layout_of
from support.scoring import DAY, HOUR, START, feed, new_scorer, play

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

TEMPERATURE = layout_of((Field("temperature", None, "degC", "temperature"),))
# Without a unit there is no physical range, so these reach the window model.
UNITLESS = layout_of(tuple(Field(name, None, None, name) for name in ("pressure", "temperature")))
EXTREMES = [3.4028235e38, -1e308, 10**400, -(2**64), inf, nan, 5e-324]


def restored(scorer):
    copy = new_scorer()
    copy.restore(scorer.snapshot(), scorer.changed_history())
    return copy


def queued(scorer, now, value, earliest, device="0"):
    sample = Sample(device, now, now, "topic", TEMPERATURE, [value], earliest=earliest)
    scorer.score(sample)
    return sample.judgements[0]


@pytest.mark.parametrize("seed", range(4))
def test_streams_of_absurd_sizes_leave_the_others_trusted(seed):
    scorer, rng = new_scorer(), np.random.default_rng(seed)
    for hour in range(60):
        rooms = play(scorer, START + hour * HOUR, 1, rooms=3)
        if hour % 15 == 0:
            scales = rng.choice([1e15, 1e12, 1, 1e-20, 1e-38, 1e-45], (4, 2))
        time = START + hour * HOUR + 3400
        for device, values in enumerate(scales * (np.sin(hour / 4) + rng.random((4, 2))) / 2):
            scorer.score(Sample(f"odd-{device}", time, time, "", UNITLESS, values.tolist()))
        extreme = EXTREMES[rng.integers(len(EXTREMES))]
        feed(scorer, time, "broken", temperature=extreme, power=extreme, energy=extreme)
    assert {judgement.verdict for judgement in rooms} == {"trusted"}
    assert np.isfinite(scorer.training_rows()[0]).all()
    scorer.mark("odd-0", scorer.quantities("odd-0")[0], START, START + 3 * DAY, faulty=False)
    later = (START + 60 * HOUR, 3)
    assert play(restored(scorer), *later) == play(scorer, *later)


@pytest.mark.parametrize("time", [nan, inf, -inf, 1e308, -1e18, 2**70])
def test_an_absurd_time_changes_no_verdict(time):
    scorer = new_scorer()
    play(scorer, START, 25)
    assert scorer.tick(time) == []
    for arrival in (START + 25 * HOUR, time):
        scorer.score(Sample("1", time, arrival, "topic", TEMPERATURE, [22]))
    assert {one.verdict for one in play(restored(scorer), START + 25 * HOUR, 4)} == {"trusted"}


@pytest.mark.parametrize("earliest", [0.0, START + 49 * HOUR])
def test_a_backlog_with_no_times_joins_no_window_and_raises_no_alert(earliest):
    scorer, now = new_scorer(sustained_windows=1), START + 58 * HOUR
    play(scorer, START, 49)
    scorer.tick(now)
    queued(scorer, now, 21, earliest)
    before = scorer.snapshot()
    for index, value in enumerate([5, 35, 21, 30] * 500):
        assert queued(scorer, now + index / 100, value, earliest).verdict != "untrusted"
    assert scorer.snapshot() == before
    assert queued(scorer, now, 20, earliest, device="never heard") == UNKNOWN
    assert {judgement.verdict for judgement in play(scorer, now + 60, 9)} == {"trusted"}
    assert scorer.alerts == []


@pytest.mark.parametrize(("earliest", "alerts"), [(START + HOUR, 0), (0.0, 1)])
def test_a_long_backlog_is_a_sign_of_life_but_a_retained_message_is_not(earliest, alerts):
    scorer = new_scorer()
    play(scorer, START, 1, rooms=1)
    for now in range(START + DAY, START + DAY + HOUR, 60):
        scorer.tick(now)
        queued(scorer, now, 21, earliest)
    assert len(scorer.open_alerts()) == alerts


def test_a_reading_with_no_time_is_still_checked():
    scorer, now = new_scorer(), START + 25 * HOUR
    play(scorer, START, 25)
    judgements = [queued(scorer, now, value, now - 600) for value in (21, 70, -127, 1e308, "hot")]
    assert [judgement[1:3] for judgement in judgements] == [
        ("trusted", None),
        ("unknown", None),
        ("untrusted", "error code"),
        ("untrusted", "error code"),
        ("unknown", None),
    ]
