"""Which device a message is from, and when it was measured."""

import random
from datetime import UTC

import orjson
import pytest

from sensegate_edge.core.readings import Message
from sensegate_edge.pipeline.interpret import Interpreter
from sensegate_models.attributes.vocabulary import STANDARD
from sensegate_models.runtimes import open_runtime

RUNTIME = open_runtime("numpy")
MEASURED, NOW = 1_767_254_400, 1_767_258_000.0  # 08:00 and 09:00 UTC on 2026-01-01


def new_interpreter():
    return Interpreter(RUNTIME, UTC, STANDARD)


def sample_of(document, topic="site/a", interpreter=None, arrival=NOW):
    message = Message(topic, orjson.dumps(document), arrival)
    return (interpreter or new_interpreter()).interpret(message)[-1]


def stream_of(sample, attribute):
    [channel] = [one.channel for one in sample.layout.fields if one.attribute == attribute]
    return sample.device, channel


@pytest.mark.parametrize(
    ("fields", "topic", "device"),
    [
        ({"id": 3_141_592_653, "from": 77, "sender": "!4d", "to": 9}, "mesh", "77"),
        ({"id": "e-51", "specversion": "1.0", "source": "probe-2"}, "events", "probe-2"),
        ({"id": 51, "jsonrpc": "2.0"}, "rpc", "rpc"),
        ({"id": 0}, "plug/status", "plug/status"),
        ({"id": 1}, "plug/switch:1", "plug/switch:1"),
        ({"id": 1}, "radio", "radio/1"),
        ({"id": "meter-4", "src": "v2.1"}, "radio", "meter-4"),
    ],
)
def test_message_ids_and_component_indexes_are_no_devices(fields, topic, device):
    assert sample_of({**fields, "co2": 600}, topic).device == device


@pytest.mark.parametrize(
    ("fields", "devices"),
    [
        ({"sys": {"mac": "A8032AB10000", "uptime": 100, "ram_free": 1000}}, {"A8032AB10000"}),
        ({"System": {"sn": "X-17", "uptime": 100}}, {"X-17"}),
        ({"id": "hall", "sys": {"mac": "A8032AB10000", "uptime": 100}}, {"hall"}),
        ({"probe": {"mac": "A8032AB10000", "co2": 600}}, {"plug", "A8032AB10000"}),
    ],
)
def test_an_id_in_the_senders_system_object_names_the_whole_message(fields, devices):
    document = {"switch:0": {"id": 0, "apower": 8.9}, "wifi": {"rssi": -60}} | fields
    samples = new_interpreter().interpret(Message("plug", orjson.dumps(document), NOW))
    assert {sample.device for sample in samples} == devices


def devices_of(interpreter, messages):
    return [
        sample_of({"id": stated, "co2": value}, "t", interpreter, NOW + seconds).device
        for stated, value, seconds in messages
    ]


def test_an_id_that_changes_with_each_of_a_devices_messages_is_none():
    first, second = new_interpreter(), new_interpreter()
    devices = devices_of(first, [(f"p{n}", 600 + n % 5, 600 * n) for n in range(210)])
    assert set(devices[8:]) == {"t"}
    second.restore(first.snapshot())
    assert devices_of(second, [("next", 600, 0)]) == ["t"]


@pytest.mark.parametrize("kind", ["unlike values", "uneven pace", "polled in a burst"])
def test_many_devices_that_each_report_once_stay_apart(kind):
    rng, seconds, messages = random.Random(2), 0.0, []
    for number in range(100):
        seconds += {"uneven pace": rng.expovariate(1 / 60), "unlike values": 60}.get(kind, 0.05)
        value = rng.uniform(400, 1500) if kind == "unlike values" else 600
        messages.append((f"d{number}", value, seconds))
    assert devices_of(new_interpreter(), messages) == [stated for stated, _, _ in messages]


@pytest.mark.parametrize(("count", "pause"), [(30, 10), (300, 3), (60, 60), (400, 9)])
def test_like_devices_that_report_in_turn_stay_apart(count, pause):
    messages = [(f"d{n % count}", 600, pause * n) for n in range(2 * count)]
    assert devices_of(new_interpreter(), messages) == [stated for stated, _, _ in messages]


@pytest.mark.parametrize(
    ("fields", "key", "labels", "device"),
    [
        ({}, "slave", (1, 2), "site/a"),
        ({"gateway_id": "g1"}, "node", (4, 9), "site/a"),
        ({}, "name", ("hall", "bath"), "site/a"),
        ({}, "room", ("hall", "bath"), "site/a"),
        ({}, "channel", (1, 2), "site/a"),
        ({}, "chipid", (7_654_321, 7_654_399), "site/a"),
        ({}, "tags", ("host=a", "host=b"), "site/a"),
        ({"mac": "0a1b"}, "sensor", (1, 2), "0a1b"),
        ({"device_id": "d1"}, "port", (1, 2), "d1"),
        ({"id": 5}, "model", ("TH-1", "WX-2"), "site/a/5"),
    ],
)
def test_sensors_that_share_a_topic_stay_apart_across_a_restart(fields, key, labels, device):
    def devices(interpreter, order):
        documents = ({**fields, key: label, "co2": 600} for label in order)
        return [sample_of(one, interpreter=interpreter).device for one in documents]

    first, second, expected = (
        new_interpreter(),
        new_interpreter(),
        [device, f"{device}/{labels[1]}"],
    )
    assert devices(first, labels * 2) == expected * 2
    assert first.unsaved
    second.restore(first.snapshot())
    assert devices(second, labels[::-1]) == expected[::-1]
    second.forget(device.__eq__)
    assert b"first sensors" not in second.snapshot()


@pytest.mark.parametrize(
    ("fields", "key", "labels"),
    [
        ({"device_id": "d1"}, "room", ("hall", "bath")),
        ({"devEui": "a1", "rssi": -80}, "port", (1, 2)),
        ({"ssid": "home"}, "channel", (1, 6)),
        ({"lat": 50.1, "lon": 8.2}, "address", ("1 High St", "2 High St")),
        ({}, "sensor", (21.5, 21.6)),
        ({"name": "hall"}, "sensor", (12, 340, 8, 9)),
        ({"value": 3}, "name", ("temperature", "humidity")),
    ],
)
def test_a_field_that_one_device_changes_does_not_split_it(fields, key, labels):
    interpreter = new_interpreter()
    documents = ({**fields, key: label, "co2": 600} for label in labels)
    assert len({sample_of(one, interpreter=interpreter).device for one in documents}) == 1


def test_an_id_that_comes_again_shows_that_ids_are_devices():
    messages = [(f"d{n % 12}", 600, 600 * n) for n in range(36)]
    assert devices_of(new_interpreter(), messages)[12:] == [one[0] for one in messages[12:]]


def test_sensors_that_differ_only_in_channel_stay_apart():
    interpreter, fields = new_interpreter(), {"model": "TH-2", "id": 14, "temperature_C": 5.5}
    streams = [
        stream_of(sample_of({**fields, "channel": n}, "radio", interpreter), "temperature")
        for n in (1, 2)
    ]
    assert streams == [("radio/14", "1"), ("radio/14", "2")]


def test_a_radios_channel_does_not_split_a_stream():
    sample = sample_of({"devEui": "a1", "channel": 5, "rssi": -80, "co2": 600})
    assert stream_of(sample, "co2") == ("a1", None)


@pytest.mark.parametrize(
    ("topic", "channel"),
    [
        ("site/meter/voltage", None),
        ("site/meter/voltage/L2", "l2"),
        ("site/meter/L2/voltage", "l2"),
        ("site/meter/total/voltage", "total"),
        ("site/meter/emeter/1/voltage", "emeter_1"),
    ],
)
def test_one_devices_bare_values_are_one_device(topic, channel):
    assert stream_of(sample_of(230.5, topic), "voltage") == ("site/meter", channel)


@pytest.mark.parametrize(
    ("fields", "time"),
    [
        ({"Time": "2026-01-01T10:00:00", "Epoch": MEASURED}, MEASURED),
        ({"timestamp": "2026-01-01 10:00", "measured_at": "2026-01-01T08:00Z"}, MEASURED),
        ({"time": "2026-01-01 09:00", "meta": {"ts": MEASURED}}, MEASURED),
        ({"time": "2026-01-01 08:00", "pump": {"ts": MEASURED - 500}}, MEASURED),
        ({"time": "2026-01-01 03:00", "tz": "-05:00"}, MEASURED),
        ({"time": "2026-01-01 09:00", "timezone": "Europe/Rome"}, MEASURED),
        ({"time": "2026-01-01T08:00Z", "timezone": "Europe/Rome"}, MEASURED),
        ({"time": "2026-01-01 08:00", "timezone": "Nowhere/Else"}, MEASURED),
        ({"time": "2026-01-01 08:00", "timezone": "CET"}, MEASURED),
        ({"time": "9999-12-31 24:00:00"}, NOW),
        ({"time": "2025-12-31 24:00:00"}, MEASURED - 8 * 3600),
        ({"Time": "2026-01-01T08:00:00", "Epoch": 86}, MEASURED),
        ({"time": "2026-01-01 08:00", "received_at": "2026-01-01T08:30Z"}, MEASURED),
        ({"time": "2026-01-01 09:00:00 CET+0100"}, MEASURED),
        ({"timestamp": {"seconds": str(MEASURED), "nanos": 250_000_000}}, MEASURED + 0.25),
        ({"time": {"year": 2026, "month": 1, "day": 1, "hour": 8, "minute": 0}}, MEASURED),
        ({"startTime": "2025-11-01T00:00Z", "lastResetTime": "2025-10-01T00:00Z"}, NOW),
        ({"start": "2026-01-01T08:00Z", "end": "2026-01-01T08:15Z"}, MEASURED),
    ],
)
def test_time(fields, time):
    assert sample_of({**fields, "co2": 600}).time == time


def test_a_time_in_two_signed_words():
    rng, interpreter = random.Random(3), new_interpreter()
    for milliseconds in (rng.randrange(1_600_000_000_000, MEASURED * 1000) for _ in range(50)):
        high, low = divmod(milliseconds + 2**31, 2**32)
        time = {"low": low - 2**31, "high": high - (low < 2**31), "unsigned": True}
        sample = sample_of({"timestamp": time, "co2": 600}, interpreter=interpreter)
        assert sample.time == milliseconds / 1000


@pytest.mark.parametrize(
    ("topic", "device"),
    [("home/temperature/kitchen", "home/kitchen"), ("office/L2/temperature", "office/L2")],
)
def test_rooms_and_floors_in_a_topic_stay_apart(topic, device):
    assert stream_of(sample_of(21.5, topic), "temperature") == (device, None)
