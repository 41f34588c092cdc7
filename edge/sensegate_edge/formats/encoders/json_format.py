"""One JSON object for each message and instant."""

import orjson

from sensegate_edge.formats.encoders import Format
from sensegate_edge.formats.encoders.rows import heading, rows
from sensegate_edge.readings import Released


def encode(release: Released) -> bytes:
    return orjson.dumps({**heading(release), "readings": rows(release)})


FORMAT = Format("application/json", encode)
