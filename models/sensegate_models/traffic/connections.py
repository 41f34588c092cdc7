"""A connection as every flow log describes it, and the groups of ports that the detectors use."""

import zlib
from typing import Literal, NamedTuple, TypeVar

Protocol = Literal["tcp", "udp", "icmp", "other"]
KeyT = TypeVar("KeyT")
ValueT = TypeVar("ValueT")

HOUR, DAY = 3600, 86400
DNS_PORT, NTP_PORT = 53, 123
WEB_PORTS = frozenset((80, 443, 8080, 8443))
# Those on which benign devices reach their vendors: web, DNS, MQTT, AMQP, XMPP, push, CoAP, STUN
# and mail. ICMP has port 0.
COMMON_PORTS = WEB_PORTS | {
    *(0, DNS_PORT, NTP_PORT, 853, 1883, 8883, 5671, 5222, 5223, 5228, 5683, 5684, 3478),
    *(465, 587, 993),
}
# Remote login and management, which worms look for: SSH, Telnet, SMB, RDP, ADB, VNC, TR-069, UPnP.
ADMIN_PORTS = frozenset((22, 2222, 23, 2323, 445, 3389, 5555, 5900, 7547, 8291, 37215, 52869))
TELNET_PORTS = frozenset((23, 2323))
LOGIN_PORTS = TELNET_PORTS | {22, 2222, 3389, 5900}
# IRC, Telnet and the defaults of remote shells. Benign devices do not keep calling those.
BOT_PORTS = TELNET_PORTS | {*range(6660, 6670), 6697, 666, 1337, 4444, 31337}


class Connection(NamedTuple):
    """One flow that a local device began, to a single peer.

    Attributes:
        start: Unix seconds.
        peer: The address that it was sent to.
        is_peer_local: Whether that is on the site's own network.
        port: The peer's port, or 0 for a protocol that has none.
        is_answered: The peer replied with something other than a refusal.
        bytes_sent: With IP headers, as is `bytes_received`.
        is_irc: The monitor has recognised IRC in it, on whatever port.
        is_unread: The monitor discarded its packets for their checksums, as it does on a host whose
            network card fills them in. Whether the peer answered is then not known.
    """

    start: float
    duration: float
    peer: str
    is_peer_local: bool
    protocol: Protocol
    port: int
    is_answered: bool
    packets_sent: int
    bytes_sent: int
    packets_received: int
    bytes_received: int
    is_irc: bool = False
    is_unread: bool = False

    @property
    def end(self) -> float:
        return self.start + self.duration

    @property
    def is_probably_answered(self) -> bool:
        """Whether it looks unanswered only because the monitor could not read it."""
        return self.is_unread and self.port in COMMON_PORTS


class Finding(NamedTuple):
    """Evidence that a device misbehaves.

    Attributes:
        summary: What it does, in a few words and with no address or port.
        detail: The figures. They may name an address on the internet, but never a local one, whose
            place may have a stricter privacy policy.
        hold_seconds: For how long after the evidence the device stays untrusted.
    """

    summary: str
    detail: str
    trust: float = 0.2
    hold_seconds: float = 1800.0


def address_key(address: str) -> int:
    """A hash that stands for an address or a network. It is smaller than the text."""
    return zlib.crc32(address.encode())


def target_key(peer: int, port: int) -> int:
    """One number for an `address_key` and a port. `divmod(key, 65536)` gives them back."""
    return peer << 16 | port


def network_key(connection: Connection) -> int:
    """A `target_key` for an outside peer's provider (its /16, or /32 in IPv6), or a local peer."""
    peer = connection.peer
    if not connection.is_peer_local:
        peer = " ".join(peer.split(":" if ":" in peer else ".")[:2])
    return target_key(address_key(peer), connection.port)


def remember(table: dict[KeyT, ValueT], key: KeyT, value: ValueT, limit: int) -> None:
    """Put an entry last in a table, and drop the least recently used if it is over the limit."""
    table.pop(key, None)
    table[key] = value
    if len(table) > limit:
        del table[next(iter(table))]


def describe_port(protocol: Protocol, port: int) -> str:
    """A port in words, such as "TCP port 23"."""
    if protocol in ("tcp", "udp"):
        return f"{protocol.upper()} port {port}"
    return "ICMP" if protocol == "icmp" else "another IP protocol"


def describe_peer(connection: Connection) -> str:
    """A connection's peer and port in words."""
    return f"{describe_host(connection)} on {describe_port(connection.protocol, connection.port)}"


def describe_host(connection: Connection) -> str:
    """A connection's peer in words. A local peer's address is left out."""
    return "a local device" if connection.is_peer_local else connection.peer
