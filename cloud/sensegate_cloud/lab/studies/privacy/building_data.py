"""Loads a building's CSV table for the privacy study. The agent's interpreter finds its columns."""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import tzinfo
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from sensegate_common.buffers import trimmed
from sensegate_common.errors import UserError
from sensegate_edge.config import Config
from sensegate_edge.core.clock import RecordedClock
from sensegate_edge.core.readings import Field, Message, Place, Sample
from sensegate_edge.formats.recording import Recording, Unreadable
from sensegate_edge.formats.table import open_table
from sensegate_edge.runtime.opening import open_agent

# The paper's four attributes, and the range that it keeps of each.
PAPER_RANGES = {
    "co2": (0, 1000),
    "temperature": (0, 50),
    "humidity": (0, 100),
    "illuminance": (0, 2000),
}
MIN_HOURS = 24
MIN_ROWS = 50
_PERIODS = (1, 60, 300, 900, 1800, 3600)


@dataclass(frozen=True)
class Building:
    """A building's readings.

    Attributes:
        rows: In time order: time, device, place, room (a number), occupied (0, 1 or NaN), and a
            column for each attribute.
        attributes: Those of the paper's four that the table has.
        columns: The table's name for each attribute, and for occupancy.
        period: At most one reading of each device was kept in this many seconds.
        skipped: How many rows were unreadable or incomplete.
    """

    rows: pd.DataFrame
    attributes: list[str]
    zone: tzinfo
    columns: dict[str, str]
    period: int
    skipped: int


def read_building(
    path: Path,
    timezone: str,
    max_rows: int,
    time_column: str | None = None,
    room_column: str | None = None,
    co2: str | None = None,
    occupancy: str | None = None,
) -> Building:
    """Read a table, downsampled to `max_rows`. The last four arguments name columns."""
    with open_table(path) as table:
        named = {
            attribute: table.columns[table.column(name)]
            for attribute, name in (("co2", co2), ("occupancy", occupancy))
            if name
        }
        listing = f"Its columns are: {', '.join(table.columns)}."
    with TemporaryDirectory() as folder:
        try:
            config = Config(state_dir=Path(folder), timezone=timezone)
        except ValueError as error:
            raise UserError(str(error)) from None
        lines = Recording(config.zone, time.time(), None, time_column, room_column).read(path)
        messages, period, unreadable = _downsample(lines, max_rows)
        with open_agent(config, RecordedClock()) as agent:
            samples = [s for one in messages for s in agent.pipeline.interpreter.interpret(one)]

    fields = [f for layout in dict.fromkeys(s.layout for s in samples) for f in layout.fields]
    columns: dict[str, str] = {}
    for field in fields:
        if field.attribute in (*PAPER_RANGES, "occupancy", "people_count"):
            columns.setdefault(field.attribute, _column(field))
    if count := columns.pop("people_count", None):
        columns.setdefault("occupancy", count)
    columns = {key: name for key, name in columns.items() if name not in named.values()} | named
    if "co2" not in columns:
        raise UserError(f"Found no CO2 in {path}. Name its column with --co2. {listing}")

    attributes = [attribute for attribute in PAPER_RANGES if attribute in columns]
    rows = _frame(samples, columns, bool(room_column)).dropna(subset=attributes)
    if len(rows) < MIN_ROWS or (rows.time // 3600).nunique() < MIN_HOURS:
        raise UserError(
            f"The study needs {MIN_ROWS} complete rows over {MIN_HOURS} hours, and {path} "
            f"has {len(rows)} over {(rows.time // 3600).nunique()}. Give more, or check --time."
        )
    rows = rows.sort_values("time", kind="stable", ignore_index=True)
    rows["room"] = pd.factorize(rows.place.map(lambda place: place[:3]))[0]
    skipped = unreadable + len(messages) - len(rows)
    return Building(rows, attributes, config.zone, columns, period, skipped)


def _downsample(
    lines: Iterable[Message | Unreadable], max_rows: int
) -> tuple[list[Message], int, int]:
    """Keep each device's first reading in each period, for the shortest period that leaves at most
    `max_rows`.

    Returns the readings, the period, and the number of unreadable lines.
    """
    periods, unreadable = iter(_PERIODS), 0
    period = next(periods)
    kept: dict[tuple[str | None, Place, float], Message] = {}

    def keep(message: Message) -> None:
        key = message.device, message.place, message.arrival // period
        if key not in kept or message.arrival < kept[key].arrival:
            kept[key] = message

    for line in lines:
        if isinstance(line, Unreadable):
            unreadable += 1
            continue
        line.payload = trimmed(line.payload)
        keep(line)
        while len(kept) > max_rows:
            if not (period := next(periods, 0)):
                raise UserError(f"Over {max_rows:,} device-hours. Give fewer, or raise --readings.")
            before, kept = kept, {}
            for message in before.values():
                keep(message)
    return list(kept.values()), period, unreadable


def _column(field: Field) -> str:
    """The name of the column that a field came from, decoded from its JSON Pointer."""
    return (field.path or "/")[1:].replace("~1", "/").replace("~0", "~")


def _frame(samples: list[Sample], columns: dict[str, str], by_device: bool) -> pd.DataFrame:
    names = {one: list(map(_column, one.fields)) for one in {s.layout for s in samples}}
    cells = pd.DataFrame([dict(zip(names[s.layout], s.values, strict=True)) for s in samples])
    cells = cells.reindex(columns=list(set(columns.values())))
    rows = pd.DataFrame({key: _numbers(cells[name]) for key, name in columns.items()})
    present = rows.pop("occupancy") if "occupancy" in rows else pd.Series(np.nan, rows.index)
    return rows.assign(
        occupied=np.sign(present.clip(lower=0)),
        time=[s.time for s in samples],
        device=[s.device for s in samples],
        # A device of unknown room stands for a room of its own.
        place=[
            s.place if s.place.room and not by_device else s.place._replace(room=s.device)
            for s in samples
        ],
    )


def _numbers(cells: pd.Series) -> pd.Series:
    numbers = pd.to_numeric(cells, errors="coerce").astype(float)
    if numbers.isna().all():
        words = {"true": 1, "yes": 1, "on": 1, "false": 0, "no": 0, "off": 0}
        return cells.astype(str).str.lower().map(words).astype(float)
    return numbers.where(numbers.abs() < 1e30)
