"""One reading on each line."""

import orjson

from sensegate_edge.formats.encoders import Format
from sensegate_edge.formats.encoders.rows import heading, rows
from sensegate_edge.readings import Released


def encode(release: Released) -> bytes:
    shared = heading(release)
    return b"\n".join([orjson.dumps(shared | row) for row in rows(release)])


FORMAT = Format("application/x-ndjson", encode)
