"""Writes the readings of `sensegate readings export` as CSV or Parquet, in bounded memory.

Each reading arrives from the cloud as one encoded JSON object.
"""

import csv
import io
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import IO, Any

import orjson

from sensegate_common.spreadsheets import spreadsheet_cell

COLUMNS = (
    *("time", "node", "building", "floor", "room", "zone", "device", "attribute", "channel"),
    *("value", "unit", "trust", "verdict", "reason", "path", "unit_guessed", "time_replaced"),
    *("time_unknown", "unit_doubtful"),
)
_FLAG_COLUMNS = ("unit_guessed", "time_replaced", "time_unknown", "unit_doubtful")
_MAX_ROW_GROUP_ROWS = 50_000
_PARSE_BATCH_ROWS = 2000
_MAX_ROW_GROUP_BYTES = 16 * 2**20


def write_csv(readings: Iterable[bytes], file: IO[bytes]) -> None:
    """Write a header and a row for each reading. Text is escaped so that it is no formula."""
    text = io.TextIOWrapper(file, encoding="utf-8", newline="")
    try:
        writer = csv.writer(text)
        writer.writerow(COLUMNS)
        for reading in map(orjson.loads, readings):
            writer.writerow(map(spreadsheet_cell, map(reading.get, COLUMNS)))
    finally:
        text.detach()  # which flushes it, and leaves the file open


def write_parquet(readings: Iterable[bytes], file: IO[bytes]) -> None:
    """Write one Parquet file. Numbers and states (0 or 1) go in `value`, and strings in `text`."""
    # Imported here, since pyarrow is slow to load.
    import pyarrow as pa
    import pyarrow.parquet as pq

    types = dict.fromkeys((*COLUMNS, "text"), pa.string()) | dict.fromkeys(
        _FLAG_COLUMNS, pa.bool_()
    )
    types |= {"value": pa.float64(), "trust": pa.float64()}
    schema = pa.schema(types | {"time": pa.timestamp("ms", "UTC")})
    with pq.ParquetWriter(file, schema, compression="zstd") as writer:
        for group in _row_groups(iter(readings)):
            parts = []
            for start in range(0, len(group), _PARSE_BATCH_ROWS):
                rows = [
                    _parquet_row(orjson.loads(one))
                    for one in group[start : start + _PARSE_BATCH_ROWS]
                ]
                parts.append(pa.Table.from_pylist(rows, pa.schema(types)).cast(schema))
            writer.write_table(pa.concat_tables(parts))


def _row_groups(readings: Iterator[bytes]) -> Iterator[list[bytes]]:
    while True:
        group, size = [], 0
        for reading in islice(readings, _MAX_ROW_GROUP_ROWS):
            group.append(reading)
            size += len(reading)
            if size > _MAX_ROW_GROUP_BYTES:
                break
        if not group:
            return
        yield group


def _parquet_row(reading: dict[str, Any]) -> dict[str, Any]:
    value = reading["value"]
    if isinstance(value, str):
        reading["value"], reading["text"] = None, value
    elif value is not None:
        reading["value"] = float(value)
        if reading["value"] != value:  # a whole number too long for a double
            reading["text"] = str(value)
    for flag in _FLAG_COLUMNS:
        reading.setdefault(flag, False)
    return reading


WRITERS = {"csv": write_csv, "parquet": write_parquet}
