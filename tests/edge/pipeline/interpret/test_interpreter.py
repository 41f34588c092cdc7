import json
import tracemalloc
from datetime import UTC
from zoneinfo import ZoneInfo

import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sensegate_edge.core.readings import BadMessageError, Message, Place
from sensegate_edge.formats.table import open_table
from sensegate_edge.pipeline.interpret import Interpreter
from sensegate_models.attributes.vocabulary import STANDARD, Attribute
from sensegate_models.runtimes import open_runtime

NOW = 1_767_258_000.0  # 2026-01-01 09:00 UTC


def new_interpreter(zone=UTC, vocabulary=STANDARD):
    return Interpreter(open_runtime(), zone, vocabulary)


def interpret(payload, topic="site/lab", interpreter=None, **given_by_table):
    if not isinstance(payload, bytes):
        payload = orjson.dumps(payload)
    message = Message(topic, payload, NOW, **given_by_table)
    return (interpreter or new_interpreter()).interpret(message)


def readings(sample):
    pairs = zip(sample.layout.fields, sample.values, strict=True)
    return [(field.attribute, value, field.path) for field, value in pairs]


def test_json_fields_are_named_and_the_rest_kept():
    [sample] = interpret(
        {
            "deviceId": "a7",
            "ts": NOW - 5,
            "env": {"Temp": 21.5, "co2": {"value": "600"}},
            "x/y": "07",
        }
    )
    assert (sample.device, sample.time, sample.time_replaced) == ("a7", NOW - 5, False)
    assert readings(sample) == [
        ("temperature", 21.5, "/env/Temp"),
        ("co2", 600, "/env/co2/value"),
        ("other", "07", "/x~1y"),
    ]


def test_xml_fields_are_named_and_the_rest_kept():
    [sample] = interpret(
        b'\xef\xbb\xbf<?xml version="1.0"?><r xmlns:e="urn:e" id="a7">'
        b"<time>2026-01-01T08:00Z</time>"
        b"<e:humidity> 40 </e:humidity><temp>-1.5</temp><temp>2</temp><note/></r>"
    )
    assert (sample.device, sample.time) == ("a7", NOW - 3600)
    assert readings(sample) == [
        ("humidity", 40, "/r/e:humidity"),
        ("temperature", -1.5, "/r/temp[1]"),
        ("temperature", 2, "/r/temp[2]"),
        ("other", None, "/r/note"),
    ]


def test_a_bare_value_is_named_by_its_topic():
    interpreter = new_interpreter()
    for name in ("temperature", "humidity"):
        [sample] = interpret(b"21.5", f"home/kitchen/{name}", interpreter)
        assert (sample.device, readings(sample)) == ("home/kitchen", [(name, 21.5, "")])


def test_a_list_of_objects_gives_a_sample_for_each():
    samples = interpret([{"id": "a", "ts": NOW - 1, "co2": 500}, {"id": "b", "co2": 600}])
    assert [(s.device, s.time, s.values) for s in samples] == [
        ("a", NOW - 1, [500]),
        ("b", NOW, [600]),
    ]


def test_the_device_comes_from_the_table_then_the_payload_then_the_topic():
    place = Place(room="413")
    [sample] = interpret({"device_id": "a", "co2": 1}, device="row", place=place)
    assert (sample.device, sample.place, sample.values) == ("row", place, ["a", 1])
    assert interpret({"device": {"id": "a"}, "co2": 1})[0].device == "a"
    assert interpret({"id": 0, "co2": 1})[0].device == "site/lab"
    assert interpret({"co2": 1})[0].device == "site/lab"


@pytest.mark.parametrize("stated", [0, 86_000, "2000-01-01 00:03", NOW + 1e6, "soon"])
def test_an_impossible_time_is_replaced_marked_and_kept(stated):
    [sample] = interpret({"timestamp": stated, "co2": 500})
    assert (sample.time, sample.time_replaced, sample.values) == (NOW, True, [stated, 500])


def test_an_old_local_date_and_time_are_joined():
    berlin = new_interpreter(ZoneInfo("Europe/Berlin"))
    [sample] = interpret({"date": "09.09.2001", "time": "03:46:40", "co2": 1}, interpreter=berlin)
    assert (sample.time, sample.values) == (1e9, [1])


def test_channels_keep_like_fields_apart():
    [sample] = interpret(
        {"temp1": 21.5, "outdoorTemp": 8.5, "a": {"temp": 20.5}, "b": {"temp": 22.5}}
    )
    assert [field.channel for field in sample.layout.fields] == ["1", "outdoor", "a", "b"]


@pytest.mark.parametrize(
    "payload",
    [
        {"temperature": {"value": 70, "unit": "kW"}},
        {"config": {"temperature": 30}},
        {"temperature": "NoSensor"},
        {"light": True},
        {"battery": "OK"},
    ],
)
def test_a_field_that_would_mislead_is_other(payload):
    assert interpret(payload)[0].layout.fields[0].attribute == "other"


def test_a_users_attribute_is_known_by_its_name():
    interpreter = new_interpreter(vocabulary={**STANDARD, "radon": Attribute("radon", "Bq/m3")})
    [field] = interpret({"Radon": 80}, interpreter=interpreter)[0].layout.fields
    assert (field.attribute, field.unit) == ("radon", "Bq/m3")


def test_a_meaning_stays_settled_across_values_and_restarts():
    def layout(value, interpreter):
        return interpret({"battery": value}, interpreter=interpreter)[0].layout

    first, restarted = new_interpreter(), new_interpreter()
    settled = layout(92, first)
    assert layout(2930.5, new_interpreter()) is not settled
    restarted.restore(b"damaged")
    restarted.restore(first.snapshot())
    assert layout(2930.5, first) is settled
    assert layout(2930.5, restarted) is settled


@pytest.mark.parametrize(
    ("payload", "reason"),
    [
        (b" ", "empty"),
        (b"{}", "empty"),
        (b'{"a": 1', "malformed JSON"),
        (b'{"a": NaN,}', "malformed JSON"),
        (b"<a><b></a>", "malformed XML"),
        (b"\xff\xfe{", "not UTF-8"),
        (b"\x00\x01", "binary"),
        (b"1" * (2**20 + 1), "1 MiB"),
        (b"[" * 65 + b"1" + b"]" * 65, "64 levels"),
        (b"[" * 5000 + b"1" + b"]" * 5000, "64 levels"),
        (b"<a>" * 65 + b"</a>" * 65, "64 levels"),
        (b'<!DOCTYPE a [<!ENTITY e "x">]><a>&e;</a>', "entity declarations"),
        (orjson.dumps([0] * 100_001), "100,000 fields"),
        (orjson.dumps([[[[[[[[[[[0]]]]]]]]]]] * 21_000), "200,000 objects"),
        (orjson.dumps({"k" * 100_000: [0] * 1000}), "bytes of field paths"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unreadable_message_is_refused_with_its_reason(payload, reason):
    with pytest.raises(BadMessageError, match=reason):
        interpret(payload)


def test_a_flood_of_shapes_and_devices_does_not_keep_growing_memory():
    interpreter = new_interpreter()

    def flood(numbers):
        for number in numbers:
            interpret({"id": f"d{number}", f"{number}" + "k" * 200_000: 1}, interpreter=interpreter)
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        assert flood(range(100)) * 1.1 > flood(range(100, 400))
    finally:
        tracemalloc.stop()


# None of these can be a time, which would rightly make [time, value] a sample of its own.
numbers = st.integers(-(2**63), 10**7) | st.floats(max_value=1e7)
scalars = st.none() | st.booleans() | numbers | st.text(max_size=4)
keys = st.sampled_from(["temp", "temp1", "value", "unit", "a.b", "a", "b", "", "0"])
trees = st.recursive(
    scalars, lambda inner: st.lists(inner) | st.dictionaries(keys, inner), max_leaves=20
)


def leaves(tree):
    if not isinstance(tree, dict | list):
        return 1
    return sum(map(leaves, tree.values() if isinstance(tree, dict) else tree)) or 1


@given(st.dictionaries(keys, trees, min_size=1))
def test_no_field_is_lost_or_overwritten(payload):
    [sample] = interpret(payload)
    streams = {(field.attribute, field.channel) for field in sample.layout.fields}
    assert len(streams) == len(sample.values) == leaves(payload)
    assert orjson.loads(orjson.dumps(sample.values)) == sample.values


@given(st.binary() | st.text('<>/a{}[]":,1 &;!?=').map(str.encode))
def test_any_bytes_give_samples_or_a_refusal(payload):
    try:
        samples = interpret(payload)
    except BadMessageError:
        return
    assert all(len(sample.values) == len(sample.layout.fields) for sample in samples)


def test_every_corpus_message_is_read(shared_data):
    interpreter, skipped = new_interpreter(), []
    interpreter.sources.on_skipped = skipped.append
    lines = (shared_data / "messages" / "messages.jsonl").read_text().splitlines()
    read = [
        interpret(row["payload"].encode(), row["topic"] or "", interpreter)
        for row in map(json.loads, lines)
    ]
    assert sum(map(bool, read)) + skipped.count("availability") > 0.99 * len(lines)


@pytest.mark.parametrize(
    ("name", "more"),
    [
        ("keti-sdh-1min", set()),
        ("robod-sde4-5min", {"sound_level", "people_count"}),
        ("uci-occupancy-1min", set()),
    ],
)
def test_the_columns_of_real_buildings_are_named(shared_data, name, more):
    with open_table(shared_data / "buildings" / f"{name}.csv.gz") as table:
        _, cells = next(table.rows())
        [sample] = interpret(dict(zip(table.columns, map(table.value, cells), strict=True)))
    named = [f.attribute for f in sample.layout.fields if f.attribute not in ("other", "location")]
    assert sorted(named) == sorted(
        {"co2", "humidity", "illuminance", "occupancy", "temperature", *more}
    )
    assert sample.time < NOW


@pytest.mark.parametrize("name", ["co2", "CO2_level", "eco2", "pressure_hpa"])
@pytest.mark.parametrize("odd", [1, 9e7])
def test_an_odd_first_value_does_not_lose_a_field_for_good(name, odd):
    interpreter = new_interpreter()
    for value in (odd, *[990] * 60):
        [sample] = interpreter.interpret(Message("lab", orjson.dumps({name: value}), NOW))
    assert sample.layout.fields[0].attribute in ("co2", "pressure")
