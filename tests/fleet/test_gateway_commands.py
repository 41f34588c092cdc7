"""status, check and reload, as the gateway's owner uses them."""

import json
import signal
import threading
import time

import pytest

from sensegate_cloud.lab.fleets.fleet import Fleet
from sensegate_edge.config import load_config
from sensegate_edge.runtime.diagnostics import check_machine
from support.commands import edge, read_lines, running_agent
from support.waiting import wait_for

CONFIG = """
[[input]]
type = "mqtt"
url = "{url}"
topics = ["in/#"]

[[output]]
type = "file"
path = "out"
privacy = "4444"
"""


def write_config(folder, broker):
    (config := folder / "agent.toml").write_text(CONFIG.format(url=broker.url))
    return config


@pytest.mark.slow
def test_a_reload_loses_nothing_even_at_qos_0(tmp_path, mosquitto):
    config, done, sent = write_config(tmp_path, mosquitto), threading.Event(), []
    good = config.read_text()

    def keep_publishing():
        with mosquitto.client() as client:
            while not done.wait(0.003):
                client.publish("in/a", json.dumps({"co2": len(sent)})).wait_for_publish()
                sent.append(len(sent))

    def newest_is_called(name):
        return [row["attribute"] for row in read_lines(tmp_path / "out")[-1:]] == [name]

    with running_agent(config) as agent:
        (publisher := threading.Thread(target=keep_publishing)).start()
        try:
            config.write_text(good + 'names = { co2 = "first" }')
            edge("reload", "--config", config)
            wait_for(lambda: newest_is_called("first"))
            config.write_text(good + "colour = 1")
            agent.send_signal(signal.SIGHUP)
            wait_for(lambda: "not reloaded" in config.with_suffix(".log").read_text())
            config.write_text(good + '[[output]]\ntype = "cloud"')
            assert "not enrolled" in edge("reload", "--config", config, ok=False).stderr
            config.write_text(good + 'names = { co2 = "second" }')
            agent.send_signal(signal.SIGHUP)
            wait_for(lambda: newest_is_called("second"))
        finally:
            done.set()
            publisher.join()
        wait_for(lambda: {row["value"] for row in read_lines(tmp_path / "out")} == set(sent))
    assert "No agent is running" in edge("reload", "--config", config, ok=False).stderr


def test_a_reload_changes_the_topics(tmp_path, mosquitto):
    config = write_config(tmp_path, mosquitto)
    mosquitto.publish([("new/a", '{"co2": 500}')], retain=True)
    with running_agent(config):
        config.write_text(config.read_text().replace("in/#", "new/#"))
        edge("reload", "--config", config)
        wait_for(lambda: read_lines(tmp_path / "out"))


@pytest.mark.slow
def test_status_shows_the_flow_and_what_is_failing(tmp_path, mosquitto):
    config = write_config(tmp_path, mosquitto)
    config.write_text(config.read_text().replace("4444", "3143"))
    with running_agent(config):
        mosquitto.publish([("in/a", '{"co2": 500, "power": 1.75}')])
        wait_for(lambda: read_lines(tmp_path / "out"))
        mosquitto.stop()
        wait_for(lambda: "Trying again" in config.with_suffix(".log").read_text())
        report = json.loads(edge("status", "--config", config, "--json").stdout)
        shown = edge("status", "--config", config).stdout
    assert report["running"] and report["messages_a_minute"] > 0
    assert f"Failing: input {mosquitto.url}" in shown
    assert "withholds zones, device names, decimals" in shown
    assert '{ device = "in/a", path = "/power", attribute = "power", unit = "W" },' in shown
    assert "Not running" in edge("status", "--config", config).stdout


@pytest.mark.slow
def test_check_finds_a_revoked_gateway_and_a_stopped_broker(tmp_path, mosquitto):
    with Fleet(tmp_path) as fleet:
        fleet.start_cloud()
        to_cloud = '[[output]]\ntype = "cloud"\nprivacy = "4444"'
        gateway = fleet.add_gateway("a", CONFIG.format(url=mosquitto.url) + to_cloud)
        assert "knows this gateway" in edge("check", "--config", gateway.config).stdout
        fleet.run_command("nodes", "revoke", "a")
        mosquitto.stop()
        said = edge("check", "--config", gateway.config, ok=False).stderr
    assert f"The broker {mosquitto.url}" in said and "The cloud at" in said
    edge("check", "--config", gateway.config, "--offline")
    (gateway.folder / "state" / "identity.json").chmod(0o644)
    assert "chmod 600" in edge("check", "--config", gateway.config, "--offline", ok=False).stderr


def test_check_finds_an_unset_clock_and_a_small_disk(tmp_path, monkeypatch):
    (tmp_path / "agent.toml").write_text("[journal]\nmax_megabytes = 1e12")
    monkeypatch.setattr(time, "time", lambda: 86400.0)
    clock, disk = check_machine(load_config(tmp_path / "agent.toml"))
    assert (clock.level, disk.level) == ("fault", "warning")
    assert "1970" in clock.text and "max_megabytes" in disk.text
