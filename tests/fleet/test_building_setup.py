"""Setting up a building as an integrator would: `init`, a short config, and a real cloud."""

import json

import pandas as pd
import pytest

from sensegate_cloud.lab.fleets.fleet import Fleet
from sensegate_edge.cli.place_suggestion import suggest_patterns
from sensegate_edge.config import load_config
from support.commands import edge, json_lines, read_lines, running_agent
from support.waiting import wait_for

KETI = """
[[place]]
topic = "site/{building}/{floor}/{room}/#"

[[alert]]
name = "stuffy"
attribute = "co2"
above = 1200
for = "15m"

[[output]]
type = "cloud"
privacy = "2134"
attributes = ["co2", "temperature"]
alerts = ["stuffy"]
"""


@pytest.mark.slow
def test_floor_means_and_a_co2_alert_arrive_with_no_room_or_device(tmp_path, shared_data):
    keti = pd.read_csv(shared_data / "buildings" / "keti-sdh-1min.csv.gz", dtype={"room": str})
    keti = keti[keti.timestamp.between("2013-08-29 21", "2013-08-30 02")]
    keti["topic"] = "site/SDH/" + keti.floor.astype(str) + "/room-" + keti.room + "/node"
    keti.drop(columns=["room", "floor"]).to_csv(tmp_path / "keti.csv", index=False)
    with Fleet(tmp_path) as fleet:
        fleet.start_cloud()
        gateway = fleet.add_gateway("sdh", KETI)
        assert len(gateway.config.read_text().splitlines()) <= 20
        edge("replay", tmp_path / "keti.csv", "--config", gateway.config)
        stored = pd.DataFrame(fleet.run_json_command("readings", "list"))
        alerts = fleet.run_json_command("alerts", "list", "--all")
    assert set(stored.attribute) == {"co2", "temperature"}
    assert set(stored.floor) == {"4", "5", "6", "7"}
    assert {(one["rule"], one["floor"]) for one in alerts if one["kind"] == "rule"} == {
        ("stuffy", "5")
    }
    on_disk = b"".join(path.read_bytes() for path in tmp_path.rglob("cloud.db*"))
    assert b"stuffy" in on_disk and b"room-" not in on_disk and b"site/" not in on_disk


@pytest.mark.parametrize(
    ("shape", "pattern"),
    [
        ("site/north/{f}/{f}0{r}/co2", "site/{building}/{floor}/{room}/#"),
        ("hq/floor-{f}/desk{r}/sensor/state", "hq/{floor}/{room}/#"),
        ("campus/building/b{f}/room/x{r}/air", "campus/building/{building}/room/{room}/#"),
        ("home/{name}/temperature", "home/{room}/#"),
        ("tele/plug{r}/SENSOR", None),
        ("zigbee2mqtt/{name}", None),
        ("solar/11410000000{f}/{r}/power", None),
    ],
)
def test_init_sees_places_only_where_topics_name_rooms(shape, pattern):
    names = enumerate(("kitchen", "bedroom", "hall"))
    topics = [shape.format(f=f, r=r, name=name) for r, name in names for f in (1, 2)]
    assert next(suggest_patterns(topics), None) == pattern


def test_init_writes_a_list_that_places_its_devices_once_filled_in(tmp_path, mosquitto):
    topics = ["=b/1/101/air[0]", "=b/1/102/air", "=b/2/201/air"]
    mosquitto.publish(((topic, '{"co2": 600}') for topic in topics), retain=True)
    config, places = tmp_path / "sensegate.toml", tmp_path / "places.csv"
    edge("init", "--config", config, "--url", mosquitto.url, "--seconds", 0.5, "--privacy", "4444")
    assert '# topic = "=b/{floor}/{room}/#"' in config.read_text()
    assert load_config(config).place == () and "\n'=b/1/102/air," in places.read_text()
    places.write_text(places.read_text().replace(",,,,", ",,3,Lab,"))
    done = edge("translate", "--config", config, "--topic", topics[0], stdin='{"co2": 600}')
    assert json_lines(done.stdout)[0]["room"] == "Lab"


def test_excluded_topics_are_counted_and_never_stored(tmp_path, mosquitto):
    config = tmp_path / "sensegate.toml"
    config.write_text(
        f'[[input]]\ntype = "mqtt"\nurl = "{mosquitto.url}"\ntopics = "#"\nexclude = "cameras/#"\n'
        '[[output]]\ntype = "file"\npath = "out.jsonl"\nprivacy = "4444"\n'
    )
    with running_agent(config):
        mosquitto.publish([("cameras/door", '{"co2": 1}'), ("cameras/x", b"\xff\x00")])
        mosquitto.publish([("air", '{"co2": 600}')])
        wait_for(lambda: read_lines(tmp_path / "out.jsonl"))
    status = json.loads(edge("status", "--config", config, "--json").stdout)
    assert [one["device"] for one in read_lines(tmp_path / "out.jsonl")] == ["air"]
    assert (status["skipped_by_kind"]["excluded"], status["rejected"]) == (2, 0)
