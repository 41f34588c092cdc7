"""Estimates how near an output's backlog is to being dropped by the journal's caps.

A journal at its cap is normal, since it keeps delivered records as history for as long as it can.
"""

from sqlite_utils import Database

from sensegate_edge.store.trimming import JournalSettings, used_bytes

_NEXT_GROUP = "select last, uptime from groups where log = ? and last > ? order by last limit 1"
_LAST_GROUP = "select last from groups where log = ? order by last desc limit 1"


def share_of_age(database: Database, settings: JournalSettings, log: str, position: int) -> float:
    """The age of the oldest record after a position, as a share of `max_days`."""
    if not (waiting := database.execute(_NEXT_GROUP, [log, position]).fetchone()):
        return 0.0
    (now,) = database.execute("select uptime from groups order by id desc limit 1").fetchone()
    return float((now - waiting[1]) / (settings.max_days * 86400))


def share_of_size(database: Database, settings: JournalSettings, log: str, position: int) -> float:
    """The share of `max_megabytes` that follows a position, in the log that fills the journal."""
    if not (oldest := database.execute(_NEXT_GROUP, [log, -1]).fetchone()):
        return 0.0
    (newest,) = database.execute(_LAST_GROUP, [log]).fetchone()
    waiting = (newest - max(position, oldest[0])) / max(newest - oldest[0], 1)
    return float(waiting * used_bytes(database) / (settings.max_megabytes * 1e6))
