"""`[[alert]]` rules, through a real agent."""

import tempfile
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sensegate_common.errors import UserError
from sensegate_edge.core.readings import Message
from sensegate_edge.runtime.actions.erase import erase
from sensegate_edge.runtime.place_review import review_places
from support.privacy import T0, Recipient, configured, gateway, output, report

STUFFY = '[[alert]]\nname = "stuffy"\nattribute = "co2"\nabove = 1200\nfor = "15m"\n'


def changes(recipient):
    return [
        (alert.state, round((alert.time - T0) / 60))
        for alert in recipient.alerts
        if alert.kind == "rule"
    ]


def play(agent, values, start=0, step=5, room=1, name="co2"):
    for number, value in enumerate(values):
        report(agent, [room], T0 + 60 * (start + step * number), **{name: value})
    agent.pipeline.raise_due_alerts(T0 + 60 * (start + step * number))


async def test_a_condition_must_last_and_the_value_must_come_well_back(tmp_path):
    recipient = Recipient()
    async with gateway(tmp_path, output("4444") + STUFFY, recipient) as agent:
        play(agent, [1150, 1210, 1220, 1190, 1210, 1230, 1240, 1250, 1190, 1210, 1160, 1140])
    assert changes(recipient) == [("raised", 35), ("cleared", 55)]
    assert [one.reason for one in recipient.alerts] == [
        "co2 above 1200 ppm for 15m, at 1240 ppm",
        "co2 is now 1140 ppm",
    ]


async def test_a_retained_state_raises_an_alert_and_no_retained_value_clears_one(tmp_path):
    recipient = Recipient()
    async with gateway(tmp_path, output("4444") + STUFFY, recipient) as agent:
        for minute, payload in enumerate([b'"water_leak": true', b'"water_leak": false']):
            message = Message("cellar", b'{%s, "co2": 1500}' % payload, T0 + 60 * minute)
            agent.accept(replace(message, sent_after=0))
        agent.accept(Message("cellar", b'{"water_leak": false}', T0 + 1200))
        agent.pipeline.tick(T0 + 1201)
    assert changes(recipient) == [("raised", 0), ("cleared", 20)]
    assert "retained" in recipient.alerts[0].reason


async def test_check_names_a_rule_that_matches_no_device(tmp_path):
    config = output("4444") + STUFFY + 'device = "freezer*"\n' + STUFFY.replace("stuffy", "any")
    async with gateway(tmp_path, config, Recipient()) as agent:
        agent.accept(Message("shop/freezer1", b'{"co2": 500}', T0))
    [warning] = review_places(configured(tmp_path, config))
    assert "'stuffy' matches no device" in warning and "'shop/freezer1'" in warning


async def test_untrusted_readings_neither_raise_nor_clear(tmp_path):
    recipient = Recipient()
    async with gateway(tmp_path, output("4444") + STUFFY, recipient) as agent:
        play(agent, [1100, 65535, 65535, 65535, 65535, 1150, 1210, 1220, -1, 1230, -1, 1240])
    assert changes(recipient) == [("raised", 45)]


@pytest.mark.parametrize("crash", [False, True])
async def test_pending_and_raised_alerts_survive_restarts(tmp_path, crash):
    recipient, config = Recipient(), output("4444") + STUFFY
    for start, values in ((0, [1210, 1220]), (10, [1230, 1240]), (20, [1250, 1140])):
        async with gateway(tmp_path, config, recipient, crash=crash) as agent:
            play(agent, values, start)
    assert changes(recipient) == [("raised", 15), ("cleared", 25)]


async def test_time_alone_raises_the_alert_of_a_door_in_the_chosen_room(tmp_path):
    recipient = Recipient()
    rule = '[[alert]]\nname="ajar"\nattribute="contact"\nequals=true\nfor="10 min"\nroom="Room 2"\n'
    async with gateway(tmp_path, output("4444") + rule, recipient) as agent:
        report(agent, [1, 2], T0, door="open")
        agent.pipeline.tick(T0 + 590)
        agent.pipeline.tick(T0 + 605)
    assert changes(recipient) == [("raised", 10)]
    assert recipient.alerts[0].device == "sensor-2"


async def test_leak_smoke_and_a_low_battery_need_no_rule(tmp_path):
    recipient = Recipient()
    async with gateway(tmp_path, output("4444"), recipient) as agent:
        report(agent, [1], water_leak=True, smoke=False, battery_percent=9)
        report(agent, [2], smoke=True, battery_low=True)
        report(agent, [3], battery_level=9, power=-800)
        report(agent, [4], battery_soc=9)
        agent.pipeline.tick(T0 + 1)
        raised = sorted((one.device, one.rule) for one in agent.pipeline.alerts.open_alerts())
    assert raised == [
        ("sensor-1", "leak"),
        ("sensor-1", "low_battery"),
        ("sensor-2", "low_battery"),
        ("sensor-2", "smoke"),
    ]


@pytest.mark.parametrize(
    ("levels", "expected"),
    [
        ([0, 87, 87], []),
        ([87] * 10 + [0, 0, 0, 87], []),
        ([87] * 10 + [5, 87], []),
        ([87] * 10 + [9, 9, 8], [("raised", 50)]),
        ([87] * 10 + [0] * 72, []),
        ([87] * 10 + [0] * 73, [("raised", 50)]),
    ],
)
async def test_only_a_battery_that_stays_low_raises_an_alert(tmp_path, levels, expected):
    recipient = Recipient()
    async with gateway(tmp_path, output("4444"), recipient) as agent:
        play(agent, levels, name="battery_percent")
    assert changes(recipient) == expected


async def test_an_alert_is_cleared_when_its_rule_is_switched_off(tmp_path):
    recipient = Recipient()
    async with gateway(tmp_path, output("4444"), recipient) as agent:
        play(agent, [True], name="water_leak")
    off = '[[alert]]\nname = "leak"\nenabled = false\n'
    async with gateway(tmp_path, output("4444") + off, recipient) as agent:
        play(agent, [True], 5, name="water_leak")
    assert changes(recipient) == [("raised", 0), ("cleared", 5)]


async def test_an_erased_device_leaves_no_pending_alert(tmp_path):
    recipient = Recipient()
    async with gateway(tmp_path, output("4444") + STUFFY, recipient) as agent:
        play(agent, [1300])
        await erase(agent, devices=["sensor-1"])
        agent.pipeline.tick(T0 + 3600)
        assert b"sensor-1" not in agent.context.journal.load("pending alerts").data
    assert changes(recipient) == []


@settings(max_examples=15)
@given(st.lists(st.tuples(st.integers(-3, 3), st.booleans()), min_size=1, max_size=30))
async def test_alerts_follow_the_values_whichever_message_shape_carries_them(readings):
    recipient = Recipient()
    rule = '[[alert]]\nname="off"\nattribute="rssi"\nabove=-69\nbelow=-71\nhysteresis=0\n'
    with tempfile.TemporaryDirectory() as folder:
        async with gateway(Path(folder), output("4444") + rule, recipient) as agent:
            for minute, (offset, is_wide) in enumerate(readings):
                more = {"co2": 500} if is_wide else {}
                report(agent, [1], T0 + 60 * minute, rssi=offset - 70, **more)
            agent.pipeline.raise_due_alerts(T0 + 60 * minute)
    runs = [met for met, _ in groupby([False, *(abs(offset) > 1 for offset, _ in readings)])]
    assert [state for state, _ in changes(recipient)] == [
        "raised" if met else "cleared" for met in runs[1:]
    ]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ('attribute = "c02"\nabove = 1', r"Did you mean 'co2'\? \(line 7\)"),
        ('attribute = "co2"', r"above or below.*\(line 7\)"),
        ('attribute = "co2"\nabove = 1\nfor = 15', r"'15' is not a duration such as.*\(line 7\)"),
        ('attribute = "co2"\nabove = "1200"', r"without quotes\. \(line 10\)"),
        ('attribute = "co2"\nabove = 1\nfro = "1m"', "Did you mean 'for'"),
        ('attribute = "co2"\nequals = true', "not a state"),
        ('attribute = "co2"\nabove = 400\nbelow = 900', "no value would clear it"),
        ('attribute = "leak"\nabove = 1', r"Write equals = true\. \(line 7\)"),
        ('attribute = "humidity"\nabove = 170', "nothing would raise it"),
        ('attribute = "humidity"\nequals = -5', "nothing would raise it"),
        ('attribute = "humidity"\nabove = 70\nhysteresis = 90', "nothing would clear it"),
    ],
)
def test_a_wrong_rule_names_its_line_and_the_fix(tmp_path, keys, message):
    with pytest.raises(UserError, match=message):
        configured(tmp_path, f'{STUFFY}\n[[alert]]\nname = "a"\n{keys}\n')
