"""Measure how long each page of the dashboard takes, with a large fleet in SQLite."""

import asyncio
import sqlite3
import time
from contextlib import closing
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import aiohttp
import click

from sensegate_cloud.server import OPERATOR_FILE
from sensegate_cloud.service import running_cloud
from sensegate_cloud.store import nodes, rollouts, runs
from sensegate_cloud.store.database import DATABASE_FILE, Database
from sensegate_cloud.web.operator_tokens import sign_token
from sensegate_cloud.web.series_pages import MAX_CHARTED_READINGS
from sensegate_proto.addresses import Address
from sensegate_proto.channels import Credentials
from sensegate_proto.keys import key_from_pem
from sensegate_proto.v1.operator_pb2 import StartRolloutRequest
from sensegate_proto.v1.runs_pb2 import Checkpoint, Round, StartRunRequest

# Series 1 has a tenth of all readings, and series 2 the most that a chart shows unsampled.
PAGES = (
    *("/", "/?q=north site-7", "/policies", "/node?name=site-0", "/training"),
    *("/readings", "/readings?page=800", "/readings?q=floor 2 co2", "/readings?q=stuck"),
    *("/alerts", "/alerts?state=cleared", "/alerts?state=cleared&q=room 413"),
    *("/series?id=1", "/series?id=1&span=all", "/series?id=1&span=all&page=2000"),
    *("/series?id=2", "/series?id=5000"),
)
_START = 1_767_258_000
_REPEATS = 5


def fill(folder: Path, fleet: int, series: int, rows: int, alerts: int) -> None:
    names = [f"site-{number}" for number in range(fleet)]
    with closing(Database.in_folder(folder)) as database, database.engine.begin() as connection:
        for number, name in enumerate(names):
            nodes.enrol(connection, name, "", 0, {"region": ("north", "south")[number % 2]})
        rollouts.start(connection, StartRolloutRequest(subject="policy", value="2124"), (), _START)
        run = runs.create(connection, StartRunRequest(task="sensor-trust", rounds=200), _START)
        for number in range(1, 201):
            result = Round(number=number, selected=names[:30], accuracy=0.9, tpr=0.9, fpr=0.1)
            runs.save(connection, run, Checkpoint(), result)
        runs.end(connection, run, "finished")

    stride = rows // MAX_CHARTED_READINGS + 1

    def count(size: int) -> str:
        return f"WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n LIMIT {size})"

    with closing(sqlite3.connect(folder / DATABASE_FILE)) as made:
        indexes = made.execute("SELECT name, sql FROM sqlite_master WHERE name LIKE 'readings_by%'")
        drops, creates = zip(*((f"DROP INDEX {name}", sql) for name, sql in indexes), strict=True)
        made.executescript(f"""
            PRAGMA journal_mode=OFF; PRAGMA synchronous=OFF; PRAGMA cache_size=-200000;
            {";".join(drops)};
            {count(series)}
            INSERT INTO series (digest, node, device, floor, room, attribute, unit, unit_guessed)
                SELECT randomblob(16), 'site-' || (i % {fleet}), 'lab-' || i, i % 7, i % 500,
                    iif(i % 3, 'co2', 'voc'), 'ppm', 0 FROM n;
            {count(rows)}
            INSERT INTO readings (series_id, arrival, time, time_replaced, number, trust, verdict)
                SELECT CASE WHEN i % 10 = 0 THEN 1 WHEN i % {stride} = 1 THEN 2
                    ELSE 3 + i * 9 / 10 % {series - 2} END,
                    {_START} + i, ({_START} + i) * 1000, 0, 400.5 + i % 97, 0.98, 'trusted' FROM n;
            {count(2 * alerts)}
            INSERT INTO alerts (node, arrival, time, kind, state, handle, device, room, attribute)
                SELECT 'site-' || (i / 2 % {fleet}), {_START} + i, {_START} + i, 'untrusted',
                    iif(i % 2 AND i % 20 > 1, 'cleared', 'raised'), printf('%016x', i / 2 * 7919),
                    'lab-' || (i / 2), i / 2 % 500, 'co2' FROM n;
            {";".join(creates)};
        """)


async def measure(folder: Path) -> None:
    any_port, jar = Address("127.0.0.1", 0), aiohttp.CookieJar(unsafe=True)
    async with (
        running_cloud(folder, any_port, any_port) as cloud,
        aiohttp.ClientSession(f"http://{cloud.web}", cookie_jar=jar) as session,
    ):
        key = key_from_pem(Credentials.load(folder / OPERATOR_FILE).key.encode())
        (await session.post("/login", data={"code": sign_token(key, "login", time.time())})).close()
        click.echo("CPU s: first, median; wall s: median; kB; page")
        for path in PAGES:
            cpu, wall = [], []
            for _ in range(_REPEATS):
                began = time.process_time(), time.perf_counter()
                async with session.get(path, allow_redirects=False) as reply:
                    size = len(await reply.read())
                if reply.status != 200:
                    raise click.ClickException(f"{path} has answered {reply.status}")
                cpu.append(time.process_time() - began[0])
                wall.append(time.perf_counter() - began[1])
            click.echo(f"{cpu[0]:.3f} {median(cpu):.3f} {median(wall):.3f} {size // 1000:4} {path}")


@click.command(help=__doc__)
@click.option("--nodes", "fleet", default=1000, show_default=True)
@click.option("--series", default=10_000, show_default=True)
@click.option("--readings", default=10_000_000, show_default=True)
@click.option("--alerts", default=10_000, show_default=True, help="A tenth of them are open.")
@click.option("--keep", type=Path, help="Keep the database in this folder, for the next run.")
def main(fleet: int, series: int, readings: int, alerts: int, keep: Path | None) -> None:
    with TemporaryDirectory() as scratch:
        folder = keep or Path(scratch)
        if not (folder / DATABASE_FILE).exists():
            folder.mkdir(exist_ok=True)
            fill(folder, fleet, series, readings, alerts)
        asyncio.run(measure(folder))


if __name__ == "__main__":
    main()
