import json
import sqlite3
import time
import zlib
from contextlib import closing, suppress

import pytest

from sensegate_edge.core.readings import Message
from sensegate_edge.runtime.actions.erase import erase
from support.commands import edge, json_lines, running_agent
from support.privacy import HOUR, T0, Recipient, configured, gateway, output, report, settle


def stored(folder):
    """The journal's blobs as they lie on disk, and all that they hold once unpacked."""
    with closing(sqlite3.connect(folder / "state/journal.sqlite")) as database:
        query = "select data from groups union all select data from snapshots"
        blobs = {blob: zlib.decompress(blob) for (blob,) in database.execute(query)}
    for blob, inner in blobs.items():
        with suppress(zlib.error):
            blobs[blob] = zlib.decompress(inner)
    return blobs


def holding(folder, name):
    return [blob for blob, text in stored(folder).items() if name.encode() in text]


@pytest.mark.parametrize("what", [{"devices": ["Sensor-77"]}, {"rooms": ["room-77"]}])
async def test_the_bytes_are_gone_and_the_rest_is_delivered(tmp_path, what):
    async with gateway(tmp_path, output("4404", 'name = "removed"', "x"), Recipient()) as agent:
        report(agent, [77], T0 - HOUR, energy=1)
    at_once, hourly = Recipient(), Recipient()
    at_once.away = hourly.away = True
    text = output("4444", path="all") + output("4434")
    async with gateway(tmp_path, text, at_once, hourly) as agent:
        for hour in (0, 1):
            report(agent, [1, 77, 2], T0 + hour * (HOUR + 60))
        agent.accept(Message("sensors/77", b"{broken", T0 + HOUR + 60))
        agent.accept(Message("elsewhere", b'{"id": "sensor-77", ', T0 + HOUR + 60))
        agent.accept(Message("elsewhere", b'{"id": "sensor-770", ', T0 + HOUR + 60))
        await agent.commit(snapshots=True)
        await settle(agent)
        blobs = holding(tmp_path, '-77"')
        assert len(blobs) >= 6

        counts = await erase(agent, **what)
        assert counts == {
            "devices": 1,
            "readings": 3,
            "rejected": 2,
            "alerts": 0,
            "aggregates": 1,
            "flows": 0,
        }
        assert not holding(tmp_path, '-77"') and not holding(tmp_path, "sensors/77")
        assert holding(tmp_path, "sensor-770")
        on_disk = b"".join(path.read_bytes() for path in tmp_path.glob("state/journal*"))
        assert not any(blob[-40:] in on_disk for blob in blobs)
        at_once.away = hourly.away = False
        agent.pipeline.close_buckets()
    assert at_once.values == hourly.values == [401, 402, 401, 402]


async def test_erasing_keeps_the_numbers_of_what_may_have_been_sent(tmp_path):
    cloud = Recipient()
    cloud.answers_get_lost = True
    async with gateway(tmp_path, output("4443"), cloud) as agent:
        report(agent, [1, 7])
        report(agent, [7], occupancy=True)  # never released, so it has no number
        report(agent, [2])
    async with gateway(tmp_path, output("4443"), cloud) as agent:
        await erase(agent, devices=["sensor-7"])
        cloud.answers_get_lost = False
        report(agent, [3])
    assert cloud.values == [401, 407, 402, 403]


async def test_an_idle_agent_forgets_by_age(tmp_path, monkeypatch):
    async with gateway(tmp_path, output("4434"), Recipient()) as agent:
        report(agent, [7], temperature=20, energy=5)
        agent.pipeline.close_buckets()
        await settle(agent)
        await agent.commit(snapshots=True)
        blobs = holding(tmp_path, "sensor-7")
        for clock in ("time", "monotonic"):
            real = getattr(time, clock)
            monkeypatch.setattr(time, clock, lambda real=real: real() + 31 * 86400)
        await agent.commit()
        assert blobs and not holding(tmp_path, "sensor-7")
        on_disk = b"".join(path.read_bytes() for path in tmp_path.glob("state/journal*"))
        assert not any(blob[-40:] in on_disk for blob in blobs)


def test_preview_erase_and_alerts_as_a_user(tmp_path, mosquitto):
    recording, config = tmp_path / "rooms.csv", tmp_path / "sensegate.toml"
    rows = [f"2026-03-10 09:1{n},r{n},1,{400 + n}" for n in range(5)]
    recording.write_text("\n".join(["time,room,floor,co2", *rows]))
    source = f'[[input]]\ntype = "mqtt"\nurl = "{mosquitto.url}"\ntopics = ["in/#"]\n'
    configured(tmp_path, source + output("2134"))

    done = edge("preview", recording, "--config", config)
    assert [(row["floor"], row["value"]) for row in json_lines(done.stdout)] == [("1", 402)]
    assert "every hour for each floor" in done.stderr
    assert "Nothing would be released" in edge("preview", recording, "--k", 6).stderr
    assert "four digits" in edge("preview", recording, "--privacy", "5", ok=False).stderr
    assert not (tmp_path / "state").exists() and not (tmp_path / "out.jsonl").exists()

    edge("replay", recording, "--config", config)
    assert "Erased 1 reading of" in edge("erase", "--room", "r1", "--config", config).stdout
    with running_agent(config):
        done = edge("erase", "--device", "r2", "--device", "r1", "--json", "--config", config)
        assert json.loads(done.stdout)["readings"] == 1
        assert json.loads(edge("alerts", "--json", "--config", config).stdout) == []
    assert holding(tmp_path, '"r3"') and not holding(tmp_path, '"r2"')
