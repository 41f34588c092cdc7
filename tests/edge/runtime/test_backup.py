"""`backup`, `restore`, `history` and `report`, on a gateway that has run for four days."""

import asyncio
import csv
import hashlib
import io
import json
import math
import os
import random
import shutil
import time
from types import SimpleNamespace
from zipfile import ZipFile

import pytest
from click.testing import CliRunner

from sensegate_common.errors import UserError
from sensegate_edge.cli.main import sensegate_edge
from sensegate_edge.config import load_config
from sensegate_edge.core.clock import RecordedClock
from sensegate_edge.core.readings import Message
from sensegate_edge.core.timestamps import format_time
from sensegate_edge.pipeline import retention
from sensegate_edge.runtime.backup import restore
from sensegate_edge.runtime.backup.archive import unpack
from sensegate_edge.runtime.opening import open_agent
from sensegate_edge.store.history import read_history
from support.broker import Mosquitto
from support.commands import edge, read_lines, running_agent
from support.needs import need
from support.waiting import wait_for

DAY, STEP = 86400, 600
END = int(time.time()) // 7200 * 7200
FORMULA = "=cmd|x"
CONFIG = """# The hall's gateway
state_dir = "{outside}/state"
places_file = "lists/places.csv"
profiles = ["{outside}/own.toml"]
field = [{{ path = "/t", attribute = "temperature", unit = "degC" }}]
"""


def command(*words):
    return CliRunner().invoke(sensegate_edge, list(map(str, words)), catch_exceptions=False)


def send_round(agent, at, rng, rooms=range(6), faults=False):
    agent.context.clock.advance(at)
    for room in rooms:
        value = 21 + math.sin(at / DAY * math.tau) + room / 10 + rng.gauss(0, 0.03)
        fields = {"t": round(value, 2), "battery_percent": 90}
        if faults and room == 1:
            fields["t"] = -400
        if faults and room == 2:
            fields["battery_percent"] = 5
        if not (faults and room == 3):
            agent.accept(
                Message("in", json.dumps({"device_id": f"s{room}", **fields}).encode(), at)
            )


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """For the last 12 hours s1 reads nonsense, s2 has a low battery, and s3 is silent."""
    root = tmp_path_factory.mktemp("site")
    config, outside = root / "old" / "hall.toml", root / "var"
    (root / "old" / "lists").mkdir(parents=True)
    outside.mkdir()
    (outside / "own.toml").write_text('[[message]]\ntopic = "own/#"\n')
    (root / "old/lists/places.csv").write_text(f"device,room\ns1,10\ns2,{FORMULA}\ns3,9\n")
    config.write_text(CONFIG.format(outside=outside))

    async def run():
        rng = random.Random(0)
        with open_agent(load_config(config), RecordedClock(END - 4 * DAY)) as agent:
            for at in range(END - 4 * DAY, END + 1, STEP):
                send_round(agent, at, rng, faults=at > END - DAY / 2)
            await agent.commit(snapshots=True)

    asyncio.run(run())
    (load_config(config).state_dir / "opcua-client.pem").write_text("key and certificate")
    command("backup", root / "backup", "--config", config)
    return SimpleNamespace(config=config, backup=root / "backup", outside=outside)


async def test_the_report_names_a_co2_sensor_that_needs_calibration(tmp_path):
    (config := tmp_path / "c.toml").write_text('[[place]]\ndevice = "co2-{room}"\n')
    rng = random.Random(0)
    with open_agent(load_config(config), RecordedClock(END - DAY)) as agent:
        for at in range(END - DAY, END, STEP):
            agent.context.clock.advance(at)
            for room, level in ((1, 480), (2, 240)):  # outdoor air has over 400 ppm
                payload = json.dumps({"co2": round(rng.gauss(level, 6))}).encode()
                agent.accept(Message(f"co2-{room}", payload, at))
        await agent.commit(snapshots=True)
    rows = json.loads(command("report", "--config", config, "--json").stdout)
    assert [(one["room"], one["problem"]) for one in rows] == [("2", "needs calibration")]


def test_the_report_says_where_to_go_and_why(site):
    rows = json.loads(command("report", "--config", site.config, "--json").stdout)
    assert [(one["room"], one["device"], one["problem"]) for one in rows] == [
        ("9", "s3", "silent"),
        ("10", "s1", "distrusted"),
        (FORMULA, "s2", "low battery"),
    ]
    assert {one["since"] for one in rows} == {format_time(END - DAY / 2 + STEP)}
    assert rows[1]["evidence"][0]["value"] == -400
    text = command("report", "--config", site.config, "--csv").stdout
    cells = list(csv.DictReader(io.StringIO(text)))
    assert cells[2]["room"] == f"'{FORMULA}" and "-400 degC; expected" in cells[1]["evidence"]
    assert "low battery" in command("report", "--config", site.config).stdout


def test_history_shows_verdicts_and_evidence(site):
    asked = "history", "--config", site.config, "--device", "s1", "--attribute", "temperature"
    rows = json.loads(command(*asked, "--json").stdout)
    assert len(rows) == 4 * DAY / STEP + 1
    assert [one["verdict"] for one in rows[-73:]] == ["trusted"] + ["untrusted"] * 72
    recent = command(*asked, "--from", END - 3600, "--to", END, "--csv")
    assert [one["value"] for one in csv.DictReader(io.StringIO(recent.stdout))] == ["-400"] * 6
    assert "Evidence on temperature" in command(*asked, "--from", "1d").stdout
    with pytest.raises(UserError, match="Did you mean 's1'"):
        command(*asked, "--device", "S1")
    with pytest.raises(UserError, match="It has: battery_level, temperature"):
        command(*asked, "--attribute", "co2")


def test_history_plots(site, tmp_path):
    command("history", "--config", site.config, "--device", "s1", "--plot", tmp_path / "s1.svg")
    assert "expected range" in (tmp_path / "s1.svg").read_text()


@pytest.mark.parametrize("days", [0, 3, 45])
def test_a_restored_gateway_gives_verdicts_at_once(site, tmp_path, monkeypatch, days):
    later = SimpleNamespace(time=lambda: time.time() + days * DAY, monotonic=time.monotonic)
    for module in (restore, retention):
        monkeypatch.setattr(module, "time", later)
    command("restore", site.backup, "--config", tmp_path)
    config, start = load_config(tmp_path / "sensegate.toml"), END + days * DAY + STEP
    assert (tmp_path / "sensegate.toml").read_text().startswith("# The hall's gateway")
    assert {config.state_dir.parent, config.profiles[0].parents[2]} == {tmp_path}
    assert not any(path.stat().st_mode & 0o077 for path in (site.backup, *config.profiles))
    assert not read_history(config.state_dir, "s0").streams

    async def run():
        rng = random.Random(1)
        with open_agent(config, RecordedClock(start)) as agent:
            await agent.commit()
            for at in range(start, start + DAY // 2, STEP):
                send_round(agent, at, rng, (0, 2, 3, 4, 5))
            await agent.commit()

    asyncio.run(run())
    [points] = read_history(config.state_dir, "s0", "temperature").streams.values()
    assert {one.verdict for one in points} == {"trusted"}


def test_opc_ua_servers_need_not_trust_a_restored_gateway_again(site, tmp_path):
    state = tmp_path / "lib"
    command("restore", site.backup, "--config", tmp_path / "a.toml", "--state-dir", state)
    assert (state / "opcua-client.pem").read_text() == "key and certificate"


def test_nothing_is_overwritten_unless_forced(site, tmp_path):
    config = tmp_path / "etc" / "edge.toml"
    restoring = "restore", site.backup, "--config", config, "--state-dir", tmp_path / "lib"
    command(*restoring)
    config.write_text(config.read_text() + "# edited\n")
    (tmp_path / "lib" / "identity.json").write_text("of another gateway")
    with pytest.raises(UserError, match=r"these exist: .*edge\.toml"):
        command(*restoring)
    with (
        open_agent(load_config(config), RecordedClock(END)),
        pytest.raises(UserError, match="Stop"),
    ):
        command(*restoring, "--force")
    assert "edited" in config.read_text()
    command(*restoring, "--force")
    assert "edited" not in config.read_text() and not (tmp_path / "lib/identity.json").exists()
    with pytest.raises(UserError, match="exists already"):
        command("backup", site.backup, "--config", config)
    for own in (config, tmp_path / "lib" / "journal.sqlite"):
        with pytest.raises(UserError, match="gateway's own"):
            command("backup", own, "--config", config, "--force")


def test_what_root_restores_belongs_to_the_agent_s_user(site, tmp_path):
    need(os.geteuid() == 0, "this needs root")
    (tmp_path / "lib").mkdir()
    os.chown(tmp_path / "lib", 4321, 4321)
    config = tmp_path / "etc" / "edge.toml"
    command("restore", site.backup, "--config", config, "--state-dir", tmp_path / "lib")
    assert {one.stat().st_uid for one in tmp_path.glob("*/**/*")} == {4321}
    assert config.parent.stat().st_uid == 0


def test_damage_is_refused_or_harmless(site, tmp_path):
    whole, rng, refused = site.backup.read_bytes(), random.Random(0), 0
    manifest = unpack(site.backup, tmp_path / "sound")
    ends = [*range(60), *range(len(whole) - 900, len(whole))]
    for number, at in enumerate(rng.sample(range(len(whole)), 10) + rng.sample(ends, 150)):
        flipped = whole[:at] + bytes([whole[at] ^ 1 << rng.randrange(8)]) + whole[at + 1 :]
        (tmp_path / "damaged").write_bytes(flipped if number % 5 else whole[:at])
        try:
            assert unpack(tmp_path / "damaged", tmp_path / "unpacked") == manifest
        except UserError:
            refused += 1
    assert refused > 80


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("files/../../escaped", b""),
        ("{root}/escaped", b""),
        ("files/link/escaped", b""),
        ("config.toml", b'state_dir = "../escaped"'),
    ],
)
def test_a_path_that_leaves_the_folder_is_refused(site, tmp_path, name, content):
    with ZipFile(site.backup) as sound, ZipFile(tmp_path / "changed", "w") as changed:
        members = {one: sound.read(one) for one in sound.namelist()}
        manifest, name = json.loads(members["manifest.json"]), name.format(root=tmp_path)
        manifest["digests"][name] = hashlib.sha256(content).hexdigest()
        for one, data in (members | {name: content, "manifest.json": json.dumps(manifest)}).items():
            changed.writestr(one, data)
    (tmp_path / "new").mkdir()
    (tmp_path / "new" / "link").symlink_to(tmp_path)
    with pytest.raises(UserError, match=r"leaves its folder|leads out of"):
        command("restore", tmp_path / "changed", "--config", tmp_path / "new", "--force")
    assert [one.name for one in (tmp_path / "new").iterdir()] == ["link"]
    assert not (tmp_path / "escaped").exists()


@pytest.mark.slow
def test_a_replacement_takes_over_the_broker_s_queue_and_a_folder_of_files(tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    (old / "logs").mkdir(parents=True)
    (old / "logs" / "a.jsonl").write_text('{"device_id": "file", "co2": 600}\n')

    def values(folder):
        return sorted(one["value"] for one in read_lines(folder / "out.jsonl"))

    with Mosquitto(tmp_path / "broker") as broker:
        (old / "edge.toml").write_text(
            f'[[input]]\ntype = "mqtt"\nurl = "{broker.url}"\ntopics = ["in/#"]\n'
            '[[input]]\ntype = "file"\npath = "logs"\n'
            '[[output]]\ntype = "file"\npath = "out.jsonl"\nprivacy = "4444"\n'
        )
        with running_agent(old / "edge.toml", "listening to in/#"):
            broker.publish([("in/a", '{"co2": 500}')])
            wait_for(lambda: values(old) == [500, 600])
            command("backup", tmp_path / "backup", "--config", old / "edge.toml")
            shown = command("history", "--device", "file", "--config", old / "edge.toml")
            assert "600" in shown.stdout
            broker.publish([("in/a", '{"co2": 501}')])
            wait_for(lambda: 501 in values(old))
        broker.publish([("in/a", '{"co2": 500}'), ("in/a", '{"co2": 502}')])
        edge("restore", tmp_path / "backup", "--config", new / "edge.toml")
        shutil.copytree(old / "logs", new / "logs")
        shutil.rmtree(old)
        with (new / "logs" / "a.jsonl").open("a") as file:
            file.write('{"device_id": "file", "co2": 601}\n')
        with running_agent(new / "edge.toml"):
            wait_for(lambda: {502, 601} <= set(values(new)))
    assert values(new) == [500, 502, 601]
