"""Write a made-up journal of today's format as SQL, for the tests of migration.

It holds a backlog, an open bucket, a message that was set aside, and every stage's snapshot.
"""

import asyncio
import json
import sqlite3
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from sensegate_edge.config import load_config
from sensegate_edge.core.clock import RecordedClock
from sensegate_edge.core.readings import Message, Place
from sensegate_edge.runtime.opening import open_agent
from sensegate_edge.store.database import FILE_NAME, MIGRATIONS

SAMPLES = Path(__file__).resolve().parents[1] / "tests/edge/store/journal_formats"
NINE = 1_767_258_000


async def fill(config: Path) -> None:
    with open_agent(load_config(config), RecordedClock(NINE)) as agent:
        # As after a crash, the second room's reading comes after the last snapshots.
        for room, co2, snapshots in (("1", 500, True), ("2", 700.5, False)):
            payload = json.dumps({"device_id": f"lab-{room}", "co2": co2}).encode()
            agent.accept(Message("in", payload, NINE + 60, place=Place("Annex", "4", room)))
            await agent.commit(snapshots)
        agent.accept(Message("in", b'{"co2": ', NINE + 61))
        await agent.commit()


def main() -> None:
    with TemporaryDirectory() as folder:
        config = Path(folder) / "agent.toml"
        config.write_text((SAMPLES / "agent.toml").read_text())
        asyncio.run(fill(config))
        with closing(sqlite3.connect(config.parent / "state" / FILE_NAME)) as made:
            lines = [*made.iterdump(), f"PRAGMA user_version = {len(MIGRATIONS)};"]
    (SAMPLES / f"{len(MIGRATIONS)}.sql").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
