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


@pytest.fixture
def survivors(tmp_path, monkeypatch):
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


def test_the_demo_tells_its_story_and_cleans_up(tmp_path, survivors):
    story = cloud("demo").stdout
    assert re.search(r"/report/air_temperature +temperature +[\d.]+ +degC", story)
    assert re.search(r"dead probe +caught at once", story)
    assert re.search(r"the cloud holds [1-9][\d,]+ aggregates", story)
    assert re.search(r"^8 +[\d.]+% +floor-\d", story, re.MULTILINE)
    assert survivors() == []
    assert not list(tmp_path.glob("sensegate-demo-*"))


def test_the_demo_plays_a_small_table(tmp_path, survivors):
    rows = [f"2024-03-01 0{hour}:15;kitchen;2{hour},5" for hour in range(4)]
    (tmp_path / "home.csv").write_text("\n".join(["Time;Room;Temperature", *rows]))
    story = cloud("demo", "--data", tmp_path / "home.csv").stdout
    assert "4 messages became 4 readings" in story
    assert re.search(r"2024-03-01T03:00:00Z .* kitchen .* temperature +23.5", story)
    assert survivors() == []


def test_a_killed_demo_leaves_no_process(survivors):
    demo = subprocess.Popen(
        [sys.executable, "-m", "sensegate_cloud", "demo"], stderr=subprocess.DEVNULL
    )
    try:
        wait_for(lambda: len(survivors()) >= 6)
    finally:
        demo.kill()
        demo.wait()
    assert wait_for(lambda: not survivors())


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
