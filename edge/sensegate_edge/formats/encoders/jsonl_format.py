"""One reading on each line."""

from sensegate_edge.formats.encoders import Format
from sensegate_edge.formats.encoders.templates import filled, heading
from sensegate_edge.readings import Released


def encode(release: Released) -> bytes:
    start = heading(release)
    return start + filled(release, b"\n").replace(b"\n", b"\n" + start)


FORMAT = Format("application/x-ndjson", encode)
