"""Aggregates wait a bounded time for the reading that settles a provisional verdict."""

from datetime import UTC

import pytest

from sensegate_edge.core.readings import Field, Judgement, Sample, layout_of
from sensegate_edge.pipeline.release import PrivacySettings, ReleaseStage
from sensegate_edge.pipeline.release.aggregator import MAX_WAIT_SECONDS
from sensegate_edge.pipeline.release.held_readings import MAX_HELD_READINGS
from sensegate_models.attributes.vocabulary import STANDARD

T0 = 1_772_409_600
DUE = T0 + 3600 + 60
LAYOUT = layout_of((Field("pm2_5", None, "ug/m3", None),))
SOUND = Judgement(0.9, "trusted")
SUSPECT = Judgement(0.1, "untrusted", "spike", provisional=True)
UNSURE = Judgement(None, "unknown", provisional=True)


def new_stage():
    return ReleaseStage(PrivacySettings(privacy="4434"), UTC, STANDARD, bytes(32))


def add(stage, minute, value, judgement):
    time = T0 + 60 * minute
    stage.add_to_bucket(Sample("d", time, time, "", LAYOUT, [value], judgements=(judgement,)))


def with_last_reading(judgement):
    stage = new_stage()
    add(stage, 45, 10, SOUND)
    add(stage, 55, 90, judgement)
    return stage


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize(
    ("first", "settles", "mean"),
    [(SUSPECT, "trusted", 50), (SUSPECT, None, 10), (UNSURE, "untrusted", 10), (UNSURE, None, 50)],
)
def test_the_bucket_waits_for_the_better_verdict(first, settles, mean, restarts):
    stage = with_last_reading(first)
    assert stage.close(DUE) == []
    if restarts:
        saved, stage = stage.snapshot(), new_stage()
        stage.restore(saved)
    assert (stage.pending, stage.withheld, stage.due) == (2, 0, DUE + 300)
    add(stage, 65, 12, SOUND._replace(settles=settles))
    [hour] = stage.close(stage.due)
    assert hour.values == [mean]
    assert (hour.weight() + stage.withheld, stage.pending) == (2, 1)


@pytest.mark.parametrize(("first", "mean"), [(SUSPECT, 10), (UNSURE, 50)])
def test_without_a_next_reading_the_provisional_verdict_stands(first, mean):
    stage = with_last_reading(first)
    assert stage.close(DUE + MAX_WAIT_SECONDS - 1) == []
    assert [one.values for one in stage.close(DUE + MAX_WAIT_SECONDS)] == [[mean]]
    add(stage, 80, 12, SOUND._replace(settles="trusted"))
    assert (stage.pending, stage.withheld) == (1, first is SUSPECT)


def test_only_so_many_readings_are_held():
    stage = new_stage()
    for minute in range(MAX_HELD_READINGS + 1):
        add(stage, minute, 90, SUSPECT)
    assert (stage.pending, stage.withheld) == (1, MAX_HELD_READINGS)


def test_erasing_a_device_takes_its_held_readings():
    stage = with_last_reading(SUSPECT)
    stage.erase(lambda *_: True)
    add(stage, 65, 12, SOUND._replace(settles="trusted"))
    assert stage.close(DUE) == []
    assert (stage.pending, stage.withheld) == (1, 2)
