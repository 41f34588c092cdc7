"""Real agents that hide something, and a real cloud that is killed while they train."""

import asyncio
import json
from contextlib import ExitStack

import pytest
from click.testing import CliRunner

from sensegate_cloud.cli.main import sensegate
from sensegate_cloud.lab.fleets.fleet import Fleet, Gateway
from sensegate_edge.cli.check import check
from sensegate_edge.cli.status import status
from sensegate_edge.uplink.enrolment import enrol
from support.commands import running_agent
from support.federation import made_up_flows, traffic_gateway
from support.waiting import wait_for

CONFIG = """
input = [{ type = "file", path = "inbox" }]
output = [{ type = "cloud", privacy = "4134" }]
task = [{ type = "traffic-trust" }]
"""
ROUNDS = 60


@pytest.mark.slow
def test_both_sides_say_why_two_cannot_train_and_three_train_through_a_killed_cloud(tmp_path):
    with Fleet(tmp_path) as fleet, ExitStack() as agents:

        def operate(line):
            return CliRunner().invoke(sensegate, f"{line} --state-dir {fleet.cloud_dir}")

        def shown():
            return json.loads(operate("train show --json").stdout or "{}")

        def start(name):
            (tmp_path / name / "inbox").mkdir(parents=True)
            (config := tmp_path / name / "sensegate.toml").write_text(CONFIG)
            state = config.with_name("state")
            enrol(state, operate("tokens create").stdout.strip(), name)
            asyncio.run(traffic_gateway(state, made_up_flows(400, ord(name))))[1].journal.close()
            agents.enter_context(running_agent(config, "Connected to the cloud"))
            return config

        fleet.start_cloud()
        config, _ = start("a"), start("b")
        assert "no cohort yet" in operate("nodes list").stderr
        reason = "needs a cohort of 3 gateways, and only 2"
        assert reason in str(operate("train start traffic-trust --watch").exception)
        wait_for(lambda: reason in CliRunner().invoke(status, f"--config {config}").stdout)
        checked = CliRunner().invoke(check, f"--offline --config {config}").stdout
        assert reason in checked and "can read only the sum" in checked
        wait_for(lambda: reason in operate("nodes list").stderr)

        start("c")
        operate(f"train start traffic-trust --rounds {ROUNDS}")
        wait_for(lambda: shown()["rounds"])
        fleet.kill(Gateway("cloud", fleet.cloud_dir))
        fleet.start_cloud()
        wait_for(lambda: shown().get("state", "running") != "running")
        run = shown()
    assert (run["state"], run["promoted"]) == ("finished", True) and run["accuracy"] > 0.9
    assert [one["answered"] for one in run["rounds"]] == [["a", "b", "c"]] * ROUNDS
    assert "goes on after round" in (tmp_path / "cloud.log").read_text()
