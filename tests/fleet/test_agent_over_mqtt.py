"""A running agent between real brokers, through restarts, reloads and crashes."""

import json
import signal
import time

import jinja2
import pytest

from sensegate_edge.pipeline.delivery.consumer import MAX_IN_ORDER_BACKLOG
from support.broker import Mosquitto, proxy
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


@pytest.mark.slow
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


@pytest.mark.slow
def test_a_long_queue_at_the_broker_arrives_once(tmp_path, mosquitto):
    config = write_config(tmp_path, mosquitto)
    with running_agent(config):
        pass
    mosquitto.publish(numbered(range(12_000)))
    with running_agent(config):
        wait_for(lambda: 11_999 in values(tmp_path))
    assert values(tmp_path) == [*range(12_000)]


@pytest.mark.slow
def test_a_kill_loses_nothing(tmp_path, mosquitto):
    config = write_config(tmp_path, mosquitto)
    for start in range(0, 4500, 1500):
        with running_agent(config) as agent:
            mosquitto.publish(numbered(range(start, start + 1500)))
            agent.kill()
    with running_agent(config):
        wait_for(lambda: set(values(tmp_path)) == set(range(4500)))
    assert json.loads(edge("status", "--config", config, "--json").stdout)["messages"] == 4500


@pytest.mark.slow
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


def test_two_agents_cannot_share_a_state_folder(tmp_path, mosquitto):
    config = write_config(tmp_path, mosquitto)
    with running_agent(config):
        assert "Another agent" in edge("run", "--config", config, ok=False).stderr


def test_an_output_on_another_address_of_the_same_broker_makes_no_loop(tmp_path, mosquitto):
    config = write_config(tmp_path, mosquitto, topics="#")
    with proxy(mosquitto) as other_url, mosquitto.listen("clean/#") as heard:
        text = config.read_text().replace(mosquitto.url, other_url, 1)
        config.write_text(text.replace("topic =", "home_assistant = true\ntopic ="))
        with running_agent(config):
            for count in (1, 2):
                mosquitto.publish(numbered([count]))
                wait_for(lambda count=count: len(heard) >= count)
            wait_for(lambda: "hears what an output" in config.with_suffix(".log").read_text())
    status = json.loads(edge("status", "--config", config, "--json").stdout)
    assert (status["messages"], len(heard)) == (2, 2)


@pytest.mark.slow
def test_check_leaves_a_configured_session_and_its_agent_alone(tmp_path, mosquitto):
    config = write_config(tmp_path, mosquitto)
    text = config.read_text().replace("topics =", 'client_id = "in"\ntopics =')
    config.write_text(text.replace("topic =", 'client_id = "out"\ntopic ='))
    logins = []
    with proxy(mosquitto, lambda data: logins.append(data) if b"MQTT" in data else None) as url:
        config.write_text(config.read_text().replace(mosquitto.url, url))
        with running_agent(config):
            assert "running agent" in edge("check", "--config", config).stdout
        assert len(logins) == 1
        mosquitto.publish(numbered(range(5)))
        assert "accepts the login" in edge("check", "--config", config).stdout
        assert {login.rpartition(b"\0")[2][1:] for login in logins[1:]} == {b"in", b"out"}
        with running_agent(config):
            wait_for(lambda: values(tmp_path) == [*range(5)])


@pytest.mark.slow
def test_home_assistant_follows_a_meter_through_an_outage_and_an_erasure(tmp_path, mosquitto):
    count, start = MAX_IN_ORDER_BACKLOG + 10_000, time.time() - 86400
    recipient, config = Mosquitto(tmp_path / "recipient"), tmp_path / "agent.toml"
    config.write_text(f"""
        [[input]]
        type = "mqtt"
        url = "{mosquitto.url}"
        topics = ["sensors/#"]

        [[output]]
        type = "mqtt"
        url = "{recipient.url}"
        topic = "clean/{{device}}"
        privacy = "4444"
        retain = true
        home_assistant = true
    """)

    def meter(numbers):
        rows = ({"id": "meter", "ts": int(start + n), "energy_kwh": n / 1000} for n in numbers)
        return [("sensors/meter", json.dumps(row)) for row in rows]

    def status():
        return json.loads(edge("status", "--config", config, "--json").stdout)

    def retained(ending):
        return [one for topic, one in recipient.retained().items() if topic.endswith(ending)]

    with running_agent(config) as agent:
        mosquitto.publish(meter(range(count)))
        wait_for(lambda: status()["messages"] == count)
        agent.send_signal(signal.SIGSTOP)  # until the listener is there
        with recipient, recipient.listen("clean/#") as heard:
            agent.send_signal(signal.SIGCONT)
            wait_for(lambda: heard)
            mosquitto.publish(meter([count, 5, count + 1, 7]))
            wait_for(lambda: len(heard) == count + 4)
            [entity] = map(json.loads, retained("/config"))
            template = jinja2.Template(entity["value_template"])
            states = [template.render(value_json=json.loads(state)) for _, state in heard]
            assert [float(one) for one in states if one] == [n / 1000 for n in range(count + 2)]
            assert retained("clean/meter") == [heard[-2][1]]
            assert retained(entity["availability_topic"]) == [b"online"]
            edge("erase", "--config", config, "--device", "meter")
            wait_for(lambda: list(recipient.retained()) == [entity["availability_topic"]])
            agent.kill()
            wait_for(lambda: retained("/availability") == [b"offline"])
