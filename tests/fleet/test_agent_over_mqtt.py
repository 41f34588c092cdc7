import json
import signal
import time

import pytest

from support.commands import edge, read_lines, running_agent
from support.waiting import wait_for


def write_config(folder, broker, version="auto", topics="sensors/#"):
    config = folder / "agent.toml"
    config.write_text(f"""
        [[input]]
        type = "mqtt"
        url = "{broker.url}"
        version = "{version}"
        topics = ["{topics}"]

        [[output]]
        type = "mqtt"
        url = "{broker.url}"
        topic = "clean/{{device}}"
        privacy = "4444"

        [[output]]
        type = "file"
        path = "released.jsonl"
        privacy = "4444"
    """)
    return config


def numbered(numbers, topic="sensors/a"):
    return [(topic, json.dumps({"device_id": "lab-7", "co2": number})) for number in numbers]


def values(folder):
    return [row["value"] for row in read_lines(folder / "released.jsonl")]


@pytest.mark.parametrize("version", ["5", "3.1.1"])
def test_messages_come_out_as_readings_past_a_bad_one(tmp_path, mosquitto, version):
    config = write_config(tmp_path, mosquitto, version)
    with mosquitto.listen("clean/#") as heard, running_agent(config):
        mosquitto.publish([("sensors/b", b"{\xff"), *numbered(range(3000))])
        wait_for(lambda: len(heard) == 3000)
    assert {topic for topic, _ in heard} == {"clean/lab-7"}
    assert [json.loads(payload)["readings"][0]["value"] for _, payload in heard] == [*range(3000)]
    status = json.loads(edge("status", "--config", config, "--json").stdout)
    assert (status["messages"], status["rejected"]) == (3001, 1)
    assert [output["backlog"] for output in status["outputs"]] == [0, 0]


def test_a_restart_neither_loses_nor_repeats(tmp_path, mosquitto):
    config = write_config(tmp_path, mosquitto)
    mosquitto.publish(numbered([0]), retain=True)
    with running_agent(config):
        mosquitto.publish(numbered(range(1, 50)))
    mosquitto.publish(numbered(range(50, 100)))
    with running_agent(config):
        mosquitto.publish(numbered([100]))
        wait_for(lambda: 100 in values(tmp_path))
    assert values(tmp_path) == [*range(101)]


def test_reloads_under_a_steady_load_repeat_nothing(tmp_path, mosquitto):
    config = write_config(tmp_path, mosquitto)
    with (
        mosquitto.listen("clean/#") as heard,
        running_agent(config) as agent,
        mosquitto.client() as sensor,
    ):
        for number, (topic, payload) in enumerate(numbered(range(400))):
            sensor.publish(topic, payload, 1)
            time.sleep(0.005)
            if number % 100 == 50:
                config.write_text(config.read_text() + f'[[place]]\ndevice = "{number}"\n')
                agent.send_signal(signal.SIGHUP)
        wait_for(lambda: heard and b":399," in heard[-1][1])
    assert "The config is reloaded" in config.with_suffix(".log").read_text()
    assert [json.loads(payload)["readings"][0]["value"] for _, payload in heard] == [*range(400)]


def test_a_long_queue_at_the_broker_arrives_once(tmp_path, mosquitto):
    config = write_config(tmp_path, mosquitto)
    with running_agent(config):
        pass
    mosquitto.publish(numbered(range(12_000)))
    with running_agent(config):
        wait_for(lambda: 11_999 in values(tmp_path))
    assert values(tmp_path) == [*range(12_000)]


def test_a_kill_loses_nothing(tmp_path, mosquitto):
    config = write_config(tmp_path, mosquitto)
    for start in range(0, 4500, 1500):
        with running_agent(config) as agent:
            mosquitto.publish(numbered(range(start, start + 1500)))
            agent.kill()
    with running_agent(config):
        wait_for(lambda: set(values(tmp_path)) == set(range(4500)))
    assert json.loads(edge("status", "--config", config, "--json").stdout)["messages"] == 4500


def test_the_agent_outlasts_its_broker(tmp_path, mosquitto):
    config = write_config(tmp_path, mosquitto)
    mosquitto.stop()
    with running_agent(config, ready="Trying again"):
        for number in range(2):
            mosquitto.start()
            wait_for(lambda n=number: config.with_suffix(".log").read_text().count("listening") > n)
            mosquitto.publish(numbered([number]))
            wait_for(lambda n=number: n in values(tmp_path))
            mosquitto.stop()


def test_changed_topics_take_effect_in_a_kept_session(tmp_path, mosquitto):
    with running_agent(write_config(tmp_path, mosquitto, topics="old/#")):
        pass
    with running_agent(write_config(tmp_path, mosquitto, topics="new/#")):
        mosquitto.publish(numbered([1], "old/a") + numbered([2], "new/a"))
        wait_for(lambda: values(tmp_path))
    assert values(tmp_path) == [2]


def test_two_agents_cannot_share_a_state_folder(tmp_path, mosquitto):
    config = write_config(tmp_path, mosquitto)
    with running_agent(config):
        assert "Another agent" in edge("run", "--config", config, ok=False).stderr
