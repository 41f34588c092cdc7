"""The entities that discovery messages describe, and the states that their templates give."""

import json
from dataclasses import replace

import jinja2
import pytest

from sensegate_edge.core.clock import RecordedClock
from sensegate_edge.core.readings import (
    UNKNOWN,
    Field,
    Judgement,
    Message,
    Place,
    Released,
    layout_of,
)
from sensegate_edge.formats.encoders.json_format import encode
from sensegate_edge.outputs import OutputContext
from sensegate_edge.outputs.home_assistant import Discovery, mark_superseded
from sensegate_edge.pipeline.delivery.output import Batch
from sensegate_edge.runtime.opening import open_agent
from sensegate_models.attributes.vocabulary import STANDARD
from support.mqtt_agent import agent_context, open_output
from support.privacy import T0, Recipient, configured, gateway, output
from support.waiting import wait_for


def release(*fields, device="lab-7", judgement=UNKNOWN):
    judgements = judgement and (judgement,) * len(fields)
    return Released(device, 0, Place(), layout_of(fields), [20.5] * len(fields), judgements)


def config(of, names=None):
    discovery = Discovery("homeassistant", STANDARD, names or {})
    return json.loads(next(discovery.configs("clean/lab-7", of, None))[1])


@pytest.mark.parametrize(
    ("attribute", "unit", "device_class", "spelling"),
    [
        ("temperature", "kelvin", "temperature", "K"),
        ("temperature", "degF", "temperature", "°F"),
        ("energy", "Wh", "energy", "Wh"),
        ("energy", "therm", None, "therm"),
        ("power", "kW", "power", "kW"),
        ("power", "BTU/h", None, "BTU/h"),
        ("pressure", "inHg", "pressure", "inHg"),
        ("wind_speed", "kmh", "wind_speed", "km/h"),
        ("voc", "ug/m3", "volatile_organic_compounds", "µg/m³"),
        ("voc", None, None, None),
        ("volume", "l", "volume", "L"),
    ],
)
def test_an_entity_has_its_class_in_each_unit_that_the_class_accepts(
    attribute, unit, device_class, spelling
):
    found = config(release(Field(attribute, None, unit, None)))
    assert (found.get("device_class"), found.get("unit_of_measurement")) == (device_class, spelling)


@pytest.mark.parametrize(
    ("name", "path", "device", "device_class"),
    [
        ("volume", "/totalGasDelivered", "p1", "gas"),
        ("volume", "/total_m3", "Wasserzaehler", "water"),
        ("volume", "/water_m3", "gas-boiler", "water"),
        ("gas", "/total_m3", "meter", "gas"),
        ("volume", "/total_m3", "las-vegas-bureau", "volume"),
    ],
)
def test_a_volume_is_water_or_gas_if_a_name_says_so(name, path, device, device_class):
    found = config(release(Field(name, None, "m3", path), device=device), {"volume": name})
    assert (found["device_class"], found["state_class"]) == (device_class, "total_increasing")


@pytest.mark.parametrize("hidden", [{"device": None}, {"judgement": None}])
def test_what_may_not_be_one_running_total_stays_off_the_energy_dashboard(hidden):
    found = config(release(Field("energy", None, "kWh", None), **hidden))
    assert (found.get("device_class"), found["state_class"]) == (None, "measurement")


@pytest.mark.parametrize(
    ("channel", "state_class"),
    [
        ("today", "total_increasing"),
        ("net", "total"),
        ("yesterday", None),
        ("last_15_min", None),
        ("max", None),
    ],
)
def test_only_a_total_that_never_falls_has_its_falls_counted_as_resets(channel, state_class):
    found = config(release(Field("energy", channel, "kWh", None)))
    assert (found["device_class"], found.get("state_class")) == ("energy", state_class)


def test_a_state_comes_from_one_reading_that_is_current_and_not_untrusted():
    field = Field("temperature", None, "degC", None)
    template = jinja2.Template(config(release(field))["value_template"])
    messages = [
        encode(release(field, field)),
        mark_superseded(encode(release(field))),
        encode(release(field, judgement=Judgement(0.0, "untrusted"))),
    ]
    assert [template.render(value_json=json.loads(one)) for one in messages] == ["20.5", "", ""]


async def test_a_meter_does_not_fall_when_a_batch_is_sent_again_after_a_crash(tmp_path, mosquitto):
    config = configured(
        tmp_path,
        f'[[output]]\ntype = "mqtt"\nurl = "{mosquitto.url}"\ntopic = "clean/{{device}}"\n'
        'privacy = "4444"\nhome_assistant = true',
    )
    layout = layout_of((Field("energy", None, "kWh", None),))
    totals = [Released("meter", kwh, Place(), layout, [kwh], (UNKNOWN,)) for kwh in (1, 5, 9)]
    with mosquitto.listen("clean/#") as heard:
        for _ in range(2):
            with open_agent(config, RecordedClock()) as agent:  # and it ends with no commit
                output = config.output[0].open(OutputContext(agent.context, "mqtt"))
                await output.write(Batch("stream", 1, totals))
                await output.close()
        wait_for(lambda: len(heard) == 6)
    states = [json.loads(payload) for _, payload in heard]
    shown = [state["readings"][0]["value"] for state in states if not state.get("superseded")]
    assert shown == [1, 5, 9, 9]


@pytest.mark.parametrize("privacy", ["4444", "4443"])
async def test_a_meter_that_proves_to_be_net_is_announced_again(tmp_path, mosquitto, privacy):
    recipient = Recipient()
    async with gateway(tmp_path, output(privacy), recipient) as agent:
        for minute, watts in enumerate([600] * 3 + [-600] * 3):
            kwh = 500 + 0.01 * min(minute, 4 - minute)
            payload = json.dumps({"note": "a", "power_w": watts, "energy_kwh": kwh})
            agent.context.clock.advance(now := T0 + 60 * minute)
            agent.accept(Message("meter", payload.encode(), now))
    releases = [*recipient.readings, replace(recipient.readings[-1], meter_modes=())]  # a glitch
    with agent_context(tmp_path / "other") as context, mosquitto.listen("#") as heard:
        async with open_output(context, mosquitto.url, home_assistant=True) as mqtt:
            await mqtt.write(Batch("stream", 1, releases))
        wait_for(lambda: sum(topic == "clean/meter" for topic, _ in heard) == len(releases))
    configs = [json.loads(payload) for topic, payload in heard if topic.endswith("/config")]
    classes = [one["state_class"] for one in configs if one["device_class"] == "energy"]
    assert classes == ["total_increasing", "total"]
