"""An output's `attributes` and `alerts`, which narrow and widen what its policy releases."""

import pytest

from sensegate_common.errors import UserError
from sensegate_edge.config.privacy_review import review
from sensegate_edge.core.alerts import ADDRESS_TOPIC
from sensegate_edge.core.readings import NOWHERE, Place
from sensegate_edge.formats.encoders.alert_json import encode_alert
from sensegate_edge.pipeline.timing.timekeeper import Timekeeper
from support.privacy import HOUR, T0, Recipient, configured, gateway, output, report, settle

STUFFY = '[[alert]]\nname = "stuffy"\nattribute = "co2"\nabove = 1200\n'
NAMED = 'alerts = ["stuffy"]'


async def raised(folder, config, rooms=range(6)):
    """What has left one second after room 0 turned stuffy, as a new hour began."""
    recipient = Recipient()
    async with gateway(folder, config + STUFFY, recipient) as agent:
        report(agent, rooms, T0, co2=1150)
        report(agent, [0], T0 + HOUR + 70, co2=1210)
        agent.pipeline.tick(T0 + HOUR + 71)
        await settle(agent)
        return list(recipient.alerts)


@pytest.mark.parametrize("privacy", ["2134", "4443", "3444"])
async def test_below_4444_a_rules_alert_stays_unless_it_is_named(tmp_path, privacy):
    assert await raised(tmp_path, output(privacy, 'alerts = ["leak"]')) == []


async def test_a_named_alert_leaves_at_once_with_only_its_floor(tmp_path):
    [alert] = await raised(tmp_path, output("2134", NAMED))
    assert (alert.kind, alert.rule, alert.place) == ("rule", "stuffy", Place("B", "1"))
    assert not any(word in encode_alert(alert) for word in (b"room-", b"sensor", b"1210", b"1200"))


async def test_the_floor_is_named_while_readings_wait_for_the_gateways_clock(tmp_path, monkeypatch):
    monkeypatch.setattr(Timekeeper, "on_probation", True)
    monkeypatch.setattr(Timekeeper, "provisional_copy", lambda _, sample: sample)
    recipient = Recipient()
    async with gateway(tmp_path, output("2134", NAMED) + STUFFY, recipient) as agent:
        monkeypatch.setattr(agent.pipeline.timing, "check_gateway_clock", lambda: (0.0, None))
        monkeypatch.setattr(agent.pipeline.timing, "mark_if_in_doubt", lambda _: None)
        report(agent, range(6), T0, co2=1150)
        report(agent, [0], T0 + 60, co2=1210)
        agent.pipeline.raise_due_alerts(T0 + 61)
        monkeypatch.undo()
    assert [alert.place for alert in recipient.alerts] == [Place("B", "1")]


async def test_an_alert_has_no_value_of_an_attribute_that_the_output_leaves_out(tmp_path):
    [alert] = await raised(tmp_path, output("4444", NAMED + '\nattributes = ["temperature"]'))
    assert (alert.device, alert.reason) == ("sensor-0", None)


def test_check_says_what_becomes_of_the_alerts_of_a_stricter_place(tmp_path):
    limit = '[[place]]\nroom = "7"\nprivacy = "2134"\n'
    found = review(configured(tmp_path, output("4444", 'alerts = ["leak"]') + limit))
    assert found.outputs[0].learns[-1].endswith("from 7, except the alerts of leak, at once.")
    assert "the alerts of smoke reach no output" in found.warnings[0]


async def test_a_floor_of_too_few_rooms_is_not_named(tmp_path):
    [alert] = await raised(tmp_path, output("2134", NAMED), rooms=range(3))
    assert alert.place == NOWHERE


@pytest.mark.parametrize(
    ("limit", "named", "places"),
    [
        ("opt_out = true", NAMED, []),
        ('privacy = "2134"', "", []),
        ('privacy = "2134"', NAMED, [(None, NOWHERE)]),
    ],
)
async def test_a_places_limit_holds_for_rules(tmp_path, limit, named, places):
    config = output("4444", named) + f'[[place]]\nroom = "room-0"\n{limit}\n'
    assert [(one.device, one.place) for one in await raised(tmp_path, config)] == places


@pytest.mark.parametrize("limit", ["", "opt_out = true", 'privacy = "2134"'])
async def test_an_address_does_not_leave_if_it_may_be_that_of_a_limited_device(tmp_path, limit):
    recipient, address = Recipient(), "tcp://192.0.2.10:502 unit 2"
    config = output("4444") + f'[[place]]\ndevice = "meter"\nroom = "415"\n{limit}\n'
    async with gateway(tmp_path, config, recipient) as agent:
        agent.note_availability(address, ADDRESS_TOPIC, False)
        agent.pipeline.tick(agent.context.clock.now() + HOUR)
        await settle(agent)
    [alert] = recipient.alerts
    assert (alert.kind, alert.device) == ("silent", None if limit else address)


@pytest.mark.parametrize("privacy", ["4444", "3144", "2134"])
async def test_only_the_listed_attributes_leave_and_the_rest_count_as_withheld(tmp_path, privacy):
    recipient = Recipient()
    config = output(privacy, 'attributes = ["temperature", "occupancy"]') + STUFFY
    async with gateway(tmp_path, config, recipient) as agent:
        report(agent, range(6), T0, co2=1300, temperature=21.5, occupancy=True, note="x")
        agent.pipeline.tick(T0 + 2 * HOUR)
    fields = {field.attribute for one in recipient.readings for field in one.layout.fields}
    assert fields == {"temperature", "occupancy"} and not recipient.alerts
    assert sum(one.weight() for one in recipient.readings) == 12


def test_check_says_what_named_alerts_reveal_and_which_reach_nobody(tmp_path):
    found = review(configured(tmp_path, output("2134", 'alerts = ["leak"]') + STUFFY))
    assert "alerts of leak at once" in found.outputs[0].learns[-1]
    assert "'stuffy' reach no output" in found.warnings[0]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ('alerts = ["stufy"]', "'stufy', which is no .*stuffy"),
        ('attributes = ["CO2"]', '"co2"'),
        ('attributes = ["temp"]', r'Try "temperature"\. \(line \d'),
    ],
)
def test_a_misspelt_name_is_refused(tmp_path, keys, message):
    with pytest.raises(UserError, match=message):
        review(configured(tmp_path, output("2134", keys) + STUFFY))


def test_a_cloud_that_gets_only_some_attributes_gets_only_masked_updates(tmp_path):
    text = '[[task]]\ntype = "sensor-trust"\n[[output]]\ntype = "cloud"\nprivacy = "4444"\n'
    assert not configured(tmp_path, text).tasks[0].masked
    assert configured(tmp_path, text + 'attributes = ["co2"]').tasks[0].masked
