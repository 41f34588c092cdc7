"""The fixed features of one minute of one device's connections.

Every feature is a count that grows with a scan or a flood, scaled as log(1 + count) / 5. The scale
is fixed, so gateways share a model without sharing statistics. A *target* is a peer and a port. A
*probe* is an unanswered connection to a target that the device has not tried in the last hour, on
a peer that has never served it on that port. So retries and outages make few probes.
"""

from collections import Counter
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from sensegate_models.network import Floats
from sensegate_models.traffic.connections import (
    ADMIN_PORTS,
    DNS_PORT,
    NTP_PORT,
    WEB_PORTS,
    Connection,
    address_key,
    network_key,
    remember,
    target_key,
)

MAX_PROBES = 512  # remembered for one device. Counts of probes stop here.
MAX_ANSWERED_TARGETS = 1024
MAX_PEERS_A_MINUTE = 256
_MAX_MINUTES = 3  # open at once, since flows are logged out of order
_MAX_SCALED = 3.0
_APART = WEB_PORTS | {DNS_PORT, NTP_PORT}  # ports that have features of their own
_EPHEMERAL_PORT = 32768  # the first
_TRACEROUTE_PORTS = range(33434, 33535)
_MIN_VIDEO_PACKET_BYTES = 1000
_MIN_PACKETS_PER_REPLY = 50  # a UDP flow with rarer replies is one-way


class ScanCounts(NamedTuple):
    """The probes of the last 2, 10 and 60 minutes. All are 0 for a minute that has no probe.

    Counts "on one port" are for the worst port that was probed in this minute. A device that has
    many peers on a port also meets dead ones, so they are divided by a quarter of the providers
    and local peers, past ten, that have answered on it. Web ports, DNS and NTP are counted apart.
    """

    peers_2_minutes: float = 0
    peers_10_minutes: float = 0
    peers_60_minutes: float = 0
    peers_on_one_port_2_minutes: float = 0
    peers_on_one_port_10_minutes: float = 0
    peers_on_one_port_60_minutes: float = 0
    peers_on_one_web_port_2_minutes: float = 0
    peers_on_one_web_port_10_minutes: float = 0
    peers_on_one_web_port_60_minutes: float = 0
    peers_on_dns_or_ntp_2_minutes: float = 0
    peers_on_dns_or_ntp_10_minutes: float = 0
    peers_on_dns_or_ntp_60_minutes: float = 0
    peers_on_one_admin_port_60_minutes: float = 0
    ports_on_one_peer_2_minutes: float = 0
    ports_on_one_peer_60_minutes: float = 0


class FloodCounts(NamedTuple):
    """The most that the device sent to any one peer in this minute.

    DNS counts only if its server has never answered, since a router sends it all to one server.
    """

    flows_to_outside_peer: float = 0
    flows_to_local_peer: float = 0
    unanswered_flows_to_strange_target: float = 0  # one that has never answered
    unanswered_flows: float = 0
    one_way_rate_to_outside_peer: float = 0  # packets a second
    one_way_rate_to_local_peer: float = 0  # a quarter of it, if the packets are as large as video's


FEATURE_NAMES = (*ScanCounts._fields, *FloodCounts._fields)


@dataclass(slots=True)
class PeerLoad:
    """What a device sent to one peer in one minute. `last` is its latest connection."""

    last: Connection
    flows: int = 0
    dns_flows: int = 0
    unanswered: int = 0
    unanswered_by_stranger: int = 0
    one_way_rate: float = 0  # packets a second, over the minute or over a longer flow
    one_way_bytes: float = 0  # a second, likewise


@dataclass(slots=True)
class Minute:
    """The connections of one device that ended in one minute."""

    end: float  # of the latest of them
    flows: int = 0
    peers: dict[int, PeerLoad] = field(default_factory=dict)
    probed_ports: set[int] = field(default_factory=set)
    is_scored: bool = False

    def flood_counts(self) -> FloodCounts:
        outside = local = strange = unanswered = 0
        outside_packets = local_packets = 0.0
        for load in self.peers.values():
            if load.last.is_peer_local:
                local = max(local, load.flows)
                is_video = load.one_way_bytes > _MIN_VIDEO_PACKET_BYTES * load.one_way_rate
                local_packets = max(local_packets, load.one_way_rate / (4 if is_video else 1))
            else:
                outside = max(outside, load.flows)
                outside_packets = max(outside_packets, load.one_way_rate)
            unanswered = max(unanswered, load.unanswered)
            strange = max(strange, load.unanswered_by_stranger)
        return FloodCounts(outside, local, strange, unanswered, outside_packets, local_packets)


@dataclass(slots=True)
class Activity:
    """One device's recent connections, in bounded memory. They may be added in any order.

    Attributes:
        probes: The time of each recent probe, by target.
        answered: The `network_key` of each target that has answered, with the most recent last.
    """

    probes: dict[int, float] = field(default_factory=dict)
    answered: dict[int, int] = field(default_factory=dict)
    minutes: dict[int, Minute] = field(default_factory=dict)

    def add(self, connection: Connection, is_learning: bool = True) -> Minute:
        """Count a connection, and return its minute. Score that before adding to a new one."""
        end, port = connection.end, connection.port
        if (minute := self.minutes.get(number := int(end // 60))) is None:
            remember(self.minutes, number, minute := Minute(end), _MAX_MINUTES)
        minute.end, minute.is_scored = max(minute.end, end), False
        minute.flows += 1
        peer = address_key(connection.peer)
        load = minute.peers.get(peer) or PeerLoad(connection)
        remember(minute.peers, peer, load, MAX_PEERS_A_MINUTE)
        load.last = connection
        if port == DNS_PORT:
            load.dns_flows += 1
        else:
            load.flows += 1
            load.unanswered += not connection.is_answered
        if is_one_way(connection):
            load.one_way_rate += connection.packets_sent / max(connection.duration, 60)
            load.one_way_bytes += connection.bytes_sent / max(connection.duration, 60)

        if connection.protocol == "udp" and port in _TRACEROUTE_PORTS:
            port = _TRACEROUTE_PORTS[0]
        target = target_key(peer, port)
        if connection.is_answered:
            if is_learning:
                self.probes.pop(target, None)
                network = self.answered.get(target) or network_key(connection)
                remember(self.answered, target, network, MAX_ANSWERED_TARGETS)
        elif target not in self.answered:
            load.unanswered_by_stranger += 1
            # Replies to multicast discovery are logged as flows to the asker's ephemeral port.
            if (
                connection.protocol == "udp"
                and connection.is_peer_local
                and port >= _EPHEMERAL_PORT
            ):
                return minute
            if connection.is_probably_answered:
                return minute
            if abs(end - self.probes.get(target, -np.inf)) > 3600:
                remember(self.probes, target, end, MAX_PROBES)
                if len(minute.probed_ports) < MAX_PROBES:
                    minute.probed_ports.add(port)
        return minute

    def recent_probes(self, minute: Minute, seconds: float) -> list[tuple[int, int]]:
        """The peer and port of each probe in the seconds up to the end of a minute."""
        first, last = minute.end - seconds, minute.end
        return [divmod(key, 65536) for key, time in self.probes.items() if first < time <= last]

    def scan_counts(self, minute: Minute) -> ScanCounts:
        if not minute.probed_ports:
            return ScanCounts()
        served = Counter(network & 65535 for network in set(self.answered.values()))
        peers, other, web, infrastructure, ports = [], [], [], [], []
        for seconds in (120, 600, 3600):
            probes = self.recent_probes(minute, seconds)
            by_port = Counter(port for _, port in probes)
            on_port = {p: by_port[p] / max(1, (served[p] - 10) / 4) for p in minute.probed_ports}
            web.append(max(on_port.pop(port, 0) for port in WEB_PORTS))
            infrastructure.append(max(on_port.pop(port, 0) for port in (DNS_PORT, NTP_PORT)))
            other.append(max(on_port.values(), default=0))
            # A scan on random ports shows only in the number of peers on ports that never serve.
            unserved = {peer for peer, port in probes if not served[port] and port not in _APART}
            peers.append(len(unserved) if on_port else 0)
            by_peer = Counter(peer for peer, _ in probes if peer in minute.peers)
            ports.append(max(by_peer.values(), default=0) if on_port else 0)
        admin = max(on_port.get(port, 0) for port in ADMIN_PORTS)
        return ScanCounts._make([*peers, *other, *web, *infrastructure, admin, ports[0], ports[2]])

    def features(self, minute: Minute) -> Floats:
        """The network's input for one of this device's minutes. It must not be changed."""
        return _scaled((*self.scan_counts(minute), *minute.flood_counts()))


@lru_cache(maxsize=256)  # most minutes are quiet, and have the same few counts
def _scaled(counts: tuple[float, ...]) -> Floats:
    return np.minimum(np.log1p(np.array(counts, np.float32)) / 5, _MAX_SCALED)


def is_one_way(connection: Connection) -> bool:
    """Whether the peer sent next to nothing back, as under a flood."""
    if connection.protocol == "icmp":  # the victim of a ping flood answers each packet
        return True
    return not connection.is_answered or (
        connection.protocol != "tcp"
        and connection.packets_received * _MIN_PACKETS_PER_REPLY < connection.packets_sent
    )
