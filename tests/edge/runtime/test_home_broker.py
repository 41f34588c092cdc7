"""A home's broker, through the whole agent."""

import json
import tomllib

import pytest

from sensegate_edge.cli.broker_survey import survey
from sensegate_edge.config import load_config
from sensegate_edge.core.clock import RecordedClock, SystemClock
from sensegate_edge.core.readings import Message
from sensegate_edge.runtime.actions.erase import erase
from sensegate_edge.runtime.opening import open_agent
from sensegate_edge.store.report import read_status
from support.commands import edge
from support.mqtt_agent import agent_context, running_input, until

DISCOVERY = "homeassistant/sensor/vat/config"
VAT = {"stat_t": "dairy/vat/q", "dev_cla": "temperature", "unit_of_meas": "°F", "dev": {"ids": "v"}}
TRAFFIC = [
    (DISCOVERY, json.dumps(VAT)),
    ("zigbee2mqtt/hatch", '{"contact": true}'),
    ("zigbee2mqtt/lock/set", '{"pin_code": {"user": 1, "pin_code": "864213"}}'),
    ("zigbee2mqtt/bridge/logging", '{"level": "info", "message": "started"}'),
    ("tasmota/discovery/AABBCCDDEEFF/sensors", '{"sn": {"ENERGY": {"Power": 5}}}'),
    ("cmnd/kettle/POWER", "1"),
    ("zigbee2mqtt/hatch/availability", "offline"),
    ("zigbee2mqtt/bridge/state", '{"state": "offline"}'),
    ("camera/still", "\x00\x01"),
]


def messages(pairs):
    return [Message(topic, text.encode(), SystemClock().now()) for topic, text in pairs]


async def test_only_readings_are_stored_and_the_rest_is_counted_learned_or_alerted(tmp_path):
    (tmp_path / "gateway.toml").write_text("")
    config = load_config(tmp_path / "gateway.toml")
    with open_agent(config, SystemClock()) as agent:
        for message in messages(TRAFFIC):
            agent.accept(message)
        await agent.commit()
        alerted = {one.origin[0] for one in agent.pipeline.alerts.open.values()}
        stored = [one.device for group in agent.pipeline.readings.since(0) for one in group]
    assert (alerted, stored) == ({"zigbee2mqtt/hatch", "zigbee2mqtt/bridge"}, ["zigbee2mqtt/hatch"])
    status = read_status(config.state_dir)
    assert [status[key] for key in ("messages", "readings", "rejected", "skipped")] == [9, 1, 1, 7]
    kinds = {"command": 2, "log": 1, "bridge": 1, "description": 1, "availability": 2}
    assert status["skipped_by_kind"] == kinds | {"excluded": 0}

    with open_agent(config, SystemClock()) as agent:
        (sample,) = agent.pipeline.interpreter.interpret(*messages([("dairy/vat/q", "50")]))
        assert (sample.device, sample.values) == ("dairy/vat", [10])
        await erase(agent, ["dairy/vat"])
        assert b"dairy" not in agent.context.journal.load("sources").data


async def test_the_name_that_a_description_has_replaced_raises_no_silent_alert(tmp_path):
    (tmp_path / "gateway.toml").write_text("")
    clock, start = RecordedClock(), 1_790_000_000
    announced = [
        (f"homeassistant/sensor/{key}/config", VAT | {"stat_t": f"{key}/temp"}) for key in "ab"
    ]
    with open_agent(load_config(tmp_path / "gateway.toml"), clock) as agent:
        for step in range(30):
            pairs = [("a/temp", 50), ("b/temp", 50)]
            pairs += [("gone/temp", 50)] if step < 10 else announced
            clock.advance(start + 600 * step)
            for topic, payload in pairs:
                agent.accept(Message(topic, json.dumps(payload).encode(), clock.now()))
            await agent.commit()
        assert {one.origin[0] for one in agent.pipeline.alerts.open.values()} == {"gone"}


def test_init_takes_descriptions_first_and_leaves_out_what_has_no_readings():
    heard = messages(TRAFFIC)
    assert survey(heard, ()).filters == ["homeassistant/#", "dairy/#", "zigbee2mqtt/#"]
    assert survey(heard, ["dairy/#"]).filters == ["homeassistant/+/+/config", "dairy/#"]
    assert survey(heard, ["zigbee2mqtt/#"]).filters == ["zigbee2mqtt/#"]


@pytest.mark.slow
def test_init_writes_a_config_that_passes_check(tmp_path, mosquitto):
    config = tmp_path / "new.toml"
    mosquitto.publish([("dairy/vat/q", "50"), *TRAFFIC], retain=True)
    arguments = ("--url", mosquitto.url, "--seconds", 0.5, "--privacy", "4444")
    assert '"dairy/vat": temperature 10' in edge("init", "--config", config, *arguments).stdout
    (source,) = tomllib.loads(config.read_text())["input"]
    assert source["topics"] == ["homeassistant/#", "dairy/#", "zigbee2mqtt/#"]
    assert load_config(config).input


async def test_an_upgraded_input_fetches_descriptions_again_and_hears_them_withdrawn(
    tmp_path, mosquitto, caplog
):
    mosquitto.publish(TRAFFIC[:2], retain=True)
    with agent_context(tmp_path) as context:
        async with running_input(context, caplog, mosquitto.url, "#") as intake:
            await until(lambda: len(intake.messages) == 2)
        context.journal.save("has descriptions/input", b"")  # as the last release left it
        async with running_input(context, caplog, mosquitto.url, "#") as intake:
            mosquitto.publish([("zigbee2mqtt/hatch", ""), (DISCOVERY, "")], retain=True)
            await until(lambda: "" in intake.payloads)
    assert intake.payloads == [json.dumps(VAT), ""]
