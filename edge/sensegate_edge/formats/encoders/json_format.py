"""One JSON object for each message and instant."""

from sensegate_edge.formats.encoders import Format
from sensegate_edge.formats.encoders.templates import as_json

encode = as_json
FORMAT = Format("application/json", encode)
