"""Tells from a site's flows when its internet link is down, so that retries are not blamed."""

from sensegate_models.traffic.connections import Connection, address_key, target_key
from sensegate_models.traffic.features import Activity

_MIN_FAILED_SERVERS = 2


class OutageDetector:
    """The link is down once two servers that used to answer have failed, and until any answers."""

    def __init__(self) -> None:
        self._failed: set[int] = set()

    def observe(self, connection: Connection, activity: Activity) -> bool:
        """Whether an outage explains a connection's failure. `activity` is that of its device."""
        if connection.is_peer_local:
            return False
        if connection.is_answered:
            self._failed.clear()
        elif len(self._failed) < _MIN_FAILED_SERVERS:
            peer = address_key(connection.peer)
            if target_key(peer, connection.port) in activity.answered:
                self._failed.add(peer)
        return len(self._failed) >= _MIN_FAILED_SERVERS
