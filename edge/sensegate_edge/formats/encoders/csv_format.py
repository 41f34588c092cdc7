"""The `csv` format: one reading in each row, under fixed columns."""

import csv
from types import SimpleNamespace

from sensegate_common.spreadsheets import json_style_cell
from sensegate_edge.core.readings import Place, Released
from sensegate_edge.formats.encoders import Format
from sensegate_edge.formats.encoders.rows import heading, rows

COLUMNS = (
    *("device", "time", "attribute", "channel", "value", "unit", "trust", "verdict", "path"),
    *Place._fields,
    *("reason", "unit_guessed", "time_replaced"),
)

# `writerow` returns what `write` does, which here is the line. The writer keeps its own
# CRLF ending, since it quotes only the line breaks that its ending holds.
_line = csv.writer(SimpleNamespace(write=str)).writerow


def encode(release: Released) -> bytes:
    shared = heading(release)
    if release.time_unknown:  # the columns are fixed, and in both cases the time is the arrival
        shared["time_replaced"] = True
    readings = rows(release)
    for row in readings:
        if row.get("unit_doubtful"):  # a new column would not fit files that are appended to
            row["reason"] = "; ".join(filter(None, (row.get("reason"), "unit doubtful")))
    lines = (_line(map(json_style_cell, map((shared | row).get, COLUMNS))) for row in readings)
    return "\n".join([line.removesuffix("\r\n") for line in lines]).encode()


FORMAT = Format("text/csv", encode, opening=",".join(COLUMNS).encode() + b"\n")
