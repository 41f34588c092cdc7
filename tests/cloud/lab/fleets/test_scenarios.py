"""Scenario files, the injection of sensor faults, and the relay that cuts a link."""

import json
import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sensegate_cloud.lab import simulated_building as building
from sensegate_cloud.lab.fleets.fault_injection import change_number_at, inject_fault
from sensegate_cloud.lab.fleets.fleet import Gateway
from sensegate_cloud.lab.fleets.relay import Relay
from sensegate_cloud.lab.fleets.scenario import SensorFault, load_scenario
from sensegate_cloud.lab.fleets.scenario_node import ScenarioNode
from sensegate_cloud.lab.fleets.scenario_runner import run_scenario
from sensegate_common.errors import UserError
from sensegate_edge.config import Config, load_config
from sensegate_edge.pipeline.interpret import Interpreter
from sensegate_models.runtimes import open_runtime

NODE = "[[node]]\n"
FAULT = NODE + '[[fault]]\nat_hour = 5\nkind = "stuck"\n'


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ("", r"\[\[node\]\]"),
        ("rounds = ", "not valid TOML"),
        ("round = 3\n" + NODE, "Did you mean 'rounds'"),
        ('rounds = "3"\n' + NODE, "without quotes"),
        (NODE + 'arch = "arm7"', "Did you mean 'armv7'"),
        (NODE + "count = 1000000000", "from 1 to 200"),
        (NODE + 'name = "../up"', "small letters"),
        (NODE + 'image = "--privileged"', "not the name of an image"),
        (NODE + NODE, "'gateway' is taken"),
        (NODE + 'data = "absent.csv"', "no file .*absent.csv"),
        (NODE + 'config = "scenario.toml"', "has no key 'node'"),
        (NODE + '[[cut]]\nnode = "gatway"\nat_hour = 1', "Did you mean 'gateway'"),
        (NODE + "[[cut]]\nhours = 1", "at_hour: is missing"),
        (NODE + "[[kill]]\nat_hour = nan", "0 or more"),
        (NODE + "[[kill]]\nat_hour = 500", "past the end of the data"),
        ('task = "traffic-trust"\n' + NODE + 'config = "empty.toml"', "joins the task"),
        (NODE + "[expect]\nmin_accuracy = 90", "such as 0.9"),
        (FAULT.replace("stuck", "drift") + 'device = "sensor-101"', "needs a size"),
        (FAULT + 'device = "sensor101"', "Did you mean 'sensor-101'"),
        (FAULT + 'device = "sensor-101"\nattribute = "temp"', "the attribute 'temp' is unknown"),
    ],
)
def test_a_bad_scenario_names_its_cause_before_anything_starts(tmp_path, text, told):
    (tmp_path / "empty.toml").touch()
    (file := tmp_path / "scenario.toml").write_text(text)
    with pytest.raises(UserError, match=told):
        run_scenario(load_scenario(file), None)


def test_a_node_keeps_the_places_profiles_and_alert_rules_of_its_config(tmp_path):
    (tmp_path / "places.csv").write_text("device,floor,room\nacme-7,4,413\n")
    (tmp_path / "acme.toml").write_text('message = [{topic = "acme/{id}", device = "acme-{id}"}]')
    (config := tmp_path / "office.toml").write_text(
        'places_file = "places.csv"\nprofiles = ["acme.toml"]\n'
        '[[alert]]\nname = "stuffy"\nattribute = "co2"\nabove = 1200\n'
    )
    line = {"topic": "acme/7", "payload": '{"temperature": 21.5}', "time": building.START}
    (tmp_path / "data.jsonl").write_text(json.dumps(line))
    (file := tmp_path / "scenario.toml").write_text(
        NODE + 'config = "office.toml"\ndata = "data.jsonl"\n'
        '[[fault]]\nat_hour = 0\nkind = "constant"\nsize = 99\ndevice = "acme-7"\n'
    )
    scenario, own = load_scenario(file), load_config(config)
    node = ScenarioNode(scenario, scenario.node[0], Gateway("a", tmp_path / "a"), 0)

    assert (node.config.place, node.config.alert) == (own.place, own.alert)
    assert json.loads(node.messages[0].payload) == {"temperature": 99}
    # A container sees only the gateway's folder.
    for path in (node.config.places_file, *node.config.profiles):
        assert path.is_relative_to(tmp_path / "a")


@pytest.fixture(scope="module")
def morning():
    return [message for message, _ in zip(building.simulate(), range(18 * 72), strict=False)]


def temperatures(messages, device):
    interpreter = Interpreter(open_runtime(), Config().zone, Config().vocabulary)
    return [
        value
        for message in messages
        for sample in interpreter.interpret(message)
        for field, value in zip(sample.layout.fields, sample.values, strict=True)
        if (sample.device, field.attribute) == (device, "temperature")
    ]


@pytest.mark.parametrize("device", ["sensor-101", "sensor-102", "sensor-103"])  # each vendor
def test_a_fault_changes_one_stream_for_its_hours(morning, device):
    def faulty(kind):
        fault = SensorFault(device=device, kind=kind, size=3, at_hour=2, hours=1)
        changed = inject_fault(morning, fault, building.START, Config(), seed=0)
        assert temperatures(changed, "sensor-104") == temperatures(morning, "sensor-104")
        return temperatures(changed, device)

    truth = temperatures(morning, device)
    before, during, after = truth[:24], truth[24:36], truth[36:]
    assert faulty("offset") == pytest.approx(before + [one + 3 for one in during] + after)
    assert faulty("stuck") == before + during[:1] * 12 + after
    assert faulty("silent") == before + after


@pytest.mark.parametrize(
    ("payload", "path", "expected"),
    [
        (b"21", "", b"22"),
        (b'{"a":[{"v":1},{"v":"21,5 C"}]}', "/a/1/v", b'{"a":[{"v":1},{"v":"22.5 C"}]}'),
        (b'<a><b v="1" /><b v="2" /></a>', "/a/b[2]/@v", b'<a><b v="1" /><b v="3.0" /></a>'),
    ],
)
def test_a_number_is_changed_where_it_stands(payload, path, expected):
    assert change_number_at(payload, path, lambda value: value + 1) == expected


@given(st.text(), st.integers(-1000, 1000))
def test_any_key_can_take_a_fault(key, value):
    path = "/" + key.replace("~", "~0").replace("/", "~1")
    assert json.loads(change_number_at(json.dumps({key: value}).encode(), path, abs)) == {
        key: abs(value)
    }


def test_a_relay_passes_bytes_both_ways_until_it_is_cut():
    with socket.create_server(("127.0.0.1", 0)) as server, Relay(server.getsockname()[1]) as relay:
        with socket.create_connection(("127.0.0.1", relay.port), 30) as near:
            far, _ = server.accept()
            with far:
                near.sendall(b"up")
                far.sendall(b"down")
                assert (far.recv(9), near.recv(9)) == (b"up", b"down")
                relay.is_cut = True
                assert near.recv(9) == b""
        with socket.create_connection(("127.0.0.1", relay.port), 30) as again:
            assert again.recv(9) == b""
