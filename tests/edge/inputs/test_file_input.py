"""The file input, polled by hand over real files and a real journal."""

import asyncio
import gzip
import json
import os
import random
import shutil
import time
import zlib
from datetime import UTC

import pytest

from sensegate_common.retry import Retry
from sensegate_edge.core.clock import SystemClock
from sensegate_edge.inputs import InputStatus
from sensegate_edge.inputs.file import FileInputSettings
from sensegate_edge.inputs.polling import poll_forever
from sensegate_edge.pipeline.context import AgentContext
from sensegate_edge.pipeline.interpret import Interpreter
from sensegate_edge.pipeline.timing.watermarks import Watermark
from sensegate_edge.store.journal import Journal
from sensegate_models.attributes.vocabulary import STANDARD
from sensegate_models.runtimes import open_runtime

HEADER = "timestamp,co2," + ",".join(f"Unused column number {n}" for n in range(20)) + "\n"


class Inbox:
    """A watched folder, and the intake that its input feeds."""

    is_full = False

    def __init__(self, folder):
        self.state, self.path = folder / "state", folder / "in [1]"
        self.path.mkdir()
        self.messages, self.reasons, self.bytes_saved = [], [], 0
        self._modified = time.time() - 3600
        self.start()

    def start(self):
        self.journal = journal = Journal(self.state)
        save = journal.save

        def counted(name, data, position=0):
            self.bytes_saved += len(data)
            save(name, data, position)

        journal.save = counted
        self.context = AgentContext(self.state, UTC, STANDARD, SystemClock(), journal, None)
        self.input = FileInputSettings(path=self.path).open(self.context)
        self.status = InputStatus(Retry("files"), Watermark(SystemClock(), lambda: None))

    def restart(self):
        asyncio.run(self.journal.commit())
        self.journal.close()
        self.start()

    def write(self, name, content, mode="wb", age=None):
        with (self.path / name).open(mode) as file:
            file.write(content.encode() if isinstance(content, str) else content)
        self._modified += 1
        modified = self._modified if age is None else time.time() - age
        os.utime(self.path / name, (modified, modified))

    def poll(self):
        """The CO2 values that one poll hands over."""
        self.messages.clear()
        asyncio.run(self.input.poll(self, self.status))
        payloads = [json.loads(message.payload) for message in self.messages]
        arrays = [one if isinstance(one, list) else [one] for one in payloads]
        return [record["co2"] for records in arrays for record in records]

    def accept(self, message):
        self.messages.append(message)

    def after_accepted(self, change):
        change()

    def set_aside(self, message, reason):
        self.reasons.append(reason)

    async def wait_for_capacity(self):
        pass


@pytest.fixture
def inbox(tmp_path):
    yield (made := Inbox(tmp_path))
    made.journal.close()


def table(values):
    return HEADER + "".join(f"{1_700_000_000 + value},{value}{',' * 20}\n" for value in values)


def log(values):
    return "".join(f'{{"ts": {1_700_000_000 + value}, "co2": {value}}}\n' for value in values)


def untimed(values):
    return "".join(f'{{"co2": {value}}}\n' for value in values)


def array(values):
    return "[" + ",".join(log(values).splitlines()) + "]"


KINDS = pytest.mark.parametrize(("name", "text"), [("a.csv", table), ("a.jsonl", log)])


@KINDS
@pytest.mark.parametrize("seed", range(5))
def test_each_timed_record_arrives_once_however_its_file_is_rewritten(inbox, name, text, seed):
    rng, window, fresh = random.Random(seed), [], iter(range(100, 1000))
    for _ in range(15):
        new = [next(fresh) for _ in range(rng.randrange(4))]
        kept = rng.choice([window, window[len(new) :], window[:2], []])
        window = rng.choice([kept + new, kept + new, new + kept, kept[:1] + new + kept[1:]])
        if rng.random() < 0.3:
            (inbox.path / name).unlink(missing_ok=True)
            assert rng.random() < 0.5 or inbox.poll() == []
        inbox.write(name, text(window))
        if rng.random() < 0.3:
            inbox.restart()
        assert inbox.poll() == new
        assert inbox.poll() == []
    assert inbox.reasons == []


@KINDS
def test_a_replacement_with_the_same_size_and_time_is_read(inbox, name, text):
    for values in ([501, 502], [501, 503]):
        inbox.write(name, text(values))
        os.utime(inbox.path / name, (1.7e9, 1.7e9))
        assert inbox.poll()[-1] == values[-1]


def test_equal_records_with_no_time_are_new_readings(inbox):
    inbox.write("a.log", untimed([5, 5, 6]))
    assert inbox.poll() == [5, 5, 6]
    inbox.write("a.log", untimed([5, 6, 6, 6]))
    assert inbox.poll() == [5, 6, 6, 6]
    inbox.write("a.log", untimed([6]), "ab")
    assert inbox.poll() == [6]


@pytest.mark.parametrize("method", ["rename", "copytruncate", "compress"])
def test_rotation_loses_and_repeats_nothing(inbox, method):
    live = inbox.path / "a.log"
    for day in range(3):
        inbox.write("a.log", untimed([day, 7]), "ab")
        assert inbox.poll() == [day, 7]
        inbox.write("a.log", untimed([8]), "ab")
        for number in range(day, 0, -1):
            for old in inbox.path.glob(f"a.log.{number}*"):
                old.rename(old.with_name(old.name.replace(str(number), str(number + 1))))
        if method == "rename":
            live.rename(inbox.path / "a.log.1")
        elif method == "copytruncate":
            shutil.copy(live, inbox.path / "a.log.1")
        else:
            inbox.write("a.log.1.gz", gzip.compress(live.read_bytes()))
        inbox.write("a.log", untimed([9]))
        assert sorted(inbox.poll()) == [8, 9]
    assert inbox.reasons == []


@KINDS
@pytest.mark.parametrize("rotated", ["a-20240131", "20240131"])
def test_a_file_that_grows_and_is_renamed_within_one_poll_repeats_nothing(
    inbox, name, text, rotated
):
    inbox.write(name, text([1, 2]))
    assert inbox.poll() == [1, 2]
    inbox.write(name, text([1, 2, 3]))
    (inbox.path / name).rename((inbox.path / name).with_stem(rotated))
    inbox.write(name, text([4]))
    assert inbox.poll() == [3, 4]


def test_a_rolling_export_through_a_temporary_name_repeats_nothing(inbox):
    for start in range(0, 8, 2):
        inbox.write("a.csv.part", table(range(start, start + 4)))
        seen = inbox.poll() if start != 4 else []
        inbox.write("a.csv.part", table(range(start, start + 5)))
        (inbox.path / "a.csv.part").rename(inbox.path / "a.csv")
        assert seen + inbox.poll() == list(range(start + 3 if start else 0, start + 5))


def test_another_devices_table_in_a_reused_inode_is_read_whole(inbox):
    inbox.write("a.csv", table([1]))
    assert inbox.poll() == [1]
    (inbox.path / "a.csv").rename(inbox.path / "b.csv")
    inbox.write("b.csv", table([1, 2]))
    assert inbox.poll() == [1, 2]


def test_a_document_is_not_read_again_under_its_final_name(inbox):
    inbox.write("a.json.part", untimed([1]))
    assert inbox.poll() == [1]
    (inbox.path / "a.json.part").rename(inbox.path / "a.json")
    assert inbox.poll() == []


def test_a_rewritten_array_gives_only_its_new_records(inbox):
    for values, new in [([1, 2], [1, 2]), ([1, 2, 3], [3]), ([4, 3, 2], [4]), ([3, 4], [])]:
        inbox.write("a.json", array(values))
        assert inbox.poll() == new
        inbox.restart()


@pytest.mark.parametrize(
    "first", [{"co2": 1}, {"ts": 1_700_000_000, "co2": 1}, {"bn": "a", "t": 1.6e9, "co2": 1}]
)
def test_an_array_whose_items_depend_on_each_other_stays_whole(inbox, first):
    for value in (2, 3):
        inbox.write("a.json", json.dumps([first, {"ts": 1_700_000_000, "co2": value}]))
        assert inbox.poll() == [1, value]


@pytest.mark.parametrize("lines_per_poll", [1, 2, 5])
def test_a_growing_table_follows_its_new_headers(inbox, lines_per_poll):
    lines = ["time,co2", "1700000001,1", "time,rh,co2", "1700000002,55,2", "1700000003,55,3"]
    lines += ["co2,time,rh", "4,1700000004,55", "co2,time,rh", "time,co2", "1700000005,5"]
    seen = []
    for at in range(0, len(lines), lines_per_poll):
        inbox.write("a.csv", "\n".join(lines[at : at + lines_per_poll]) + "\n", "ab")
        seen += inbox.poll()
    assert (seen, inbox.reasons) == ([1, 2, 3, 4, 5], [])


def test_half_a_row_waits_for_its_rest(inbox):
    inbox.write("a.csv", "time,co2\n1700000000,501\n")
    assert inbox.poll() == [501]
    inbox.write("a.csv", "1700000001,502\n1700000002,5", "ab")
    assert inbox.poll() == [502]
    inbox.write("a.csv", "03\n", "ab")
    inbox.write("b.csv", "time,co2\n1700000000,601")  # this writer ends no row with a line break
    assert inbox.poll() == [503, 601]


def test_a_document_that_never_rests_is_still_read(inbox):
    seen = []
    for value in (501, 502, 503):
        inbox.write("now.json", untimed([value]), age=0)
        seen += inbox.poll()
    assert seen[-2:] == [502, 503]


BAD_FILES = {
    "cut.csv.gz": gzip.compress(table(range(500)).encode())[:-30],
    "plain.jsonl.gz": b"not gzip at all",
    "quote.csv": b'time,co2\n1700000000,"' + b"5" * 200_000 + b"\n",
    "latin.csv": b"time,K\xfcche\n1700000000,5\n",
    os.fsdecode(b"n\xfcmbers.csv"): b"1,2\n3,4\n",
}


@pytest.mark.parametrize("name", [*BAD_FILES, "dangling"], ids=ascii)
def test_a_bad_file_is_set_aside_once_and_the_rest_go_on(inbox, name):
    if name in BAD_FILES:
        inbox.write(name, BAD_FILES[name])
    else:
        (inbox.path / name).symlink_to("nowhere")
    inbox.write(os.fsdecode(b"z\xfc.csv"), table([501]))
    assert inbox.poll() == [501]
    assert inbox.messages[0].topic.encode()
    inbox.restart()
    assert inbox.poll() == []
    [reason] = inbox.reasons
    assert name[-4:].encode() in reason.encode() and reason in inbox.status.warning
    (inbox.path / name).unlink()
    inbox.poll()
    assert inbox.status.warning is None


def test_a_bad_row_is_set_aside_and_later_rows_arrive(inbox):
    inbox.write("a.csv", "time,co2\n1700000000,501\n1700000001,5,0,2\nnever,503\n1700000003,504\n")
    assert inbox.poll() == [501, 504]
    assert ["line 3" in inbox.reasons[0], "line 4" in inbox.reasons[1]] == [True, True]


def test_bytes_saved_follow_what_is_new_and_not_the_size_of_the_folder(inbox):
    costs = []
    for batch in range(4):
        for number in range(320):
            inbox.write(f"{batch}{number:03}.json", untimed([number]))
        inbox.bytes_saved = 0
        assert len(inbox.poll()) == 320
        costs.append(inbox.bytes_saved)
    assert max(costs) < 3 * costs[0] < 3 * 320 * 300


def test_a_backlog_is_marked_with_what_is_known_of_its_time(inbox):
    inbox.write("a.log", untimed([1]))
    inbox.status.watermark.fall_behind()
    inbox.poll()
    assert inbox.messages[0].sent_after == 1
    inbox.restart()
    stopped = inbox.status.watermark.behind_since = time.time() - 900
    inbox.write("a.log", untimed([2]), "ab", age=600)
    inbox.write("b.json", untimed([3]), age=300)
    inbox.poll()
    assert [one.sent_after for one in inbox.messages] == pytest.approx(
        [stopped, stopped + 600], abs=60
    )
    inbox.write("a.log", untimed([4]), "ab")
    inbox.poll()
    assert inbox.messages[0].sent_after is None


def test_progress_in_the_first_stored_format_is_honoured(inbox):
    files = {"a.csv": table([1, 2]), "b.jsonl": log([3]), "c.json": log([4]), "d.csv": table([5])}
    stored = {}
    for name, text in files.items():
        inbox.write(name, text)
        stat = (path := inbox.path / name).stat()
        position = {"a.csv": 2, "b.jsonl": len(text), "c.json": 0, "d.csv": 1}[name]
        key = str(stat.st_ino) if name == "b.jsonl" else ascii(str(path))
        stored[key] = [position, stat.st_size, stat.st_mtime_ns, zlib.crc32(text.encode()[:256])]
    fresh = AgentContext(inbox.state, UTC, STANDARD, SystemClock(), inbox.journal, None)
    snapshot = "files/" + fresh.unique_name(f"files {inbox.path.name}")
    inbox.journal.save(snapshot, json.dumps(stored).encode())
    inbox.write("b.jsonl", log([6]), "ab")
    inbox.write("d.csv", table([5, 7]))
    inbox.restart()
    assert inbox.poll() == [6, 7]
    inbox.restart()
    inbox.write("a.csv", table([2, 8]))
    assert inbox.poll() == [8]


def test_the_scheduler_shows_a_failure_and_recovers():
    retry, seen = Retry("a", first_seconds=0.001), []

    async def poll():
        seen.append(retry.trouble)
        if len(seen) == 2:
            raise OSError("away")
        if len(seen) == 4:
            raise asyncio.CancelledError
        return 0.0

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(poll_forever(poll, 0.001, retry))
    assert seen == [None, None, "away", None]


def test_a_recordings_line_keeps_its_topic_and_time(inbox):
    inbox.write("a.jsonl", json.dumps({"topic": "b", "time": 1.7e9, "payload": {"co2": 5}}))
    assert inbox.poll() == [5]
    interpreter = Interpreter(open_runtime("numpy"), UTC, STANDARD)
    [sample] = interpreter.interpret(inbox.messages[0])
    assert (sample.device, sample.time, sample.has_own_time) == ("b", 1.7e9, True)
