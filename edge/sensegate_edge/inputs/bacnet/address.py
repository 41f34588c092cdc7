"""Parses the entries of a BACnet input's `devices`."""

from dataclasses import dataclass
from ipaddress import IPv4Address
from typing import NamedTuple, Self
from urllib.parse import parse_qsl, urlsplit

DEFAULT_PORT = 47808
WILDCARD_INSTANCE = 4_194_303  # every device takes this for its own instance number

_MAX_NETWORK = 65_534  # 65,535 is the global broadcast
_MAX_MSTP_ADDRESS = 254  # 255 is the broadcast
_OPTIONS = ("network", "mac", "instance", "name")


class Route(NamedTuple):
    """Where a device is behind a BACnet router."""

    network: int
    mac: bytes


@dataclass(frozen=True)
class DeviceAddress:
    """One device, as the config names it."""

    text: str
    host: str
    port: int
    route: Route | None
    instance: int | None
    name: str | None

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read HOST[:PORT][?network=N&mac=M][&instance=I][&name=NAME]. Raises ValueError."""
        text = text.strip().removeprefix("bacnet://")
        try:
            parts = urlsplit(f"//{text}")
            host, port = parts.hostname, DEFAULT_PORT if parts.port is None else parts.port
            if not (host and port) or ":" in host or parts.path.strip("/") or parts.fragment:
                raise ValueError("it needs an IPv4 address or a host name, and at most a port")
            require_unicast(host)
            options = dict(parse_qsl(parts.query, keep_blank_values=True))
            if unknown := options.keys() - _OPTIONS:
                raise ValueError(f"{min(unknown)!r} is not one of {', '.join(_OPTIONS)}")
            instance = None
            if "instance" in options:
                instance = _number(options, "instance", 0, WILDCARD_INSTANCE - 1)
            return cls(text, host, port, _route(options), instance, options.get("name") or None)
        except ValueError as error:
            raise ValueError(
                f"{text!r} is not a BACnet device's address: {error}. Write it like "
                "192.0.2.20:47808, or behind a router like 192.0.2.20?network=2001&mac=5."
            ) from None


def require_unicast(host: str) -> None:
    """Raise ValueError if the host is an IP address of more than one machine."""
    try:
        address = IPv4Address(host)
    except ValueError:
        return
    if address.is_multicast or address.is_unspecified or address.is_reserved:
        raise ValueError(f"{host} is not one device, and the input never broadcasts")


def _route(options: dict[str, str]) -> Route | None:
    if "network" not in options and "mac" not in options:
        return None
    network, mac = _number(options, "network", 1, _MAX_NETWORK), options.get("mac", "")
    if not mac.startswith("0x"):
        return Route(network, bytes([_number(options, "mac", 0, _MAX_MSTP_ADDRESS)]))
    octets = bytes.fromhex(mac[2:])
    if not 0 < len(octets) <= 7 or set(octets) == {0xFF}:
        raise ValueError("mac must be one device's, and have 1 to 7 bytes")
    return Route(network, octets)


def _number(options: dict[str, str], key: str, lowest: int, highest: int) -> int:
    text = options.get(key, "")
    if not (text.isdecimal() and lowest <= int(text) <= highest):
        raise ValueError(f"{key} must be a number from {lowest} to {highest}")
    return int(text)
