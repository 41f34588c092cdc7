import pytest

from sensegate_edge.core.readings import Field, Place, Sample, layout_of
from support.scoring import DAY, HOUR, START, feed, new_scorer


def wait(scorer, start, end):
    for time in range(start, end, 300):
        if time >= scorer.due:
            scorer.alerts += scorer.tick(time)


def silences(scorer):
    return [(one.device, one.state, one.reason) for one in scorer.alerts if one.kind == "silent"]


def retained(scorer, time, device):
    layout = layout_of((Field("temperature", None, "degC", "/t"),))
    place = Place(room="loft")
    scorer.score(Sample(device, time, time, "t", layout, [9.5], place=place, earliest=0.0))


def test_a_last_will_raises_the_alert_at_once_and_the_return_clears_it():
    scorer = new_scorer()
    feed(scorer, START, temperature=20.0)
    scorer.note_availability("a", False, START + 5)
    wait(scorer, START + 5, START + 6)
    assert silences(scorer) == [("a", "raised", "offline")]
    wait(scorer, START + 6, START + HOUR)  # the reading came before the will, so it clears nothing
    restored = new_scorer()
    restored.restore(scorer.snapshot(), scorer.changed_history())
    assert [one.reason for one in restored.open_alerts()] == ["offline"]
    restored.note_availability("a", True, START + HOUR)
    wait(restored, START + HOUR, START + HOUR + 1)
    assert silences(restored) == [("a", "cleared", "offline")]


def test_a_last_will_counts_for_the_few_topics_beside_it():
    scorer = new_scorer()
    for name in ("shed/node/data", "shed/other/data", *(f"site/{number}" for number in range(5))):
        feed(scorer, START, name, temperature=20.0)
    for publisher in ("shed/node", "shed", "site"):
        scorer.note_availability(publisher, False, START + 5)
    wait(scorer, START + 5, START + 6)
    assert silences(scorer) == [("shed/node/data", "raised", "offline")]


@pytest.mark.parametrize("will_first", [True, False])
def test_a_retained_will_raises_an_alert_with_the_place_of_the_retained_value(will_first):
    scorer = new_scorer()
    steps = [lambda: retained(scorer, START, "a"), lambda: scorer.note_availability("a", False, 1)]
    for step in steps[::-1] if will_first else steps:
        step()
    scorer.note_availability("has no readings", False, START)
    assert [(one.device, one.place.room) for one in scorer.tick(START)] == [("a", "loft")]


def test_a_device_that_sleeps_between_reports_is_alerted_on_only_when_it_stays_away():
    scorer = new_scorer()
    for time in range(START, START + DAY, HOUR):
        scorer.note_availability("a", True, time)
        feed(scorer, time + 1, temperature=20 + time % 7 / 10)
        scorer.note_availability("a", False, time + 20)
        wait(scorer, time + 20, time + HOUR)
        if time == START + 3 * HOUR:
            scorer.alerts.clear()
    assert silences(scorer) == []
    wait(scorer, START + DAY, START + DAY + 6 * HOUR)
    assert silences(scorer) == [("a", "raised", "silent")]


def test_a_holiday_silences_no_door_but_a_lost_heartbeat_is_noticed():
    scorer = new_scorer()
    for hour in range(4 * 24):
        time = START + hour * HOUR
        feed(scorer, time, "leak", leak=False, battery_level=90)
        if 7 <= hour % 24 <= 21:
            feed(scorer, time, "door", contact=bool(hour % 2), battery_level=90, rssi=-70)
            feed(scorer, time, "hall", occupancy=True, temperature=20 + hour % 5 / 10)
        wait(scorer, time, time + HOUR)
    scorer.alerts = [one for one in scorer.alerts if one.device != "hall"]  # its first night
    wait(scorer, START + 4 * DAY, START + 18 * DAY)
    assert silences(scorer) == [("leak", "raised", "silent")]
