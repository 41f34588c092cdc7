"""Reads the agent's database (the journal) from outside, for `status`, `rejected` and `check`."""

import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import orjson
from sqlite_utils import Database

from sensegate_common.errors import UserError
from sensegate_edge.core.timestamps import format_time
from sensegate_edge.store.counters import Counters, ModelInUse, Skipped, Totals
from sensegate_edge.store.cursors import Cursors
from sensegate_edge.store.database import FILE_NAME, check_version, read_counters, read_snapshot
from sensegate_edge.store.flow_counts import FlowCounts
from sensegate_edge.store.log import Log, LogEnd
from sensegate_edge.store.names import (
    CLOCK_OFFSETS_SNAPSHOT,
    HEARD_SNAPSHOT,
    OUTPUTS_SNAPSHOT,
    POLICY_STATUS,
    REJECTS_LOG,
    TRAINING_SNAPSHOT,
    WATERMARKS_SNAPSHOT,
)
from sensegate_edge.store.output_counts import OutputCounts
from sensegate_edge.store.records import REJECTS, Rejected
from sensegate_edge.store.resend_counts import ResendCounts
from sensegate_edge.store.salvage import SUSPECT_NAME, is_damage
from sensegate_edge.store.trimming import used_bytes

_GROUP_OVERHEAD_BYTES = 100
_MIN_MEASURED_SECONDS = 3


@contextmanager
def open_read_only(state_dir: Path) -> Iterator[Database]:
    """Open the journal read-only. Raises UserError if it is missing or damaged."""
    path = state_dir.absolute() / FILE_NAME
    if not path.exists():
        raise UserError(f"There is no journal in {state_dir} yet. Start the agent first.")
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as connection:
            database = Database(connection, execute_plugins=False)
            if not check_version(database, path):
                raise UserError(f"The agent in {state_dir} is only just starting. Try again.")
            yield database
    except (sqlite3.DatabaseError, zlib.error) as error:
        fix = "Check the disk."
        if is_damage(error):
            fix = "A running agent repairs it within seconds, and a stopped one when it starts."
            with suppress(OSError):
                (state_dir / SUSPECT_NAME).touch(mode=0o600)
        raise UserError(f"The journal in {state_dir} cannot be read: {error}. {fix}") from None


def read_status(state_dir: Path) -> dict[str, Any]:
    """The counts as of the last commit."""
    with open_read_only(state_dir) as database:
        counters = read_counters(database)
        totals = counters.get(Totals)
        outputs = [
            {"name": name, **output, **_output_status(database, counters, name)}
            for name, output in _json_snapshot(database, OUTPUTS_SNAPSHOT).items()
            if output["privacy"]
        ]
        journal = {"bytes": used_bytes(database), "bytes_an_hour": _growth(database)}
        clocks = _json_snapshot(database, CLOCK_OFFSETS_SNAPSHOT)
        watermarks = _json_snapshot(database, WATERMARKS_SNAPSHOT)
    return {
        **{name: getattr(totals, name) for name in ("messages", "readings", "rejected")},
        "skipped": totals.skipped,
        "skipped_by_kind": asdict(counters.get(Skipped)),
        "outputs": outputs,
        "cloud_restore": asdict(counters.get(ResendCounts)),
        "flows": asdict(counters.get(FlowCounts)),
        "device_clocks": clocks,  # by device, the seconds that its clock is ahead
        "inputs_behind": {
            name: format_time(since) for name, (since, _) in watermarks.items() if name and since
        },
        "journal": journal | {"salvages": totals.salvages},
        "models": {task: model.version for task, model in counters.all(ModelInUse).items()},
    }


def read_training(state_dir: Path) -> dict[str, str]:
    """By task, how the gateway trains or why it does not. Empty if the journal cannot be read."""
    with suppress(UserError), open_read_only(state_dir) as database:
        return _json_snapshot(database, TRAINING_SNAPSHOT)
    return {}


def read_heard(state_dir: Path) -> dict[str, list[str]]:
    """The attributes of each device that the gateway knows, as the agent last saved them."""
    with open_read_only(state_dir) as database:
        return {name: last[1] for name, last in _json_snapshot(database, HEARD_SNAPSHOT).items()}


def _output_status(database: Database, counters: Counters, name: str) -> dict[str, Any]:
    policy_status = _json_snapshot(database, POLICY_STATUS + name)
    counts = counters.get(OutputCounts, name)
    releases_nothing = bool(counts.blocked_by_policy or policy_status.get("starved"))
    status = {**policy_status, **counts.as_dict(), "releases_nothing": releases_nothing}
    if database.execute("pragma user_version").fetchone()[0] == 1:
        # This format does not count readings, and only an agent migrates it.
        logs = ("readings", f"buckets/{name}", f"alerts/{name}")
        status |= dict.fromkeys(("readings", "delivered", "waiting", "set_aside"))
        status["backlog"] = sum(
            Cursors(counters, log, name).records_waiting(counters.get(LogEnd, log).position)
            for log in logs
        )
    return status


def _growth(database: Database) -> int | None:
    """The journal's growth in bytes an hour. None until it has been measured for long enough."""
    size, seconds = database.execute(
        "select sum(size), max(uptime) - min(uptime) from "
        "(select length(data) + ? as size, uptime from groups order by id desc limit 2000)",
        [_GROUP_OVERHEAD_BYTES],
    ).fetchone()
    return round(size / seconds * 3600) if (seconds or 0) >= _MIN_MEASURED_SECONDS else None


def _json_snapshot(database: Database, name: str) -> dict[str, Any]:
    saved = read_snapshot(database, name)
    return orjson.loads(saved.data) if saved else {}


def read_rejected(state_dir: Path, last: int) -> list[Rejected]:
    """The `last` records that were set aside, oldest first."""
    with open_read_only(state_dir) as database:
        end = read_counters(database).get(LogEnd, REJECTS_LOG)
        groups = Log(REJECTS_LOG, REJECTS, end, database).since(max(end.position - last, 0))
        return [rejected for group in groups for rejected in group]
