"""One JSON object for each message and instant."""

from sensegate_edge.formats.encoders import Format
from sensegate_edge.formats.encoders.templates import filled, heading
from sensegate_edge.readings import Released


def encode(release: Released) -> bytes:
    return b'%b"readings":[{%b]}' % (heading(release), filled(release, b",{"))


FORMAT = Format("application/json", encode)
