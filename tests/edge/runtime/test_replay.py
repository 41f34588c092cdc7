import json
import random

import pytest

from sensegate_edge.core.readings import Message, Place
from sensegate_edge.runtime import replay
from support.commands import edge, json_lines, read_lines

TABLE = """timestamp,room,floor,co2
2024-01-13 09:00:00,1,4,400.5
2024-01-13 10:00:00,1,4,410
2024-01-13 09:30:00,2,4,600.5
2024-01-13 10:30:00,2,4,610
"""


def run_replay(folder, recording, privacy="4444", ok=True, output='type = "file"\npath = "out"'):
    (folder / "recording").write_text(recording)
    (folder / "agent.toml").write_text(f'[[output]]\n{output}\nprivacy = "{privacy}"\nk = 2\n')
    done = edge("replay", folder / "recording", "--config", folder / "agent.toml", ok=ok)
    return read_lines(folder / "out"), done.stderr


@pytest.mark.parametrize(
    "table",
    [
        TABLE,
        "Export\n\n"
        + TABLE.replace(",", ";").replace(".", ",").replace("2024-01-13", "13.01.2024"),
        TABLE.replace("timestamp", "Date,Time").replace(" ", ","),
        TABLE.replace("timestamp", "Zeitpunkt").replace("room,floor", "Room,FLOOR"),
    ],
)
def test_a_table_sorted_by_room_gives_floor_means(tmp_path, table):
    released, _ = run_replay(tmp_path, table, "2134")
    assert [(row["time"], row["floor"], row["value"], row["device"]) for row in released] == [
        ("2024-01-13T09:00:00Z", "4", 500.5, None),
        ("2024-01-13T10:00:00Z", "4", 510, None),
    ]


def test_replaying_again_releases_no_bucket_twice(tmp_path):
    first, _ = run_replay(tmp_path, TABLE, "2134")
    second, said = run_replay(tmp_path, TABLE.replace("400.5", "900"), "2134")
    assert second == first
    assert "4 late" in said


def test_bad_lines_are_set_aside_and_the_rest_goes_on(tmp_path):
    good = json.dumps({"topic": "s/a", "payload": '{"co2": 500}', "time": "2024-01-13T09:00:00Z"})
    broken = json.dumps({"topic": "s/b", "payload": '{"co2": '})
    released, said = run_replay(tmp_path, "\n".join([good, broken, "", "{oops", good]))
    assert [row["value"] for row in released] == [500, 500]
    assert "2 set aside" in said
    listed = json.loads(edge("rejected", "--config", tmp_path / "agent.toml", "--json").stdout)
    assert {row["payload"].strip() for row in listed} == {'{"co2":', "{oops"}
    assert all(row["reason"] for row in listed)


def test_ambiguous_dates_stop_before_anything_is_released(tmp_path):
    released, said = run_replay(tmp_path, TABLE.replace("2024-01-13", "01/02/2024"), ok=False)
    assert released == []
    assert "01/02/2024" in said


def test_a_recording_larger_than_memory_is_sorted_stably(tmp_path, monkeypatch):
    monkeypatch.setattr(replay, "_MAX_SORTED_IN_MEMORY", 250)
    chance = random.Random(1)
    messages = [
        Message("t", b"%d" % number, chance.randrange(50), None, Place(room="1"))
        for number in range(1000)
    ]
    with (tmp_path / "spill").open("w+b") as spill:
        count, ordered = replay._in_time_order(iter(messages), spill)
        assert (count, list(ordered)) == (1000, sorted(messages, key=lambda one: one.arrival))


def test_translate_prints_the_readings_of_one_message():
    message = '{"device_id": "lab-7", "time": "2026-01-01T09:00:00.250Z", "co2": 612}'
    [reading] = json_lines(edge("translate", stdin=message).stdout)
    assert reading == {
        "device": "lab-7",
        "time": "2026-01-01T09:00:00.250Z",
        "attribute": "co2",
        "channel": None,
        "value": 612,
        "unit": "ppm",
        "unit_guessed": True,
        "trust": None,
        "verdict": "unknown",
        "path": "/co2",
    }
    [whole] = json_lines(edge("translate", "--to", "json", stdin=message).stdout)
    assert list(whole) == ["device", "time", "readings"]


def test_translate_names_what_is_wrong():
    assert "JSON" in edge("translate", stdin='{"co2": ', ok=False).stderr


def test_a_published_folder_of_flows_reaches_the_traffic_task(tmp_path):
    (attacks := tmp_path / "set" / "Doorbell" / "mirai_attacks").mkdir(parents=True)
    (attacks / "ack.csv").write_text("weight,mean\n90,60\n95,61\n")
    (attacks.parent / "benign_traffic.csv").write_text("weight,mean\n1,60\n")
    (tmp_path / "agent.toml").write_text('[[task]]\ntype = "traffic-trust"')
    said = edge("replay", tmp_path / "set", "--config", tmp_path / "agent.toml").stderr
    assert "3 messages, 0 readings, 0 set aside" in said
    assert "sends nothing for training" in edge("check", "--config", tmp_path / "agent.toml").stdout
