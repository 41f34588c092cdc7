"""Attacks as rows of Zeek's conn.log, for the traffic benchmark and its tests. Nothing is sent.

They share no code with the attacks that the network learns from. Each follows a tool or a family of
malware: with random timing, retransmissions, refusals, and some hosts that answer.
"""

from collections.abc import Callable, Iterator
from functools import partial
from random import Random
from typing import NamedTuple

HOUR = 3600


class Row(NamedTuple):
    """One flow from the device. `sent` and `received` are each (packets, bytes)."""

    time: float
    peer: str
    port: int
    protocol: str = "tcp"
    state: str = "S0"
    duration: float = 0
    sent: tuple[int, int] = (1, 40)
    received: tuple[int, int] = (0, 0)

    def line(self, device: str) -> bytes:
        """The row in Zeek's standard columns."""
        history = {"S0": "S", "REJ": "Sr", "SF": "ShADadFf"}.get(self.state, "A")
        source_port = 8 if self.protocol == "icmp" else 40000 + int(self.time * 977) % 20000
        cells = (
            *(f"{self.time:.6f}", "Cx", device, source_port, self.peer, self.port, self.protocol),
            *("-", self.duration or "-", "-", "-", self.state, "-", "-", 0),
            *(history if self.protocol == "tcp" else "D", *self.sent, *self.received, "-"),
        )
        return "\t".join(map(str, cells)).encode()


Attack = Callable[[Random, float], Iterator[Row]]  # from a random generator and a start time


def anywhere(rng: Random) -> str:
    """A public address."""
    return (
        f"{rng.randrange(11, 100)}.{rng.randrange(256)}.{rng.randrange(256)}.{rng.randrange(256)}"
    )


def exchange(time: float, peer: str, port: int, sent: int, received: int) -> Row:
    """A TCP connection that carried some bytes each way."""
    counts = (5 + sent // 1400, sent), (4 + received // 1400, received)
    return Row(time, peer, port, "tcp", "SF", 0.4, *counts)


def _poisson(rng: Random, start: float, per_minute: float, seconds: float) -> Iterator[float]:
    time = start
    while time < start + seconds:
        yield time
        time += rng.expovariate(per_minute / 60)


def _scan(
    rng: Random, start: float, ports: list[int], per_minute: float, seconds: float = 300
) -> Iterator[Row]:
    for time in _poisson(rng, start, per_minute, seconds):
        peer, port, luck = anywhere(rng), rng.choice(ports), rng.random()
        if luck < 0.04:
            yield exchange(time, peer, port, 500, 700)
        elif luck < 0.12:
            yield Row(time, peer, port, state="REJ", duration=0.2, received=(1, 40))
        else:
            yield Row(time, peer, port, duration=3, sent=(3, 180))


def _peer_search(rng: Random, start: float) -> Iterator[Row]:
    for time in _poisson(rng, start, 70, 300):
        yield Row(time, anywhere(rng), rng.randrange(1024, 65536), "udp")


def _sweep(rng: Random, start: float, protocol: str, port: int) -> Iterator[Row]:
    for host in range(2, 255):
        yield Row(start + host * rng.uniform(0.19, 0.2), f"192.168.7.{host}", port, protocol)


def _port_scan(rng: Random, start: float) -> Iterator[Row]:
    for index, port in enumerate(rng.sample(range(1, 10000), 200)):
        yield Row(start + index * 0.8, "192.168.7.20", port, state="REJ", received=(1, 40))


def _flood(rng: Random, start: float, per_second: float, row: Row) -> Iterator[Row]:
    victim = anywhere(rng)
    for time in _poisson(rng, start, 60 * per_second, 150):
        yield row._replace(time=time, peer=victim)


def _huge_flows(rng: Random, start: float, packets_a_second: int) -> Iterator[Row]:
    victim, packets = anywhere(rng), packets_a_second * 60
    for index in range(3):
        yield Row(start + 61 * index, victim, 80, "udp", "S0", 60, (packets, packets * 540))


def _beacon(
    rng: Random, start: float, period: float, jitter: float, port: int, is_answered: bool = True
) -> Iterator[Row]:
    server, time, size = anywhere(rng), start, rng.randrange(300, 1500)
    while time < start + 24 * HOUR:
        row = exchange(time, server, port, size + rng.randrange(60), size // 2 + rng.randrange(200))
        yield row if is_answered else Row(time, server, port, duration=3, sent=(3, 180))
        time += period * rng.uniform(1 - jitter, 1 + jitter)


def _new_peers(rng: Random, start: float) -> Iterator[Row]:
    for time in _poisson(rng, start, 0.7, HOUR):
        yield exchange(time, anywhere(rng), rng.choice([443, 6881, 8999]), 800, 900)


def _upload(rng: Random, start: float) -> Iterator[Row]:
    server = anywhere(rng)
    for index in range(10):
        yield exchange(start + 40 * index, server, 443, 5_000_000, 90_000)


# These must be caught within two minutes.
FAST: dict[str, Attack] = {
    "Telnet scan, 3,000 a minute": partial(_scan, ports=[23] * 9 + [2323], per_minute=3000),
    "Router scan, 300 a minute": partial(_scan, ports=[37215, 52869, 8081], per_minute=300),
    "Five-port scan, 60 a minute": partial(_scan, ports=[23, 80, 8080, 81, 9527], per_minute=60),
    "Web scan, 60 a minute": partial(_scan, ports=[80], per_minute=60),
    "SSH scan, 15 a minute": partial(_scan, ports=[22], per_minute=15),
    "UDP peer search, 70 a minute": _peer_search,
    "Ping sweep of a /24": partial(_sweep, protocol="icmp", port=0),
    "Modbus sweep of a /24": partial(_sweep, protocol="tcp", port=502),
    "Port scan of one host": _port_scan,
    "SYN flood, 10 a second": partial(_flood, per_second=10, row=Row(0, "", 443)),
    "ACK flood, 50 a second": partial(_flood, per_second=50, row=Row(0, "", 80, state="OTH")),
    "DNS flood, 20 a second": partial(_flood, per_second=20, row=Row(0, "", 53, "udp")),
    "HTTP flood, 20 a second": partial(_flood, per_second=20, row=exchange(0, "", 80, 600, 900)),
    "UDP flood, 1,000 packets a second": partial(_huge_flows, packets_a_second=1000),
    "UDP flood, 80,000 packets a second": partial(_huge_flows, packets_a_second=80_000),
}
# These must be caught within a day.
SLOW: dict[str, Attack] = {
    "Telnet scan, 1 a minute": partial(_scan, ports=[23], per_minute=1, seconds=2 * HOUR),
    "Web scan, 3 a minute": partial(_scan, ports=[80], per_minute=3, seconds=2 * HOUR),
    "Unanswered calls to port 50": partial(
        _beacon, period=20, jitter=0.5, port=50, is_answered=False
    ),
    "IRC, every 3 minutes": partial(_beacon, period=180, jitter=0.2, port=6667),
    "Beacon on 4444, 5 minutes ±10%": partial(_beacon, period=300, jitter=0.1, port=4444),
    "Beacon on 443, 1 minute ±50%": partial(_beacon, period=60, jitter=0.5, port=443),
    "Beacon on 443, 15 minutes ±20%": partial(_beacon, period=900, jitter=0.2, port=443),
    "Beacon on 80, 1 hour ±30%": partial(_beacon, period=HOUR, jitter=0.3, port=80),
    "40 new peers in an hour": _new_peers,
    "Upload of 50 MB": _upload,
}
