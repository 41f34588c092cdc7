"""Encodes an alert as JSON, which is its format whatever an output's readings have."""

import orjson

from sensegate_edge.core.alerts import ReleasedAlert
from sensegate_edge.core.timestamps import format_time


def encode_alert(alert: ReleasedAlert) -> bytes:
    row = alert._asdict() | alert.place._asdict()
    row["time"] = None if alert.time is None else format_time(alert.time)
    del row["place"], row["time_end"]
    if alert.time_end is not None:
        row["time_end"] = format_time(alert.time_end)
    if alert.rule is None:
        del row["rule"]
    return orjson.dumps(row)
