"""`sensegate demo`, as a user runs it."""

import os
import re
import subprocess
import sys
from pathlib import Path
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

import pytest

from support.commands import cloud
from support.needs import need
from support.waiting import wait_for

pytestmark = pytest.mark.slow


@pytest.fixture
def child_processes(tmp_path, monkeypatch):
    """Lists the processes that inherited this test's temporary folder."""
    need(Path("/proc/self/environ").exists(), "needs /proc")
    monkeypatch.setenv("TMPDIR", str(tmp_path))

    def is_ours(process):
        try:
            return f"TMPDIR={tmp_path}\0".encode() in (process / "environ").read_bytes()
        except OSError:
            return False

    return lambda: [
        process.name
        for process in Path("/proc").glob("[0-9]*")
        if process.name != str(os.getpid()) and is_ours(process)
    ]


def assert_tells_the_whole_story(summary):
    def find(pattern):
        found = re.search(pattern, summary, re.MULTILINE)
        assert found, f"{pattern}\n{summary}"
        return found

    for topic in ("zigbee2mqtt/", "tele/tasmota", "shelly", "node-", "bms/"):
        find(rf"^{topic}.*\n  -> temperature (19|20)\.\d+ degC")
    fahrenheit, celsius = find(r'"temperature_F":([\d.]+).*\n  -> temperature ([\d.]+)').groups()
    assert float(celsius) == pytest.approx((float(fahrenheit) - 32) / 1.8, abs=0.01)
    find(r"^[1-9]\d* other messages were logs")
    find(r"3 of 3 were caught")
    find(r"unplugged +at once +error code")

    find(r" 0 +kWh +untrusted +total fell to zero")
    stored, used = find(r"the cloud has ([\d.]+) kWh.\n.* used ([\d.]+) kWh").groups()
    assert float(stored) == pytest.approx(float(used), abs=0.01)
    find(r"^the gateway +leak +2 +kitchen +zigbee2mqtt/Kitchen sink\nthe cloud +leak +2 +- +-$")
    find(r"^192.168.2.40 was distrusted after \d\d? s, because\nit is scanning .* port 23")

    find(r"the cloud holds [1-9][\d,]+ hourly figures \(policy 2134\)")
    find(r"Trained together: 3 rounds.*\n(.*: masked updates; trains in a cohort .*\n){3}")
    find(r"The shared model gets [\d.]+% of held-out windows right")


def test_the_demo_prints_its_results_and_cleans_up(tmp_path, child_processes):
    summary = cloud("demo").stdout
    assert_tells_the_whole_story(summary)
    assert child_processes() == []
    assert not list(tmp_path.glob("sensegate-demo-*"))


def test_without_amqtt_the_building_is_replayed():
    code = "import sys; sys.modules['amqtt'] = None; import sensegate_cloud.__main__"
    done = subprocess.run([sys.executable, "-c", code, "demo"], capture_output=True, text=True)
    assert done.returncode == 0 and "broker" not in done.stderr, done.stderr
    assert_tells_the_whole_story(done.stdout)


def test_the_demo_plays_a_small_table(tmp_path, child_processes):
    rows = [f"2024-03-01 0{hour}:15;kitchen;2{hour},5" for hour in range(4)]
    (tmp_path / "home.csv").write_text("\n".join(["Time;Room;Temperature", *rows]))
    summary = cloud("demo", "--data", tmp_path / "home.csv").stdout
    assert "4 messages became 4 readings" in summary
    assert re.search(r"2024-03-01T03:00:00Z .* kitchen .* temperature +23.5", summary)
    assert child_processes() == []


def test_a_killed_demo_leaves_no_process(child_processes):
    demo = subprocess.Popen(
        [sys.executable, "-m", "sensegate_cloud", "demo"], stderr=subprocess.DEVNULL
    )
    try:
        wait_for(lambda: len(child_processes()) >= 6)
    finally:
        demo.kill()
        demo.wait()
    assert wait_for(lambda: not child_processes())


def test_a_kept_demo_prints_addresses_that_work(tmp_path):
    (tmp_path / "home.csv").write_text("Time,Room,Temperature\n2024-03-01 09:15,kitchen,21.5")
    command = [sys.executable, "-m", "sensegate_cloud", "demo", "--keep", "--data", "home.csv"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as demo:
        try:
            lines = (line.split()[-1] for line in demo.stdout if ": http://" in line)
            (login, code), gateway = next(lines).split("#"), next(lines)
            browser = build_opener(ProxyHandler({}), HTTPCookieProcessor())
            assert b"gateway-1" in browser.open(login, f"code={code}".encode()).read()
            assert b"21.5 degC" in browser.open(gateway).read()
        finally:
            demo.terminate()
