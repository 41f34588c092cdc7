"""A field's meaning is settled once for each device, and survives restarts and new structures."""

import zlib
from datetime import UTC

import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sensegate_edge.core.readings import Message
from sensegate_edge.pipeline.interpret import Interpreter
from sensegate_edge.pipeline.interpret.overrides import AttributeRule, FieldRule, build_vocabulary
from sensegate_models.runtimes import open_runtime

NOW = 1_767_258_000.0


class Device:
    def __init__(self, *rules, attributes=(), snapshot=b""):
        vocabulary = build_vocabulary(attributes, rules)
        self.interpreter = Interpreter(open_runtime(), UTC, vocabulary, rules)
        self.interpreter.restore(snapshot)

    def samples(self, payload, topic="site/lab"):
        return self.interpreter.interpret(Message(topic, orjson.dumps(payload), NOW))

    def sends(self, payload, topic="site/lab"):
        return [
            (field.attribute, value)
            for sample in self.samples(payload, topic)
            for field, value in zip(sample.layout.fields, sample.values, strict=True)
            if field.attribute not in ("other", "unit")
        ]


@pytest.mark.parametrize(
    ("sent", "expected"),
    [
        ([21.5, 122, 122.153, 295.5, 385], [21.5, 122, 122.153, 295.5, 385]),
        ([122, 21], [122, 21]),
        ([0, None, -9999, 219, 85, -127, 32767], [0, None, -9999, 21.9, 8.5, -12.7, 32767]),
        ([327.67, 294.65, 327.67], [327.67, 21.5, 327.67]),
    ],
)
def test_the_first_informative_value_gives_the_scale(sent, expected):
    device = Device()
    assert [device.sends({"temp": value})[0][1] for value in sent] == expected


def test_a_scale_is_settled_for_each_device_and_holds_across_shapes_and_restarts():
    device = Device()
    device.sends({"temp": 219})
    assert device.sends({"temp": 21}, "site/other") == [("temperature", 21)]
    assert device.sends({"x": 1, "temp": "85"}) == [("temperature", 8.5)]
    restarted = Device(snapshot=device.interpreter.snapshot())
    assert restarted.sends({"temp": 85}) == [("temperature", 8.5)]
    restarted.interpreter.forget(lambda name: name == "site/lab")
    assert restarted.sends({"temp": 85}) == [("temperature", 85)]


def test_a_zero_does_not_settle_what_a_battery_reports():
    device = Device()
    device.sends({"battery": 0})
    assert device.sends({"battery": 2930}) == [("battery_voltage", 2.93)]
    assert device.sends({"battery": 92}) == [("battery_voltage", 0.092)]


def test_only_a_guessed_unit_is_marked():
    [sample] = Device().samples({"temp_f": 70, "pressure": 101_300})
    assert [field.unit_guessed for field in sample.layout.fields] == [False, True]


def test_names_units_and_scales_may_change_from_message_to_message():
    device = Device()
    for _ in range(2):
        assert device.sends({"type": "temp", "value": 20, "unit": "C"}) == [("temperature", 20)]
        assert device.sends({"type": "temp", "value": 50, "unit": "F"}) == [("temperature", 10)]
        assert device.sends({"type": "power", "value": 2, "unit": "kW"}) == [("power", 2000)]
        assert device.sends({"power": "2 kW"}) == [("power", 2000)]
        assert device.sends({"power": "2 W"}) == [("power", 2)]
        assert device.sends({"power": 25, "power_SF": -1}) == [("power", 2.5)]
        assert device.sends({"power": 25, "power_SF": 1}) == [("power", 250)]


def test_a_channel_does_not_depend_on_what_else_is_in_the_message():
    supply, back = ({"name": name, "value": 50} for name in ("supply temp", "return temp"))
    device = Device()

    def channels(*items):
        [sample] = device.samples(items)
        return [field.channel for field in sample.layout.fields if field.unit]

    assert channels(supply) + channels(back) == channels(supply, back) == ["supply", "return"]


def test_a_position_counts_only_with_a_fix():
    device = Device()
    for _ in range(2):
        assert device.sends({"lat": 0, "lon": 0}) == []
        assert device.sends({"lat": 0, "lon": 4.3}) == [("latitude", 0), ("longitude", 4.3)]


def test_a_rule_wins_over_what_was_settled_before_a_restart():
    device = Device()
    device.sends({"temp": 219, "hum": 40})
    rules = FieldRule(path="/temp", unit="degF"), FieldRule(name="HUM", attribute="other")
    restarted = Device(*rules, snapshot=device.interpreter.snapshot())
    assert restarted.sends({"temp": 212, "hum": 40}) == [("temperature", 100)]
    again = Device(snapshot=restarted.interpreter.snapshot())
    assert again.sends({"temp": 85, "hum": 40}) == [("temperature", 8.5), ("humidity", 40)]


def test_a_rule_can_be_for_one_topic_or_device():
    device = Device(
        FieldRule("/x/*", topic="a/#", attribute="pressure", unit="bar", scale=0.1, channel="in"),
        FieldRule("/x/*", device="b*", attribute="co2", offset=400),
    )
    assert device.sends({"x": [25]}, "a/1") == [("pressure", 2500)]
    assert device.samples({"x": [25]}, "a/1")[0].layout.fields[0].channel == "in"
    assert device.sends({"x": [25]}, "b/1") == [("co2", 425)]
    assert device.sends({"x": [25]}, "c/1") == []


def test_rules_can_name_the_device_and_the_time():
    device = Device(FieldRule("/a", attribute="device_id"), FieldRule("/b", attribute="timestamp"))
    [sample] = device.samples({"id": "x", "a": "mine", "b": NOW - 9, "ts": NOW, "co2": 500})
    assert (sample.device, sample.time) == ("mine", NOW - 9)


def test_a_defined_attribute_is_found_by_its_names_and_converted():
    device = Device(attributes=[AttributeRule("flow", "l/min", names=("Durchfluss",))])
    assert device.sends({"durchfluss2": {"value": 6, "unit": "m3/h"}}) == [("flow", 100)]
    assert device.sends({"flow_l_s": 1}) == [("flow", 60)]


KEYS = (
    "temp value unit name n v bn bt t u bv ts id fields data step scale W_SF coordinates units "
    "0x1A2B min config lat lon battery cols meta decimals 1767254400 date time"
)
TEXTS = ["temp", "C", "kW", "25 C", "1e99", "", "2026-01-01", "0 kWh", "PT1M", "a/b", "(", "open"]
scalars = st.sampled_from([None, True, 0, -1, 219, 0.5, 1e308, 1_767_254_400, *TEXTS])
keys = st.sampled_from([*KEYS.split(), ""])
trees = st.recursive(
    scalars, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=5)
)
SHARED = Device()


def pointers(tree, path=""):
    if not isinstance(tree, dict | list) or not tree:
        return {path: tree}
    members = tree.items() if isinstance(tree, dict) else enumerate(tree)
    return {k: v for key, item in members for k, v in pointers(item, f"{path}/{key}").items()}


@settings(max_examples=100, deadline=None, derandomize=True)
@given(st.dictionaries(keys, trees, min_size=1))
def test_every_field_comes_out_once_unless_it_gave_the_device_or_the_time(payload):
    samples = SHARED.samples(payload)
    paths = [field.path for sample in samples for field in sample.layout.fields]
    sent = pointers(payload)
    assert len(paths) == len(set(paths))
    origins = {"id", "ts", "t", "bt", "date", "time", "0"}
    for path in sent.keys() - set(paths):
        assert origins & set(path.split("/")) or sent[path] in (1_767_254_400, "2026-01-01")
    for sample in samples:
        assert len({field[:2] for field in sample.layout.fields}) == len(sample.values)
        assert orjson.loads(orjson.dumps(sample.values)) == sample.values


def test_a_snapshot_with_one_changed_digit_is_ignored():
    device = Device()
    device.sends({"temp": 219})
    snapshot = device.interpreter.snapshot()
    assert Device(snapshot=snapshot).sends({"temp": 95}) == [("temperature", 9.5)]
    damaged = snapshot.replace(b",0.1,", b",0.7,")
    assert damaged != snapshot
    assert Device(snapshot=damaged).sends({"temp": 219}) == [("temperature", 21.9)]


def test_whole_energy_is_named_once_a_fraction_shows_its_unit():
    device = Device()
    assert device.sends({"energy": 412}) == []
    assert device.sends({"energy": 412.25}) == [("energy", 412.25)]
    assert device.sends({"energy": 413}) == [("energy", 413)]


def test_a_battery_that_runs_flat_is_still_a_battery():
    device = Device()
    device.sends({"battery": 12})
    assert device.sends({"battery": 0}) == [("battery_level", 0)]


def test_a_snapshot_of_the_first_release_still_settles_a_field():
    snapshot = (
        b'\xcf\x83b\x85[["86f9f5a28319295aeec0b411","temperature","degC",0.1,0,true,'
        b'"the unit is guessed from the values",0.9886856079101562,'
        b"\"its name says 'temp'; the unit is guessed from the values\",null,true,null,"
        b'"cellar","cellar","/temp","temp"]]'
    )
    assert Device(snapshot=snapshot).sends({"temp": 95}, "cellar") == [("temperature", 9.5)]


def first_release_snapshot(*fields):
    """Each field is a path, an attribute, a unit, a scale, and whether the unit was guessed."""
    why = {True: "the unit is guessed from the values", False: "the message states the unit"}
    rows = [
        (
            *(f"key{path}", attribute, unit, scale, 0, guessed, why[guessed], 0.9, "", None, True),
            *(None, "site/lab", "site/lab", path, path.split("/")[1]),
        )
        for path, attribute, unit, scale, guessed in fields
    ]
    text = orjson.dumps(rows)
    return zlib.crc32(text, 1_045_564_484).to_bytes(4) + text


def test_the_first_releases_units_are_kept_and_its_other_fields_are_classified_again():
    snapshot = first_release_snapshot(
        ("/temp", "temperature", "degF", 1.0, True),
        ("/energy", "energy", "Wh", 1.0, True),
        ("/frequency", "other", None, 1.0, False),
    )
    # It is saved again before the device is heard, and the first values are no readings.
    device = Device(snapshot=Device(snapshot=snapshot).interpreter.snapshot())
    [sample] = device.samples({"temp": -9999, "energy": 0, "frequency": 50.01})
    assert not sample.restarted
    device = Device(snapshot=device.interpreter.snapshot())
    readings = device.sends({"temp": 23.0, "energy": 412.5, "frequency": 50.01})
    assert readings == [("temperature", -5), ("energy", 0.4125), ("frequency", 50.01)]
    assert len(device.interpreter.seen()) == 3


@pytest.mark.parametrize(
    ("payload", "misread", "expected"),
    [
        ({"volume": {"value": 2, "unit": "ML"}}, ("/volume/value", "volume", "ml"), 2000),
        ({"volume": 2, "units": {"volume": "ML"}}, ("/volume", "volume", "ml"), 2000),
        ({"water_volume_ML": 2}, ("/water_volume_ML", "volume", "ml"), 2000),
        ({"pressure": "900 mPa"}, ("/pressure", "pressure", "MPa"), 0.009),
    ],
)
def test_a_stored_unit_that_the_message_contradicts_is_worked_out_again(payload, misread, expected):
    device = Device(snapshot=first_release_snapshot((*misread, 1.0, False)))
    [sample] = device.samples(payload)
    assert [sample.values[position] for position in sample.restarted] == [expected]
    assert misread[1:] not in [meaning.measure[:2] for meaning in device.interpreter.seen()]


def test_a_stored_unit_whose_spelling_is_no_longer_known_is_dropped():
    stored = ("/voltage", "battery_voltage", "mV", 1.0, False)
    device = Device(snapshot=first_release_snapshot(stored))
    assert len(device.interpreter.seen()) == 1
    assert device.sends({"voltage": "2 MV"}) == []
