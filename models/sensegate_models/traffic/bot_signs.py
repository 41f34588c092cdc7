"""Signs of a bot that need no baseline: calls to a command server, and password guessing."""

import math
from dataclasses import dataclass

from sensegate_models.traffic.connections import (
    BOT_PORTS,
    COMMON_PORTS,
    HOUR,
    LOGIN_PORTS,
    TELNET_PORTS,
    Connection,
    Finding,
    describe_peer,
)
from sensegate_models.traffic.endpoints import Endpoint

_MIN_RETRIES, _MIN_RETRY_SECONDS = 15, 600
_MIN_RECONNECTS = 6
_MIN_SESSION_SECONDS = 600
_MIN_LOGINS, _LOGIN_MEMORY_SECONDS = 100, 600
_MAX_LOGIN_BYTES = 8000  # a key exchange and a few passwords, in each direction


def reconnects(endpoint: Endpoint) -> bool:
    """Whether the device has called an endpoint many times, more often than hourly."""
    return endpoint.count >= _MIN_RECONNECTS and endpoint.period < HOUR


def check_bot_service(connection: Connection, endpoint: Endpoint) -> Finding | None:
    """Find a long session, or repeated calls, to an outside server's IRC, Telnet or shell."""
    if connection.protocol != "tcp" or not (connection.is_irc or connection.port in BOT_PORTS):
        return None
    if reconnects(endpoint):
        return _repeated_calls("it keeps calling a port that bots use", connection, endpoint)
    if not connection.is_answered or connection.duration < _MIN_SESSION_SECONDS:
        return None
    return Finding(
        "it stays connected to a service that bots use",
        f"{connection.duration / 60:,.0f} minutes to {describe_peer(connection)}",
        # The next session is not logged until it has ended.
        hold_seconds=HOUR + 2 * min(connection.duration, 12 * HOUR),
    )


def check_retries(connection: Connection, endpoint: Endpoint) -> Finding | None:
    """Find endless retries to an outside server that has never answered, on an unusual port."""
    if (
        connection.protocol != "tcp"
        or connection.port in COMMON_PORTS
        or endpoint.answers
        or endpoint.count < _MIN_RETRIES
        or connection.start - endpoint.first_time < _MIN_RETRY_SECONDS
    ):
        return None
    summary = "it keeps calling a server that never answers, on an unusual port"
    return _repeated_calls(summary, connection, endpoint)


def _repeated_calls(summary: str, connection: Connection, endpoint: Endpoint) -> Finding:
    detail = f"{endpoint.count} calls to {describe_peer(connection)}"
    return Finding(summary, detail, hold_seconds=max(HOUR, 4 * endpoint.period))


@dataclass(slots=True)
class LoginCounter:
    """Counts one device's short sessions on login ports. The count decays over ten minutes."""

    count: float = 0
    time: float = 0

    def observe(self, connection: Connection) -> Finding | None:
        """Find password guessing. Inside the site only Telnet counts, as monitors poll by SSH."""
        if (
            connection.port not in (TELNET_PORTS if connection.is_peer_local else LOGIN_PORTS)
            or not connection.is_answered
            or max(connection.bytes_sent, connection.bytes_received) > _MAX_LOGIN_BYTES
        ):
            return None
        elapsed = connection.end - self.time
        if not -_LOGIN_MEMORY_SECONDS < elapsed < 0:  # flows are logged a little out of order
            self.count *= math.exp(-abs(elapsed) / _LOGIN_MEMORY_SECONDS)
            self.time = connection.end
        self.count += 1
        if self.count < _MIN_LOGINS:
            return None
        detail = f"{self.count:,.0f} short logins, lately to {describe_peer(connection)}"
        return Finding("it is guessing passwords", detail, trust=0.1)
