"""The evidence that is kept against a stream, and the false alerts that have none."""

import json
from math import sin, tau

import numpy as np
import pytest

from sensegate_edge.pipeline.score.evidence import MAX_FINDINGS
from support.commands import edge
from support.scoring import DAY, HOUR, START, biased, feed, new_scorer, play

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def test_a_drift_keeps_what_was_read_and_expected_and_who_said_so():
    scorer, restored, context = new_scorer(), new_scorer(), {"period": 900, "rooms": 4}
    play(scorer, START, 72, **context)
    play(scorer, START + 3 * DAY, 30, biased, **context)
    restored.restore(scorer.snapshot(), scorer.changed_history())
    assert restored.evidence("0") == scorer.evidence("0")
    [findings] = restored.evidence("0").values()
    assert len(findings) == MAX_FINDINGS
    assert findings[0].time == START + 74 * HOUR  # the onset is kept
    last = findings[-1]
    assert (last.reason, last.measure) == ("drifting from its neighbours", "mean")
    assert last.value - (last.low + last.high) / 2 == pytest.approx(3, abs=0.2)
    assert {one.device for one in last.neighbours} == {"1", "2", "3"}
    assert restored.evidence("1") == {}

    restored.erase(lambda device, topic, place: device == "2")
    [findings] = restored.evidence("0").values()
    assert {one.device for finding in findings for one in finding.neighbours} == {"1", "3"}


def test_the_alerts_command_shows_the_evidence(tmp_path):
    config, recording = tmp_path / "gateway.toml", tmp_path / "pond.csv"
    config.write_text('state_dir = "state"\n')
    values = [f"{11 + index % 3 / 10}" for index in range(30)] + ["85.0"] * 50
    rows = [f"{START + index * 600},probe,{value}" for index, value in enumerate(values)]
    recording.write_text("\n".join(["time,device,temperature (°C)", *rows]))
    edge("replay", recording, "--config", config)
    [alert] = json.loads(edge("alerts", "--json", "--config", config).stdout)
    assert (alert["reason"], alert["evidence"][0]["value"]) == ("power-on value", 85)
    shown = edge("alerts", alert["handle"], "--config", config).stdout
    assert "power-on value: reading 85 degC; expected 10.2 to 12.2" in shown


def test_a_first_verdict_comes_within_six_hours_unless_the_value_has_never_moved():
    scorer = new_scorer("numpy")
    for index in range(37):
        time = START + index * 600
        moving = feed(scorer, time, "a", temperature=20 + index % 3 / 10, position=40)
        frozen = feed(scorer, time, "b", temperature=20)
    assert [one.verdict for one in moving + frozen] == ["trusted", "trusted", "unknown"]


def test_a_sensor_that_starts_to_repeat_its_value_between_changes_is_not_stuck():
    scorer, rng, last = new_scorer(), np.random.default_rng(0), {}
    levels = np.full(3, 45.0)
    for time in range(0, 7 * DAY, 600):
        levels += rng.normal(0, 0.15, 3)
        for room, level in enumerate(levels):
            value = round(level + 2 * sin(tau * time / DAY))
            if time > 4 * DAY or value != last.get(room):
                feed(scorer, START + time, str(room), humidity=value)
            last[room] = value
    assert [alert for alert in scorer.alerts if alert.kind == "untrusted"] == []


def test_an_offset_within_a_sensors_tolerance_raises_no_alert():
    scorer, context = new_scorer(), {"period": 600, "rooms": 4, "noise": 0.02}
    play(scorer, START, 96, **context)
    [shifted, *_] = play(scorer, START + 4 * DAY, 12, lambda value, _: value + 0.7, **context)
    assert next(scorer.last_window())[2].verdict == "untrusted"
    assert (shifted.verdict, scorer.alerts) == ("unknown", [])
