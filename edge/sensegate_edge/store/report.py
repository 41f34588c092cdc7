"""Reads the journal from outside the agent, which may be running."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import orjson
from sqlite_utils import Database

from sensegate_edge.store.journal import FILE_NAME, read_counters, read_snapshot
from sensegate_edge.store.log import Log
from sensegate_edge.store.records import REJECTS, Rejected
from sensegate_models.errors import UserError


@contextmanager
def _reading(state_dir: Path) -> Iterator[Database]:
    path = state_dir.absolute() / FILE_NAME
    if not path.exists():
        raise UserError(f"There is no journal in {state_dir} yet. Start the agent first.")
    with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as connection:
        yield Database(connection)


def read_status(state_dir: Path) -> dict[str, Any]:
    """The counts as of the last commit."""
    with _reading(state_dir) as database:
        counters = read_counters(database)
        outputs = _json_snapshot(database, "outputs")
        standing = {name: _json_snapshot(database, f"standing/{name}") for name in outputs}

    def backlog(name: str) -> int:
        logs = ("readings", f"buckets/{name}", f"alerts/{name}")
        cursors = {log: counters[f"cursor/{log}/{name}"] for log in logs}
        return sum(counters[f"head/{log}"] - at for log, at in cursors.items() if at >= 0)

    fates = ("released", "withheld", "late", "dropped")
    return {
        "messages": counters["messages"],
        "readings": counters["readings"],
        "rejected": counters["head/rejected"],
        "outputs": [
            {"name": name, **output, "backlog": backlog(name)}
            | standing[name]
            | {
                "releases_nothing": bool(
                    counters[f"barren/{name}"] or standing[name].get("starved")
                )
            }
            | {fate: counters[f"{fate}/{name}"] for fate in fates}
            for name, output in outputs.items()
            if output["privacy"]
        ],
        "models": {
            name.removeprefix("model/"): version
            for name, version in counters.items()
            if name.startswith("model/")
        },
    }


def _json_snapshot(database: Database, name: str) -> dict[str, Any]:
    saved = read_snapshot(database, name)
    return orjson.loads(saved.data) if saved else {}


def read_rejected(state_dir: Path, last: int) -> list[Rejected]:
    with _reading(state_dir) as database:
        head = read_counters(database)["head/rejected"]
        groups = Log("rejected", REJECTS, head, database).since(max(head - last, 0))
        return [rejected for group in groups for rejected in group]
