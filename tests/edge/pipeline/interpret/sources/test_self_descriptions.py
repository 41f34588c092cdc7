"""Home Assistant discovery, Homie and Zigbee2MQTT's device list."""

import json
from contextlib import suppress
from itertools import permutations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sensegate_edge.core.readings import BadMessageError
from sensegate_edge.pipeline.interpret.sources import catalogue
from sensegate_edge.pipeline.interpret.sources.value_templates import Template, parse_template
from support.sources import Site

VAT = {"ids": ["vat-1"], "name": "Vat"}
PROBE = {"~": "dairy/vat", "stat_t": "~/data", "dev_cla": "temperature", "unit_of_meas": "°F"}
PROBE |= {"val_tpl": "{{ value_json['q'].a | float / 10 }}", "name": "Vat supply", "dev": VAT}
PROBE_TOPIC = "homeassistant/sensor/vat/probe/config"
DATA = ("dairy/vat/data", {"q": {"a": 410}})
READ = ("dairy/vat/data", {"temperature supply": 5})


@pytest.mark.parametrize(
    ("text", "template"),
    [
        (None, Template("")),
        ("{{ value | float(0) * 0.001 }}", Template("", 0.001)),
        ("{{value_json.a[0]['b/c'] | round(1) }}", Template("/a/0/b~1c")),
        ("{{ value_json.get('from', 0) | is_defined }}", Template("/from")),
        ("{{ ((float(value_json.t) - 32) / 2) | round(1) }}", Template("/t", 0.5, -16)),
        ("{{ value_json.t | multiply(10) }}", Template("/t", 10)),
        ("{% if value_json.a is defined %}{{ value_json.a.b }}{% endif %}", Template("/a/b")),
        ("{{ value_json.t if value_json.t is not none else None }}", Template("/t")),
        (
            "{{ 'OFF' if value_json.c else 'ON' }}",
            Template("/c", choices={"off": "true", "on": "false"}),
        ),
        (
            "{% if value == 'up' %}ON{% else %}OFF{% endif %}",
            Template("", choices={"on": "up", "off": None}),
        ),
        ("{% if value_json.id == 5 %}{{ value_json.t }}{% endif %}", None),
        ("{{ value_json.u * value_json.i }}", None),
        ("{{ value | int(base=16) }}", None),
        ("{{ 1 / value }}", None),
        ("{{ value / 0 }}", None),
        ("{{ value.split(',')[1] }}", None),
        ("{{ __import__('os').getpid() + value }}", None),
    ],
)
def test_a_template_is_understood_or_left_alone(text, template):
    assert parse_template(text) == template


@settings(max_examples=60, derandomize=True)
@given(
    st.lists(st.tuples(st.sampled_from("+-*/"), st.integers(1, 50)), max_size=4), st.integers(0, 99)
)
def test_a_template_s_scale_and_offset_give_its_arithmetic(steps, value):
    text, expected = "value_json.x | float", value
    for sign, n in steps:
        text = f"({text} {sign} {n})"
        expected = {"+": expected + n, "-": expected - n, "*": expected * n, "/": expected / n}[
            sign
        ]
    _, scale, offset, _ = parse_template("{{ " + text + " }}")
    assert value * scale + offset == pytest.approx(expected, abs=1e-6)


def test_discovery_counts_whichever_comes_first_until_it_is_withdrawn():
    site = Site()
    guessed = [site.read(*DATA) for _ in range(3)][-1]
    site.send(PROBE_TOPIC, PROBE)
    assert site.read(*DATA) == READ != guessed
    assert site.restarted().read(*DATA) == READ
    site.send(PROBE_TOPIC, "")
    assert site.read(*DATA) == guessed
    assert site.skipped == ["description"] * 2


def test_a_whole_device_is_announced_under_any_prefix():
    parts = {
        "a": {
            "p": "sensor",
            "dev_cla": "power",
            "unit_of_meas": "kW",
            "val_tpl": "{{ value_json.a }}",
        },
        "b": {
            "p": "binary_sensor",
            "dev_cla": "window",
            "pl_on": 0,
            "pl_off": 1,
            "val_tpl": "{{ value_json.b }}",
        },
        "c": {"p": "climate", "temp_stat_t": "x/7/want", "temp_cmd_t": "x/7/put", "temp_unit": "C"},
        "d": {"p": "sensor"},
    }
    site = Site()
    site.send("ha/device/vat/config", {"dev": VAT, "stat_t": "dairy/7", "cmps": parts})
    device, readings = site.read("dairy/7", {"a": 1.5, "b": 0})
    assert (device, [*readings.values()]) == ("Vat", [1500, True])
    device, readings = site.read("x/7/want", "4")
    assert (device, [key.split()[0] for key in readings]) == ("Vat", ["temperature_setpoint"])
    assert site.send("x/7/put", "5") == []


def sensor(topic, identifier, **keys):
    device = {"identifiers": identifier, "name": identifier.title()}
    config = {"state_topic": topic, "device": device, "device_class": "temperature"}
    config |= {"unit_of_measurement": "°C", "name": "Temperature"} | keys
    return f"homeassistant/sensor/{topic.replace('/', '_')}/config", config


def test_a_device_is_renamed_only_if_its_topics_name_it_wrongly():
    site = Site()
    for topic, identifier in [("ok/a/temp", "a"), ("all/t1", "b"), ("all/t2", "c")]:
        site.send(*sensor(topic, identifier))
    assert [site.read(topic, "9.5")[0] for topic in ("ok/a/temp", "all/t1", "all/t2")] == [
        "ok/a",
        "B",
        "C",
    ]
    site.send(*sensor("elsewhere/temp", "a"))
    site = site.restarted()
    first, second = site.read("ok/a/temp", "9.5"), site.read("elsewhere/temp", "9.5")
    assert first[0] == second[0] == "ok/a" and first[1].keys() != second[1].keys()


def test_a_bare_state_takes_its_device_s_name_and_a_word_is_no_reading_of_it():
    site = Site()
    site.send(*sensor("things/attic/state", "attic", name=None))
    assert site.read("things/attic/state", "180") == ("Attic", {"temperature": 180})
    assert site.read("things/attic/state", "unavailable") == ("Attic", {})


def test_our_own_discovery_messages_teach_nothing():
    site = Site()
    before = site.sources.snapshot()
    site.send(*sensor("clean/a", "a", unique_id="sensegate_0123"))
    assert (site.sources.snapshot(), site.skipped) == (before, ["description"])


def test_availability_is_about_one_device_or_else_about_their_bridge():
    site = Site()
    own = {"topic": "link/a", "payload_available": "up", "payload_not_available": "down"}
    site.send(*sensor("a/temp", "a", availability=[own, {"topic": "hub/will"}]))
    site.send(*sensor("b/temp", "b", availability_topic="hub/will"))
    assert site.send("link/a", "down") == site.send("hub/will", "offline") == []
    assert site.notices == [("a", False), ("hub", False)]


def test_a_last_will_moves_to_the_device_that_a_later_description_names():
    site = Site()
    site.send("wills/7/status", "offline")
    site.send(*sensor("a/temp", "a", availability_topic="wills/7/status"))
    assert site.notices == [("wills/7", False), ("wills/7", True), ("a", False)]


def test_discovery_and_a_profile_agree_on_the_device_the_chip_and_the_polarity():
    site = Site()
    topic, door = "zigbee2mqtt/hatch", {"payload_on": False, "payload_off": True}
    site.send(*sensor(topic, "z", value_template="{{ value_json.device_temperature }}"))
    door |= {
        "state_topic": topic,
        "device_class": "door",
        "value_template": "{{ value_json.contact }}",
    }
    site.send("homeassistant/binary_sensor/z/contact/config", door)
    readings = {"contact": True, "device_temperature": 30}
    assert site.read(topic, {"contact": False, "device_temperature": 30}) == (topic, readings)

    site.send(*sensor("shed/sensor/t/state", "e", availability_topic="shed/status"))
    light = {"stat_t": "shed/light/l/state", "schema": "json", "dev": {"ids": "e"}}
    site.send("homeassistant/light/shed/l/config", light)
    site.send("shed/status", "offline")
    assert site.notices == [("shed", False)]
    assert site.read("shed/light/l/state", {"state": "ON"})[0] == "shed"


HOMIE_4 = [
    ("dev/vat/$homie", "4.0.0"),
    ("dev/vat/outdoor/reading/$unit", "°F"),
    ("dev/vat/outdoor/reading/$name", "Temperature"),
    ("dev/vat/outdoor/reading", "50"),
]


def test_homie_4_counts_in_any_order():
    for messages in list(permutations(HOMIE_4))[::5]:
        site = Site()
        for message in messages:
            site.send(*message)
        assert site.read(*HOMIE_4[-1]) == ("dev/vat", {"temperature outdoor": 10})
    assert site.send("dev/vat/outdoor/reading/set", "1") == []
    for state in ("lost", "sleeping"):
        site.send("dev/vat/$state", state)
    assert site.notices == [("dev/vat", False), ("dev/vat", True)]


def test_homie_5_has_one_document():
    properties = {"temperature": {"unit": "°F"}, "target": {"unit": "°C", "settable": True}}
    site = Site()
    site.send(
        "homie/5/vat/$description",
        {"homie": "5.0", "nodes": {"supply": {"properties": properties}}},
    )
    assert site.read("homie/5/vat/supply/temperature", "50") == (
        "homie/5/vat",
        {"temperature supply": 10},
    )
    assert next(iter(site.read("homie/5/vat/supply/target", "4")[1])).startswith(
        "temperature_setpoint"
    )


def listing(**names):
    exposes = [{"type": "numeric", "property": "current", "unit": "mA", "access": 1}]
    devices = [
        {"ieee_address": address, "friendly_name": name, "definition": {"exposes": exposes}}
        for address, name in names.items()
    ]
    return "home/bridge/devices", devices


def test_the_device_list_gives_units_and_claims_only_its_own_devices():
    site = Site()
    assert site.read("home/hatch", {"contact": True})[1] == {"contact": True}
    site.send(*listing(x01="hatch"))
    assert site.read("home/hatch", {"contact": True})[1] == {"contact": False}
    assert site.read("home/hatch", {"current": 250})[1] == {"current": 0.25}
    assert (
        site.send("home/hatch/set", {"state": "ON"}) == site.send("home/bridge/health", "{}") == []
    )
    assert site.read("home/other", {"contact": True})[1] == {"contact": True}


def test_a_renamed_device_keeps_its_name_unless_that_was_its_address_or_is_taken():
    site, state = Site(), {"contact": True}
    site.send(*listing(x01="x01"))
    site.send(*listing(x01="hatch"))
    site.send(*listing(x01="cellar/hatch"))
    site = site.restarted()
    site.send("home/cellar/hatch/availability", "offline")
    assert (site.read("home/cellar/hatch", state)[0], site.notices) == (
        "home/hatch",
        [("home/hatch", False)],
    )
    site.send(*listing(x01="cellar/hatch", x02="hatch"))
    assert site.read("home/cellar/hatch", state)[0] == "home/cellar/hatch"


def test_what_is_learned_is_bounded_and_can_be_erased(monkeypatch):
    site = Site()
    empty = site.sources.snapshot()
    for message in [(PROBE_TOPIC, PROBE), DATA, ("dairy/vat/data/status", "offline"), *HOMIE_4]:
        site.send(*message)
    site.send("dev/vat/$name", "Vat")
    site.sources.erase(lambda device, topic: device in ("dairy/vat/data", "dev/vat"))
    assert site.sources.snapshot() == empty
    nodes = {"n": {"properties": {f"p{n}": {"unit": "V"} for n in range(2001)}}}
    with pytest.raises(BadMessageError, match="2,000 entities"):
        site.send("homie/5/big/$description", {"homie": "5.0", "nodes": nodes})
    monkeypatch.setattr(catalogue, "MAX_CATALOGUE_BYTES", 100)
    with pytest.raises(BadMessageError, match="over the limit"):
        site.send(PROBE_TOPIC, PROBE)


KEYS = (
    "~ stat_t val_tpl dev ids cns name cmps p avty t dev_cla unit_of_meas cmd_t pos_t pos_open "
    "pl_on homie nodes properties unit ieee_address friendly_name definition exposes features "
    "property"
)
JSON = st.recursive(
    st.sampled_from([None, True, 0, 1.5, "", "a/b", "~", "sensor", "°C", "{{ value }}"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=6)
    ),
    max_leaves=12,
)


@settings(max_examples=80, derandomize=True, deadline=None)
@given(JSON)
def test_any_description_is_taken_or_refused_and_survives_a_restart(document):
    site = Site()
    merged = PROBE | document if isinstance(document, dict) else document
    for topic in (PROBE_TOPIC, "homie/5/a/$description", "zigbee2mqtt/bridge/devices"):
        with suppress(BadMessageError):
            assert site.send(topic, json.dumps(merged)) == []
    assert site.restarted().sources.snapshot() == site.sources.snapshot()
