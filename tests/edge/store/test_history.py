import random
import sqlite3
from contextlib import closing

import pytest

from sensegate_edge.core.readings import Field, Judgement, Sample, layout_of
from sensegate_edge.store import device_index, history
from sensegate_edge.store.history import StreamKey, read_history
from sensegate_edge.store.journal import Journal
from sensegate_edge.store.log import Hole
from sensegate_edge.store.records import SAMPLES
from sensegate_edge.store.salvage import salvage

LAYOUT = layout_of((Field("co2", None, "ppm", "/c"), Field("other", None, None, "/x")))
CO2 = StreamKey("co2", None, "ppm")
TRUSTED = Judgement(0.9, "trusted")
DEVICES = ["lab-1", "lab-10", 'say "hi"', "küche", *(f"room-{n}" for n in range(20))]


def sample(device, time, value, judgement=TRUSTED):
    return Sample(device, time, 5000.0, "in", LAYOUT, [value, "text"], False, (judgement, TRUSTED))


@pytest.fixture
async def filled(tmp_path, monkeypatch):
    """A journal with several blocks and a tail, in which some readings came out of order."""
    monkeypatch.setattr(device_index, "MAX_BLOCK_GROUPS", 12)
    monkeypatch.setattr(device_index, "MAX_BLOCK_RECORDS", 70)
    rng, samples = random.Random(1), []
    with closing(Journal(tmp_path)) as journal:
        log = journal.log("readings", SAMPLES)
        for step in range(90):
            group = [
                sample(rng.choice(DEVICES), step + rng.random() - 40 * (step % 17 == 0), step)
                for _ in range(rng.choice([1, 2, 3, 20]))
            ]
            log.append(group)
            samples += group
            await journal.commit()
        yield journal, samples


def assert_whole(folder, samples):
    for device in DEVICES:
        for start, end in ((-99, 99), (10, 30), (60.5, 61.5)):
            found = read_history(folder, device, "co2", start, end).streams.get(CO2, [])
            wanted = [s for s in samples if s.device == device and start <= s.time < end]
            assert [one[:2] for one in found] == sorted((s.time, s.values[0]) for s in wanted)


def blocks(folder):
    with closing(sqlite3.connect(folder / "journal.sqlite")) as connection:
        return connection.execute("select count(*) from blocks").fetchone()[0]


async def test_the_index_finds_what_a_scan_would_and_reads_less(tmp_path, filled, monkeypatch):
    assert blocks(tmp_path) > 5
    assert_whole(tmp_path, filled[1])
    read = []
    monkeypatch.setattr(history, "rows_of_device", lambda group, _: read.append(group) or [])
    read_history(tmp_path, "lab-1")
    assert len(read) < 40


async def test_a_repaired_journal_is_scanned_until_its_index_is_back(tmp_path, filled):
    journal, samples = filled
    journal.close()
    salvage(tmp_path, sqlite3.DatabaseError("test"))
    assert blocks(tmp_path) == 0
    assert_whole(tmp_path, samples)
    with closing(Journal(tmp_path)) as journal:
        await journal.commit()
    assert blocks(tmp_path) == 1
    assert_whole(tmp_path, samples)


async def test_erasing_takes_a_device_out_of_the_index(tmp_path, filled, monkeypatch):
    journal, samples = filled
    await journal.erase({"readings": lambda _, one: Hole() if one.device == "lab-1" else None})
    assert_whole(tmp_path, [one for one in samples if one.device != "lab-1"])
    monkeypatch.setattr(device_index, "_scan", lambda *_: ())
    monkeypatch.setattr(history, "rows_of_device", lambda *_: pytest.fail("it is still indexed"))
    assert not read_history(tmp_path, "lab-1").streams


async def test_a_limit_keeps_the_newest_readings(tmp_path, filled):
    whole, part = (read_history(tmp_path, "lab-1", max_points=limit) for limit in (10**6, 6))
    assert list(whole.streams) == [CO2, StreamKey("other", None, None, "/x")]
    assert part.is_cut_short and not whole.is_cut_short
    values = [sorted(point.value for point in one.streams[CO2]) for one in (whole, part)]
    assert values[1] == values[0][-len(values[1]) :] != values[0]


async def test_a_provisional_verdict_gives_way_to_the_final_one(tmp_path):
    doubted = Judgement(0.0, "untrusted", "jump", provisional=True)
    verdicts = [doubted, doubted, TRUSTED._replace(settles="trusted"), doubted, TRUSTED]
    with closing(Journal(tmp_path)) as journal:
        journal.log("readings", SAMPLES).append(
            [sample("a", time, 1, one) for time, one in enumerate(verdicts)]
        )
        await journal.commit()
    points = read_history(tmp_path, "a").streams[CO2]
    assert [one.verdict for one in points] == ["trusted"] * 3 + ["untrusted", "trusted"]
