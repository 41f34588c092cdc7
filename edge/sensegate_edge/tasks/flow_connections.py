"""Works out from a conn.log record which local device began a connection, and how it went."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import tzinfo
from functools import lru_cache
from ipaddress import IPv4Network, IPv6Network, ip_network
from socket import AF_INET, AF_INET6, inet_ntop, inet_pton
from typing import NamedTuple

from sensegate_edge.tasks.flow_logs import number, time_span
from sensegate_models.federation.frames import Cell
from sensegate_models.traffic.connections import Connection, Protocol, remember

MAX_LEARNED_PREFIXES = 64
_PRIVATE = ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "169.254.0.0/16")
_PRIVATE_V6 = ("fc00::/7", "fe80::/10")
_PROTOCOLS: dict[Cell, Protocol] = {"tcp": "tcp", "udp": "udp", "icmp": "icmp"}
_ESTABLISHED = frozenset(("SF", "S1", "S2", "S3", "RSTO", "RSTR"))
_REFUSED = frozenset(("REJ", "RSTRH"))
_ICMP_REQUESTS = frozenset((8, 13, 17, 128))  # echo, timestamp, address mask, and IPv6's echo
# DNS, DHCP, NTP, NetBIOS, SNMP, SSDP, WS-Discovery and mDNS. Their replies to a broadcast, and
# late ones, are logged as flows of their own.
_UDP_SERVER_PORTS = frozenset((53, 67, 123, 137, 161, 1900, 3702, 5353))
_TRUE = ("T", "true", "True", True)


class _Address(NamedTuple):
    text: str  # in its usual spelling
    is_local: bool
    is_ignored: bool
    is_host: bool  # it is not multicast, broadcast or unspecified
    prefix: str  # in IPv6, its /64 in hexadecimal


class DeviceFlow(NamedTuple):
    """A flow that a local device began. `connection` is None if it says nothing of an attack."""

    device: str
    end: float
    connection: Connection | None


def parse_networks(texts: Iterable[str]) -> list[IPv4Network | IPv6Network]:
    """Raises ValueError if one is neither a network nor an address."""
    return [ip_network(text.strip(), strict=False) for text in texts]


class ConnectionReader:
    """Reads connections for one site.

    Args:
        local_networks: Those that are local, besides the private ranges.
        ignored: The networks whose devices are not judged.
        prefixes: The IPv6 /64s that have been seen on the local link. The reader adds to them.
    """

    def __init__(
        self,
        local_networks: Sequence[str],
        ignored: Sequence[str],
        prefixes: Iterable[str],
        zone: tzinfo,
    ) -> None:
        self.prefixes = dict.fromkeys(prefixes)
        self._local = _masks((*_PRIVATE, *_PRIVATE_V6, *local_networks))
        self._ignored, self._zone = _masks(ignored), zone
        self._address = lru_cache(maxsize=4096)(self._parse_address)

    def read(self, record: Mapping[str, Cell], arrival: float) -> DeviceFlow | None:
        """None unless a local device began the flow. Raises ValueError for a malformed record."""
        if "id.orig_h" not in record:  # Zeek can be set to write id_orig_h
            record = {key.replace("id_", "id.", 1): cell for key, cell in record.items()}
        source, peer = self._address(record["id.orig_h"]), self._address(record.get("id.resp_h"))
        start, duration = time_span(record, arrival, self._zone)
        if source.prefix and source.is_host and peer.text.startswith(("ff02:", "fe80:")):
            # Such packets are never routed, so their sender is on this link.
            remember(self.prefixes, source.prefix, None, MAX_LEARNED_PREFIXES)
        if not source.is_host or source.is_ignored:
            return None
        if not self._is_local(source, record.get("local_orig")):
            return None
        is_peer_local = self._is_local(peer, record.get("local_resp"))
        protocol = _PROTOCOLS.get(str(record.get("proto")).lower(), "other")
        port = int(number(record, "id.resp_p")) if protocol in ("tcp", "udp") else 0
        if port > 65535:
            raise ValueError(f"{port} is not a port")
        if not peer.is_host or _is_reply(record, protocol, is_peer_local):
            return DeviceFlow(source.text, start + duration, None)
        received = int(number(record, "resp_pkts"))
        connection = Connection(
            start,
            duration,
            peer.text,
            is_peer_local,
            protocol,
            port,
            _is_answered(record, protocol, received),
            int(number(record, "orig_pkts")),
            # Zeek takes `orig_bytes` from TCP sequence numbers, which can be wrong by gigabytes.
            int(number(record, "orig_ip_bytes" if "orig_pkts" in record else "orig_bytes")),
            received,
            int(number(record, "resp_ip_bytes" if "resp_pkts" in record else "resp_bytes")),
            is_irc="irc" in str(record.get("service")).lower().split(","),
            is_unread=record.get("history") in ("C", "CC", "CCC"),
        )
        return DeviceFlow(source.text, start + duration, connection)

    def _is_local(self, address: _Address, zeek_says: Cell) -> bool:
        return address.is_local or zeek_says in _TRUE or address.prefix in self.prefixes

    def _parse_address(self, cell: Cell) -> _Address:
        family = AF_INET6 if ":" in (text := str(cell)) else AF_INET
        try:
            packed = inet_pton(family, text)
        except (OSError, ValueError):
            raise ValueError(f"{text[:50]!r} is not an IP address") from None
        value, size = int.from_bytes(packed), len(packed)
        is_local, is_ignored = (
            any(length == size and value & mask == first for length, first, mask in masks)
            for masks in (self._local, self._ignored)
        )
        if family == AF_INET6:
            is_group, prefix = packed[0] == 255, packed[:8].hex()
        else:
            is_group, prefix = packed[0] >= 224 or (is_local and packed[3] == 255), ""
        is_host = value != 0 and not is_group
        return _Address(inet_ntop(family, packed), is_local, is_ignored, is_host, prefix)


def _masks(networks: Iterable[str]) -> list[tuple[int, int, int]]:
    """Each network's address length, first address and mask. Testing these is fast."""
    return [
        (one.max_prefixlen // 8, int(one.network_address), int(one.netmask))
        for one in parse_networks(networks)
    ]


def _is_reply(record: Mapping[str, Cell], protocol: Protocol, is_peer_local: bool) -> bool:
    """Whether the device only reacted to a packet of another flow, as a scan's victim does."""
    if protocol == "icmp":  # the source port is the ICMP type
        return number(record, "id.orig_p") not in _ICMP_REQUESTS
    if protocol == "udp":
        return (
            is_peer_local
            and number(record, "id.orig_p") in _UDP_SERVER_PORTS
            and number(record, "id.resp_p") not in _UDP_SERVER_PORTS
        )
    history = record.get("history")
    return isinstance(history, str) and bool(history) and not history.strip("RH")


def _is_answered(record: Mapping[str, Cell], protocol: Protocol, packets_received: int) -> bool:
    state, history = record["conn_state"], str(record.get("history"))
    if state in _REFUSED:
        return False
    if packets_received or state in _ESTABLISHED:
        return True
    # A sensor may see only one direction. Data or an ACK after a SYN shows that it was accepted.
    return protocol == "tcp" and history.startswith(("SA", "SD"))
