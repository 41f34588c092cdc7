"""Saving the scorer, and restoring it."""

import io
from zipfile import ZipFile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.scoring import DAY, HOUR, START, feed, new_scorer, noisy, play

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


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
