"""Send numbered messages through random faults, and count what the cloud holds at the end.

It runs in a network and mount namespace of its own, so it needs root, and also Mosquitto,
nftables, iproute2 and libfaketime.
"""

import asyncio
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

import click
from scripts.bench.rig import Rig, publish, wait_until
from tqdm import tqdm

DAY = 86400
OUTPUTS = '[[output]]\ntype = "cloud"\nprivacy = "4444"\n'
_INSIDE = "SENSEGATE_IN_NAMESPACE"


class Trial:
    def __init__(self, rig: Rig, chance: random.Random) -> None:
        self.rig, self.chance, self.sent = rig, chance, 0
        self.clock_file = rig.folder / "clock"
        self.set_clock(0)
        rig.agent.environment = {
            "LD_PRELOAD": str(next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"))),
            "FAKETIME_TIMESTAMP_FILE": str(self.clock_file),
            "FAKETIME_CACHE_DURATION": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
            "FAKETIME_FORCE_MONOTONIC_FIX": "0",
        }

    def send(self, count: int) -> None:
        async def run() -> None:
            client = await self.rig.sensors()
            numbers = range(self.sent, self.sent + count)
            await publish(client, ({"device_id": f"d{n % 50}", "sequence": n} for n in numbers))
            await client.disconnect()

        asyncio.run(run())
        self.sent += count

    def set_clock(self, offset: int) -> None:
        (fresh := self.clock_file.with_suffix(".new")).write_text(f"{offset:+d}\n")
        fresh.replace(self.clock_file)

    def pause(self, most: float) -> None:
        time.sleep(self.chance.uniform(0, most))

    def wait_for_work(self) -> None:
        """The next fault should find the agent at work again."""
        before = self.rig.status()["messages"]
        with suppress(click.ClickException):
            wait_until(lambda: not before == self.rig.status()["messages"] < self.sent, "work", 5)
        self.rig.agent.check()

    def settle(self) -> None:
        """Wait until the agent has taken every message, and the cloud has had them all."""

        def is_settled() -> bool:
            status = self.rig.status()
            if not status["outputs"] or status["outputs"][0]["backlog"]:
                return False
            nodes = subprocess.check_output(self.rig.operator("nodes", "list", "--json"))
            return bool(json.loads(nodes)[0]["readings_stored"] >= self.sent)

        with suppress(click.ClickException):  # a loss shows in the final count
            self.rig.wait_until(is_settled, "the cloud to catch up")

    @contextmanager
    def kill_agent(self) -> Iterator[None]:
        self.rig.agent.stop()
        yield
        self.rig.agent.start()

    @contextmanager
    def kill_cloud(self) -> Iterator[None]:
        self.rig.cloud.stop()
        yield
        self.rig.cloud.start()

    @contextmanager
    def kill_broker(self) -> Iterator[None]:
        """It saves first, or it would itself lose messages. It then repeats what it sent since."""
        saved = self.rig.folder / "mosquitto.db"
        saved.unlink(missing_ok=True)
        os.kill(self.rig.broker.pid, signal.SIGUSR1)
        wait_until(saved.exists, "the broker to save")
        self.pause(0.5)
        self.rig.broker.stop()
        self.rig.broker.start()
        yield

    def cut_broker_link(self) -> AbstractContextManager[None]:
        return _cut(self.rig.agent_port)

    def cut_cloud_link(self) -> AbstractContextManager[None]:
        return _cut(self.rig.cloud_port)

    @contextmanager
    def cut_cloud_link_for_a_week(self) -> Iterator[None]:
        with _cut(self.rig.cloud_port):
            self.set_clock(3 * DAY)
            yield
            self.set_clock(7 * DAY)
            time.sleep(2)
            self.set_clock(0)

    @contextmanager
    def jump_clock(self) -> Iterator[None]:
        self.set_clock(self.chance.choice((-3650, -1, 1, 400)) * DAY)
        yield
        time.sleep(2)
        self.set_clock(0)

    @contextmanager
    def fill_disk(self) -> Iterator[None]:
        filler = self.rig.state / "filler"
        with suppress(OSError), filler.open("wb", buffering=0) as file:
            while True:
                file.write(bytes(1 << 20))
        yield
        time.sleep(1)
        filler.unlink()

    @contextmanager
    def ruin_first_page(self) -> Iterator[None]:
        self.rig.agent.stop(kill=False)  # after a kill, the WAL would hold a good copy
        self._ruin(0)
        self.rig.agent.start()
        yield

    @contextmanager
    def ruin_any_page(self) -> Iterator[None]:
        """Only once all is delivered: nothing can bring back the only copy of a reading."""
        self.settle()
        self.rig.agent.stop(kill=False)
        pages = (self.rig.state / "journal.sqlite").stat().st_size // 1024
        # The first pages hold the counters and the roots of the tables.
        self._ruin(self.chance.randrange(self.chance.choice((8, pages))))
        self.rig.agent.start()
        yield

    def _ruin(self, page: int) -> None:
        with (self.rig.state / "journal.sqlite").open("r+b") as file:
            file.seek(page * 1024)
            file.write(self.chance.randbytes(1024))

    def faults(self) -> list[Callable[[], AbstractContextManager[None]]]:
        return [
            *(self.kill_agent, self.kill_cloud, self.kill_broker, self.fill_disk, self.jump_clock),
            *(self.cut_broker_link, self.cut_cloud_link, self.cut_cloud_link_for_a_week),
            *(self.ruin_first_page, self.ruin_any_page),
        ]


@contextmanager
def _cut(port: int) -> Iterator[None]:
    rules = f"tcp dport {port} drop; tcp sport {port} drop;"
    table = f"table ip cut {{ chain in {{ type filter hook input priority 0; {rules} }}; }}"
    subprocess.run(["nft", table], check=True)
    yield
    subprocess.run(["nft", "delete table ip cut"], check=True)


def _run(folder: Path, messages: int, faults: int, seed: int) -> dict[str, object]:
    with Rig(folder, OUTPUTS) as rig:
        trial = Trial(rig, random.Random(seed))
        rig.start()
        kinds = trial.faults()
        plan = [kinds[number % len(kinds)] for number in range(faults)]
        trial.chance.shuffle(plan)
        share = -(-messages // faults)
        for fault in (progress := tqdm(plan, unit=" faults", mininterval=1)):
            progress.set_description(fault.__name__, refresh=False)
            # The agent is still busy with these when the fault comes.
            trial.send(share - share // 2)
            trial.pause(0.2)
            with fault():
                trial.send(share // 2)
                trial.pause(1)
            trial.wait_for_work()
        trial.settle()
        held: Counter[int] = Counter()
        command = rig.operator("readings", "list", "--json")
        with subprocess.Popen(command, stdout=subprocess.PIPE) as listing:
            rows = (line.strip(b",\n") for line in listing.stdout or ())
            held.update(json.loads(row)["value"] for row in rows if row.startswith(b"{"))
    return {
        "messages": trial.sent,
        "faults": Counter(fault.__name__ for fault in plan),
        "salvages": rig.agent.log.read_text().count("was damaged"),
        "lost": sum(number not in held for number in range(trial.sent)),
        "repeated": held.total() - len(held),
    }


@click.command(help=__doc__)
@click.option("--messages", default=1_000_000, show_default=True)
@click.option("--faults", default=100, show_default=True)
@click.option("--seed", default=0, show_default=True)
@click.option("--keep", type=click.Path(path_type=Path), help="Leave the logs in this folder.")
def main(messages: int, faults: int, seed: int, keep: Path | None) -> None:
    if _INSIDE not in os.environ:
        command = ["unshare", "--net", "--mount", sys.executable, *sys.orig_argv[1:]]
        os.execvpe(command[0], command, os.environ | {_INSIDE: "1"})
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    with tempfile.TemporaryDirectory(prefix="sensegate-faults-") as scratch:
        state = (keep or Path(scratch)) / "state"
        state.mkdir(parents=True)
        size = f"size={20_000_000 + 150 * messages},mode=700"
        subprocess.run(["mount", "-t", "tmpfs", "-o", size, "tmpfs", state], check=True)
        try:
            result = _run(state.parent, messages, faults, seed)
        finally:
            subprocess.run(["umount", state], check=True)
    click.echo(json.dumps(result))
    sys.exit(bool(result["lost"] or result["repeated"]))


if __name__ == "__main__":
    main()
