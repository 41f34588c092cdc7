"""Learns what is usual for one device, and finds what is new: beacons, peers and bulk uploads.

A beacon is a small connection that repeats on a schedule, as malware makes to its command server.
Two signs of such a server need no baseline, so they also show a device that was infected before
it was first seen: endless retries to an unusual port, and reconnecting to a bot's port.
"""

import math
from collections.abc import Container
from dataclasses import dataclass, field

from sensegate_models.traffic.connections import (
    BOT_PORTS,
    COMMON_PORTS,
    DNS_PORT,
    NTP_PORT,
    WEB_PORTS,
    Connection,
    Finding,
    address_key,
    describe_port,
    network_key,
    remember,
    target_key,
)
from sensegate_models.traffic.endpoints import Endpoint

HOUR, DAY = 3600, 86400
MAX_ENDPOINTS = 512
MAX_UNCONFIRMED_ENDPOINTS = 64
MIN_AGE_SECONDS = 900  # what a device does in its first minutes is its baseline
_MIN_AGE_FOR_UNUSUAL_PORTS_SECONDS = 300
_MIN_AGE_FOR_PEERS_SECONDS = 3 * HOUR  # by when at least one whole hour has been learned
_MIN_BROWSER_NETWORKS = 60  # a phone, a computer or a resolver uses this many providers
_MIN_PAGE_BYTES = 3000  # a TLS handshake alone brings this much
_MIN_NEW_PEERS = 12  # in this hour and the last, above twice the busiest hour
_MIN_UPLOAD_BYTES = 10e6  # in this hour and the last
_MAX_BEACON_BYTES = 20_000
_MIN_RETRIES, _MIN_RETRY_SECONDS = 15, 600
_MIN_BOT_CONTACTS = 6


@dataclass(slots=True)
class HourCounts:
    """What a device did in one hour of the clock."""

    number: int = 0
    new_endpoints: int = 0
    unexplained_endpoints: int = 0  # the new ones that do not look like browsing or a call
    uploaded: float = 0
    uploaded_to_new: float = 0
    is_sound: bool = True


@dataclass(slots=True)
class Baseline:
    """One device's usual behaviour. Nothing is added to it while the device is untrusted.

    :param age: The seconds for which the device has been watched while it was trusted.
    :param known: The endpoints that have answered, or that it has tried more than once.
    :param unconfirmed: The latest others. A scan fills only this table.
    :param hour, last_hour: They are judged together, and learned from only after that.
    :param peak_new_endpoints: The most in any sound hour.
    :param peak_uploaded: The most bytes in any sound hour.
    """

    age: float = 0
    known: dict[int, Endpoint] = field(default_factory=dict)
    unconfirmed: dict[int, Endpoint] = field(default_factory=dict)
    hour: HourCounts = field(default_factory=HourCounts)
    last_hour: HourCounts = field(default_factory=HourCounts)
    peak_new_endpoints: int = 0
    peak_uploaded: float = 0

    def advance(self, time: float, seconds: float, is_learning: bool) -> None:
        """Move on by some seconds to a time, and learn from the hour that has ended, if any."""
        if is_learning:
            self.age += min(seconds, HOUR)
        number = int(time // HOUR)
        for _ in range(min(abs(number - self.hour.number), 2)):
            if (past := self.last_hour).is_sound:
                self.peak_uploaded = max(self.peak_uploaded, past.uploaded)
                self.peak_new_endpoints = max(self.peak_new_endpoints, past.new_endpoints)
            self.last_hour, self.hour = self.hour, HourCounts(number, is_sound=is_learning)

    def unlearn_since(self, time: float) -> None:
        """Take back what was learned as an attack began, before it was evident."""
        self.hour.is_sound = self.last_hour.is_sound = False
        for key, endpoint in list(self.known.items()):
            if endpoint.first_time >= time and endpoint.first_age > MIN_AGE_SECONDS:
                remember(self.unconfirmed, key, self.known.pop(key), MAX_UNCONFIRMED_ENDPOINTS)

    def discount_new_peers(self) -> None:
        """Do not count the latest new peers, which were those of a scan that has been found."""
        self.hour.unexplained_endpoints = self.last_hour.unexplained_endpoints = 0

    def observe(self, connection: Connection, is_learning: bool) -> Finding | None:
        """Compare a connection with the baseline, and then add it."""
        if connection.port == NTP_PORT and connection.bytes_sent <= 150 * connection.packets_sent:
            return None  # time servers come from a pool, and are polled on a schedule
        key, finding = target_key(address_key(connection.peer), connection.port), None
        endpoint = self.known.get(key) or self.unconfirmed.pop(key, None)
        if endpoint is None:
            endpoint = self._new_endpoint(connection)
            finding = self._check_new_peer(connection, endpoint)
        elif key not in self.known and endpoint.contacts[-1] // HOUR < connection.start // HOUR:
            finding = self._check_new_peer(connection, endpoint)  # it is new until it is learned
        is_contact = endpoint.add(connection)
        if key in self.known or (is_learning and (endpoint.answers or endpoint.count > 1)):
            remember(self.known, key, endpoint, MAX_ENDPOINTS)
        else:
            remember(self.unconfirmed, key, endpoint, MAX_UNCONFIRMED_ENDPOINTS)
        if is_contact and endpoint.period and not connection.is_peer_local:
            finding = self._check_command_server(connection, endpoint) or self._check_beacon(
                connection, endpoint
            )
        return self._check_upload(connection, endpoint) or finding

    def _new_endpoint(self, connection: Connection) -> Endpoint:
        network, siblings = network_key(connection), 0
        if connection.is_answered:
            # Those of the last two hours may belong to the attack that is being judged.
            siblings = sum(
                one.first_age < max(MIN_AGE_SECONDS, self.age - 2 * HOUR) and not one.is_beacon
                for one in self.known.values()
                if one.network == network
            )
        # A long flow is logged when it ends, and was there from its start.
        return Endpoint(self.age - connection.duration, connection.start, network, siblings >= 2)

    def _uses_many_providers(self, ports: Container[int]) -> bool:
        """Whether it has so many on these ports that one more says nothing."""
        networks = {one.network for key, one in self.known.items() if key & 65535 in ports}
        return len(networks) >= _MIN_BROWSER_NETWORKS

    def _on_port(self, port: int) -> list[Endpoint]:
        return [endpoint for key, endpoint in self.known.items() if key & 65535 == port]

    def _check_new_peer(self, connection: Connection, endpoint: Endpoint) -> Finding | None:
        if self.age < MIN_AGE_SECONDS or endpoint.is_familiar:
            return None
        hour, last_hour = self.hour, self.last_hour
        hour.new_endpoints += 1
        if self._is_everyday(connection):
            return None
        hour.unexplained_endpoints += 1
        count = hour.unexplained_endpoints + last_hour.unexplained_endpoints
        everyday = hour.new_endpoints + last_hour.new_endpoints - count
        if (
            self.age < _MIN_AGE_FOR_PEERS_SECONDS
            or count < max(_MIN_NEW_PEERS + 2 * self.peak_new_endpoints, everyday / 2)
            or self._uses_many_providers(WEB_PORTS)
        ):
            return None
        detail = f"{count} within two hours, where its usual most is {self.peak_new_endpoints}"
        return Finding("it contacts many new peers", detail, hold_seconds=2 * HOUR)

    def _is_everyday(self, connection: Connection) -> bool:
        """Whether a connection to a new peer looks like a web page, a call or a DNS lookup."""
        if connection.protocol == "udp":
            return not connection.is_answered or connection.port == DNS_PORT
        # Until a whole day has been seen, a device that fetches pages may be a phone that was idle.
        is_page = connection.port in WEB_PORTS and connection.bytes_received >= _MIN_PAGE_BYTES
        return (is_page or not connection.is_answered) and self.age < DAY

    def _check_upload(self, connection: Connection, endpoint: Endpoint) -> Finding | None:
        sent = connection.bytes_sent * HOUR / max(connection.duration, HOUR)
        if not connection.is_answered or connection.bytes_sent < 3 * connection.bytes_received:
            return None
        hour = self.hour
        hour.uploaded += sent
        is_new = endpoint.first_age > MIN_AGE_SECONDS and not endpoint.is_familiar
        if is_new and connection.start - endpoint.first_time < DAY:
            hour.uploaded_to_new += sent
        # A device may well upload to its usual server only once a day.
        if self.age - connection.duration >= DAY:
            uploaded = hour.uploaded + self.last_hour.uploaded
        else:
            uploaded = hour.uploaded_to_new + self.last_hour.uploaded_to_new
        if uploaded < max(_MIN_UPLOAD_BYTES, 5 * self.peak_uploaded):
            return None
        # A small flow is one of the device's usual ones, after the upload.
        if sent < uploaded / 10_000 or self._uses_many_providers(WEB_PORTS):
            return None
        return Finding(
            "it uploads far more than usual",
            f"{uploaded / 1e6:,.0f} MB within two hours, lately to {describe_peer(connection)}, "
            f"where its usual most is {self.peak_uploaded / 1e6:,.1f} MB",
            hold_seconds=2 * HOUR,
        )

    def _check_command_server(self, connection: Connection, endpoint: Endpoint) -> Finding | None:
        port, span = connection.port, connection.start - endpoint.first_time
        if connection.protocol != "tcp" or port in COMMON_PORTS:
            return None
        hold = max(HOUR, 4 * endpoint.period)
        detail = f"{endpoint.count} calls to {describe_peer(connection)}"
        if port in BOT_PORTS and endpoint.count >= _MIN_BOT_CONTACTS and endpoint.period < HOUR:
            return Finding("it keeps calling a port that bots use", detail, hold_seconds=hold)
        if (
            endpoint.count >= _MIN_RETRIES
            and span >= _MIN_RETRY_SECONDS
            and not endpoint.answers
            and not any(other.answers for other in self._on_port(port))
        ):
            summary = "it keeps calling a server that never answers, on an unusual port"
            return Finding(summary, detail, hold_seconds=hold)
        return None

    def _check_beacon(self, connection: Connection, endpoint: Endpoint) -> Finding | None:
        is_common = connection.port in COMMON_PORTS
        is_regular = endpoint.regular_seconds >= (2 * HOUR if is_common else HOUR / 2)
        if is_regular and endpoint.is_beacon is None:
            endpoint.is_beacon = self._is_new_schedule(endpoint, connection.port)
        if not endpoint.is_beacon:
            return None
        return Finding(
            "it calls a new server at regular intervals (a beacon)",
            f"{describe_peer(connection)}, about every {_describe_seconds(endpoint.period)}",
            hold_seconds=max(HOUR, 4 * endpoint.period),
        )

    def _is_new_schedule(self, endpoint: Endpoint, port: int) -> bool:
        """Whether an endpoint's regular contacts are small, and unlike any earlier ones."""
        is_common = port in COMMON_PORTS
        min_age = MIN_AGE_SECONDS if is_common else _MIN_AGE_FOR_UNUSUAL_PORTS_SECONDS
        earlier = [one for one in self._on_port(port) if one.first_time < endpoint.first_time]
        return not (
            # A schedule that the device always had would have shown within two periods.
            endpoint.first_age <= max(min_age, 2 * endpoint.period)
            or max(endpoint.log_sent, endpoint.log_received) > math.log(_MAX_BEACON_BYTES)
            or (is_common and self._uses_many_providers({port, *WEB_PORTS}))
            or endpoint.is_familiar
            or any(map(endpoint.takes_over_from, earlier))
        )


def describe_peer(connection: Connection) -> str:
    """A connection's peer and port in words. A local peer's address is left out."""
    peer = "a local device" if connection.is_peer_local else connection.peer
    return f"{peer} on {describe_port(connection.protocol, connection.port)}"


def _describe_seconds(seconds: float) -> str:
    return f"{seconds:.0f} seconds" if seconds < 120 else f"{seconds / 60:.0f} minutes"
