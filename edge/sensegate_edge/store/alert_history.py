"""Reads past raisings and clearings of alerts from the journal, newest first.

The journal is opened read-only. It blocks, so the agent itself must call it in a thread.
"""

import zlib
from pathlib import Path

import orjson

from sensegate_edge.core.alerts import Incident
from sensegate_edge.store.records import INCIDENTS
from sensegate_edge.store.report import open_read_only


def read_incidents(state_dir: Path, log: str, limit: int, having: str = "") -> list[Incident]:
    """The newest `limit` records of a log of incidents.

    With `having`, only those whose device or handle begins with that text.
    """
    needle, found = orjson.dumps(having)[:-1], list[Incident]()
    query = "select data from groups where log = ? order by last desc"
    with open_read_only(state_dir) as database:
        for (packed,) in database.execute(query, [log]):
            if needle in (data := zlib.decompress(packed)):
                group = reversed(INCIDENTS.decode(data))
                found += (one for one in group if begins_with(one, having))
            if len(found) >= limit:
                break
    return found[:limit]


def begins_with(incident: Incident, text: str) -> bool:
    """Whether its device or its handle begins with the text."""
    return incident.alert.device.startswith(text) or incident.handle.startswith(text)
