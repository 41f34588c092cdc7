"""Saving the scorer, and restoring it."""

import io
import json
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sensegate_models.sensor_trust.site_model import SiteModel
from support.scoring import DAY, HOUR, START, feed, new_scorer, noisy, play

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

# Saved by the first release, 33 hours after START. Three rooms had reported since START, room 0 had
# been noisy for seven hours and had a span marked bad, and a fourth device had gone silent.
# expected.json holds what that release went on to do. These files never change.
FORMAT_1 = Path(__file__).parent / "format_1"


def saved(scorer):
    return [scorer.snapshot(), scorer.changed_history()]


@given(st.lists(st.one_of(st.floats(), st.integers(), st.none(), st.text()), max_size=30))
def test_any_values_can_be_scored_and_saved(values):
    scorer = new_scorer()
    for index, value in enumerate(values):
        assert len(feed(scorer, START + index * 300, temperature=value, power=value)) == 2
    restored = new_scorer()
    restored.restore(*saved(scorer))
    assert feed(restored, START + DAY, temperature=20) == feed(scorer, START + DAY, temperature=20)


def test_a_restored_scorer_carries_on_alike():
    scorer, restored = new_scorer(), new_scorer()
    play(scorer, START, 48)
    play(scorer, START + 2 * DAY, 5, noisy)
    restored.restore(*saved(scorer))
    later = (START + 2 * DAY + 5 * HOUR, 6, noisy)
    assert play(restored, *later) == play(scorer, *later)
    assert restored.alerts == scorer.alerts != []
    assert saved(restored) == saved(scorer)


def test_the_first_releases_state_loads_whole_and_carries_on_as_it_did(monkeypatch):
    # That release had no noise network, which stores nothing and only adds alarms.
    monkeypatch.setattr(SiteModel, "noise_logits", lambda _, rows: np.full(len(rows), -np.inf))
    scorer, expected = new_scorer(), json.loads((FORMAT_1 / "expected.json").read_text())
    scorer.restore(*((FORMAT_1 / name).read_bytes() for name in ("snapshot.bin", "history.npz")))
    assert [[a.device, a.kind, a.reason] for a in scorer.open_alerts()] == expected["open_alerts"]
    assert len(scorer.training_rows()[0]) == expected["training_rows"]
    for hour, verdicts in zip(range(33, 47, 2), expected["verdicts"], strict=True):
        fault = (lambda value, rng: value + rng.normal(0, 0.12)) if hour < 41 else None
        found = play(scorer, START + hour * HOUR, 2, fault, rooms=3)
        assert [list(one[:3]) for one in found] == [pytest.approx(v, abs=0.011) for v in verdicts]


def test_the_first_releases_sensors_count_as_installed():
    scorer = new_scorer(max_streams=100)
    scorer.restore(*((FORMAT_1 / name).read_bytes() for name in ("snapshot.bin", "history.npz")))
    for index in range(500):
        feed(scorer, START + 33 * HOUR + index, f"phone-{index}", battery_level=80)
    assert play(scorer, START + 33 * HOUR + 600, 1, rooms=3)[1].verdict == "trusted"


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
