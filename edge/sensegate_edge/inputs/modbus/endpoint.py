"""Where Modbus devices are reached: a TCP server, or a serial port."""

import os
from typing import Literal, NamedTuple

from yarl import URL

Parity = Literal["none", "even", "odd"]

_SCHEMES = {"tcp": False, "modbus": False, "rtu+tcp": True}  # whether each has RTU frames
_BITS_PER_CHARACTER = 11


class TcpEndpoint(NamedTuple):
    host: str
    port: int
    is_rtu: bool  # a serial server, which passes RTU frames through unchanged

    def __str__(self) -> str:
        scheme = "rtu+tcp" if self.is_rtu else "tcp"
        return str(URL.build(scheme=scheme, host=self.host, port=self.port))

    @property
    def key(self) -> str:
        """The same for all endpoints that must share one connection."""
        return f"{self.host}:{self.port}"

    @property
    def short_name(self) -> str:
        return self.host if self.port == 502 else self.key

    @property
    def character_seconds(self) -> float:
        return 0.0


class SerialEndpoint(NamedTuple):
    path: str
    baud_rate: int
    parity: Parity
    stop_bits: int

    def __str__(self) -> str:
        return self.path

    @property
    def is_rtu(self) -> bool:
        return True

    @property
    def key(self) -> str:
        return os.path.realpath(self.path)

    @property
    def short_name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def character_seconds(self) -> float:
        return _BITS_PER_CHARACTER / self.baud_rate


Endpoint = TcpEndpoint | SerialEndpoint


def parse_endpoint(url: str, baud_rate: int, parity: Parity, stop_bits: int) -> Endpoint:
    """Raises ValueError unless `url` names a server or a serial port."""
    if (path := url.removeprefix("serial://").removeprefix("rtu://")).startswith("/"):
        return SerialEndpoint(path, baud_rate, parity, stop_bits)
    try:
        parsed = URL(url)
    except ValueError:
        parsed = URL()
    has_more = parsed.user or parsed.password or parsed.path.strip("/") or parsed.query
    if parsed.scheme not in _SCHEMES or not parsed.host or has_more:
        raise ValueError(
            'url must be like "tcp://192.0.2.10:502", "rtu+tcp://192.0.2.10:4001" or '
            '"/dev/ttyUSB0". The unit has its own key, unit_id.'
        )
    return TcpEndpoint(parsed.host, parsed.port or 502, _SCHEMES[parsed.scheme])
