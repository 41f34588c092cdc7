"""`sensegate emulate fleet`, as a user runs it."""

import json
import os
import shutil
import socket
import sys

import pytest

from support.commands import cloud, read_lines
from support.needs import need

pytestmark = pytest.mark.slow

MIXED = """
rounds = 2

[[node]]
name = "native"

[[node]]
name = "pi-4"
arch = "aarch64"
config = "onnx.toml"

[[node]]
name = "pi-2"
arch = "armv7"
config = "tflite.toml"

[[fault]]
device = "sensor-102"
kind = "constant"
size = -127
at_hour = 54

[[cut]]
at_hour = 18
hours = 18

[[kill]]
node = "native"
at_hour = 36
"""
OWN_CONFIG = """
state_dir = "/nowhere/state"

[[input]]
type = "mqtt"
url = "mqtt://127.0.0.1:{port}"
topics = ["sensors/#"]

[[output]]
type = "http"
url = "http://127.0.0.1:{port}/readings"
privacy = "4444"

[[output]]
type = "cloud"
privacy = "3134"
"""
# A stand-in for Docker, which records its calls and runs the container's command natively.
DOCKER = f"""\
#!/bin/sh
echo "$*" >> "$0.calls"
case $1 in
run) while [ "$1" != my-image ]; do shift; done; shift
     echo $$ > "$0.pid"; exec {sys.executable} "$@" ;;
kill) kill -9 "$(cat "$0.pid")" ;;
image) [ "$3" = my-image ] || {{ echo "No such image" >&2; exit 1; }} ;;
esac
"""


def emulate(folder, scenario, *options, ok=True):
    (file := folder / "scenario.toml").write_text(scenario)
    return cloud("emulate", "fleet", file, "--out", folder / "report", *options, ok=ok)


def write_table(path):
    rows = (f"{1_767_571_200 + 600 * n};lab-{n % 2};{n % 2};{600 + n}\n" for n in range(72))
    path.write_text("time;device;room;co2\n" + "".join(rows))


@pytest.mark.timeout(900)
def test_a_mixed_fleet_delivers_everything_and_trains_through_a_cut_and_a_kill(tmp_path):
    need(shutil.which("apt-get"), "ARM roots are made with apt")
    for runtime in ("onnx", "tflite"):
        (tmp_path / f"{runtime}.toml").write_text(
            f'runtime = "{runtime}"\n[[output]]\ntype = "cloud"\nprivacy = "4444"\n'
            '[[task]]\ntype = "sensor-trust"\n'
        )
    outcome = json.loads(emulate(tmp_path, MIXED, "--json").stdout)

    assert outcome["machines"][1:] == ["aarch64", "armv7l"]
    assert outcome["rounds_completed"] == 2
    assert [node["rounds"] for node in outcome["nodes"]] == [2, 2, 2]
    # Three days of six rooms at five minutes, with twenty fields between them.
    assert outcome["readings_released"] == outcome["readings_stored"] == 3 * 3 * 288 * 20
    assert all(fault["caught_after_hours"] is not None for fault in outcome["faults"])
    logs = {path.stem: path.read_text() for path in (tmp_path / "report/gateways").glob("*.log")}
    assert "runtime: onnx" in logs["pi-4"] and logs["native"].count("runtime: numpy") == 2
    assert "runtime: tflite" in logs["pi-2"] and "Trying again" in logs["pi-2"]
    assert "passed" in (tmp_path / "report/index.html").read_text()
    assert len(list((tmp_path / "report").glob("*.png"))) == 2


def test_it_needs_no_scenario():
    outcome = json.loads(cloud("emulate", "fleet", "--nodes", 2, "--rounds", 1, "--json").stdout)
    assert outcome["machines"] == [os.uname().machine] * 2 and outcome["rounds_completed"] == 1
    assert outcome["readings_released"] == outcome["readings_stored"] > 0


def test_an_own_config_runs_in_a_container_contained_and_fails_on_a_leak(tmp_path, monkeypatch):
    (docker := tmp_path / "docker").write_text(DOCKER)
    docker.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    write_table(tmp_path / "week.csv")
    scenario = """
        rounds = 0
        node = { name = "site", config = "own.toml", data = "week.csv", image = "my-image" }
        kill = { at_hour = 3, hours = 3 }
        expect = { hidden = ["device", "room"] }
    """
    with socket.create_server(("127.0.0.1", 0)) as production:
        (tmp_path / "own.toml").write_text(OWN_CONFIG.format(port=production.getsockname()[1]))
        done = emulate(tmp_path, scenario, "--json", ok=False)
        production.setblocking(False)
        with pytest.raises(BlockingIOError):
            production.accept()

    outcome = json.loads(done.stdout)
    assert outcome["readings_stored"] == 2 * 12  # an hourly mean for each room
    failed = [check["check"] for check in outcome["checks"] if not check["passed"]]
    assert failed == ["stored readings that show a room"] and failed[0] in done.stderr
    on_site = read_lines(tmp_path / "report/gateways/site/output-1.jsonl")
    assert {reading["value"] for reading in on_site} == set(range(600, 672))
    calls = docker.with_suffix(".calls").read_text().splitlines()
    assert [call.split()[0] for call in calls] == ["image", "run", "kill", "run"]
    assert f"--name={calls[2].split()[1]} " in calls[1]

    missing = cloud("emulate", "fleet", "--nodes", 1, "--image", "other", ok=False)
    assert "No such image" in missing.stderr
