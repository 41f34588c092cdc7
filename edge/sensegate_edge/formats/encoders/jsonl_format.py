"""One reading on each line."""

from sensegate_edge.formats.encoders import Format
from sensegate_edge.formats.encoders.templates import as_json
from sensegate_edge.readings import Released


def encode(release: Released) -> bytes:
    return as_json(release, nested=False)


FORMAT = Format("application/x-ndjson", encode)
