"""The main job on real input: one building, four gateways, a real broker and a real cloud.

Set SENSEGATE_FULL_DATA=1 to use all of the data, and pass -s to see the figures.
"""

import json
import os
from contextlib import ExitStack

import pandas as pd
import pytest

from sensegate_cloud.lab.fleets.fleet import Fleet
from support.commands import edge, running_agent
from support.waiting import wait_for

FULL = bool(os.environ.get("SENSEGATE_FULL_DATA"))
CONFIG = """
[[input]]
type = "mqtt"
url = "{url}"
topics = ["{name}/#"]

[[place]]
building = "SDH"

[[output]]
type = "cloud"

[[task]]
type = "traffic-trust"
topics = ["{name}/flows"]
drop = ["id", "attack_cat"]
"""
RELAY = """
[[output]]
type = "mqtt"
url = "{url}"
topic = "clean/{{device}}"
privacy = "4444"
"""


@pytest.fixture
def fleet(tmp_path):
    with Fleet(tmp_path) as fleet:
        fleet.start_cloud()
        yield fleet


@pytest.mark.slow
def test_a_building_a_corpus_and_a_training_run(fleet, mosquitto, shared_data):
    gateways = {
        floor: fleet.add_gateway(
            f"floor-{floor}", CONFIG.format(url=mosquitto.url, name=f"floor-{floor}")
        )
        for floor in (4, 5, 6, 7)
    }
    replay_the_building(fleet, gateways, shared_data)
    with ExitStack() as agents:
        for gateway in gateways.values():
            gateway.config.write_text(gateway.config.read_text() + RELAY.format(url=mosquitto.url))
            agents.enter_context(running_agent(gateway.config))
        relay_the_corpus(list(gateways.values()), mosquitto, shared_data)
        train_on_flows(fleet, list(gateways.values()), mosquitto, shared_data)


def replay_the_building(fleet, gateways, shared_data):
    keti = pd.read_csv(shared_data / "buildings" / "keti-sdh-1min.csv.gz", dtype={"room": str})
    if not FULL:
        keti = keti[keti.timestamp < "2013-08-24 12"]
    for floor, gateway in gateways.items():
        keti[keti.floor == floor].to_csv(gateway.folder / "floor.csv", index=False)
        edge("replay", gateway.folder / "floor.csv", "--config", gateway.config)

    stored = pd.DataFrame(fleet.run_json_command("readings", "list"))
    assert set(stored.attribute) == {"co2", "humidity", "illuminance", "temperature"}
    assert set(stored.building) == {"SDH"} and stored.device.isna().all()
    assert "room" not in stored or stored.room.isna().all()
    assert (stored.node == "floor-" + stored.floor).all()

    keti["time"] = keti.timestamp.str[:13].str.replace(" ", "T") + ":00:00Z"
    keti = keti[keti.co2 >= 250]  # a few sensors read far below outdoor air, and are untrusted
    rooms = keti.groupby([keti.floor.astype(str), "time", "room"]).co2.mean().dropna()
    floors = rooms.groupby(["floor", "time"]).agg(["mean", "size"]).query("size >= 5")["mean"]
    arrived = stored[stored.attribute == "co2"].set_index(["floor", "time"]).value
    errors = (arrived - floors).abs()
    print(f"{len(arrived)} of {len(floors)} floor-hours; mean CO2 error {errors.mean():.3f} ppm")
    assert arrived.index.is_unique and set(arrived.index) <= set(floors.index)
    # Untrusted readings are left out, so the means differ a little and a few may be withheld.
    assert len(arrived) >= 0.99 * len(floors)
    assert errors.mean() < 2


def relay_the_corpus(gateways, mosquitto, shared_data):
    lines = (shared_data / "messages" / "messages.jsonl").read_text().splitlines()
    corpus = list(map(json.loads, lines if FULL else lines[::5]))
    before = [gateway.status() for gateway in gateways]

    def grown(count):
        return sum(
            one.status()[count] - was[count] for one, was in zip(gateways, before, strict=True)
        )

    with mosquitto.listen("clean/#") as heard:
        mosquitto.publish(
            (f"{gateways[number % 4].name}/{one['topic'] or number}", one["payload"])
            for number, one in enumerate(corpus)
        )
        wait_for(lambda: grown("messages") == len(corpus))
        wait_for(
            lambda: sum(len(json.loads(got)["readings"]) for _, got in heard) == grown("readings")
        )
    print(f"{len(corpus)} messages: {grown('readings')} readings, {grown('rejected')} set aside")
    assert grown("rejected") == 0
    attributes = {one["attribute"] for _, got in heard for one in json.loads(got)["readings"]}
    assert {"temperature", "humidity", "co2", "other"} <= attributes


def train_on_flows(fleet, gateways, mosquitto, shared_data):
    flows = pd.read_csv(shared_data / "traffic" / "unsw_nb15_82k.csv.gz")
    flows = flows.sample(frac=1 if FULL else 0.6, random_state=0)
    records = flows.to_json(orient="records", lines=True).splitlines()
    expected = sum(gateway.status()["messages"] for gateway in gateways) + len(records)
    for share, gateway in enumerate(gateways):
        mosquitto.publish((f"{gateway.name}/flows", record) for record in records[share::4])
    wait_for(lambda: sum(gateway.status()["messages"] for gateway in gateways) == expected)

    fleet.run_command("train", "start", "traffic-trust", "--per-round", "3", "--watch")
    run = fleet.run_json_command("train", "show")
    print(f"accuracy {run['accuracy']:.2%} on {run['rounds'][-1]['held_out_rows']} held-out rows")
    assert (run["selector"], run["state"]) == ("dqn", "finished")
    assert run["accuracy"] >= 0.95
    for gateway in gateways:
        wait_for(lambda one=gateway: one.status()["models"] == {"traffic-trust": run["version"]})
