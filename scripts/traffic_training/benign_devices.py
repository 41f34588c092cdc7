"""Simulates the connections of benign devices, with the habits that look most like attacks.

These include outages, retry loops, dead addresses in a polling list, recursive DNS, video streams
and calls. Each kind of device is a function from a random generator and a length to records.
"""

from collections.abc import Callable, Iterator
from random import Random

from sensegate_models.traffic.attacks import log_uniform
from sensegate_models.traffic.connections import Connection, Protocol

Records = Iterator[Connection]
ROUTER = "10.0.0.1"


def _outside(rng: Random) -> str:
    return ".".join(str(rng.randrange(11, 100)) for _ in range(4))


def _flow(
    time: float,
    peer: str,
    port: int,
    is_answered: bool = True,
    protocol: Protocol = "tcp",
    sizes: tuple[float, float] = (900, 4000),
) -> Connection:
    sent, received = round(sizes[0]), round(sizes[1])
    counts = (4 + sent // 1400, sent, 4 + received // 1400, received)
    is_local = peer.startswith("10.")
    if is_answered:
        return Connection(time, 0.3, peer, is_local, protocol, port, True, *counts)
    return Connection(time, 3, peer, is_local, protocol, port, False, 3, 180, 0, 0)


def _every(rng: Random, period: float, start: float, end: float) -> Iterator[float]:
    time = start + rng.uniform(0, period)
    while time < end:
        yield time
        time += period * rng.uniform(0.95, 1.05)


def _at_random(rng: Random, per_minute: float, start: float, end: float) -> Iterator[float]:
    while (start := start + rng.expovariate(per_minute / 60)) < end:
        yield start


def cloud_sensor(rng: Random, seconds: float) -> Records:
    """Polls a few services whose addresses change, and keeps its time from a pool."""
    for _ in range(rng.randint(1, 5)):
        port, peer = rng.choice([443, 443, 80, 8883, 1883, 8886, 5223]), _outside(rng)
        sent, received = log_uniform(rng, 200, 5000), log_uniform(rng, 200, 9000)
        for time in _every(rng, log_uniform(rng, 20, 3600), 0, seconds):
            peer = _outside(rng) if time > 7200 and rng.random() < 0.002 else peer
            scale = rng.uniform(0.9, 1.1)
            yield _flow(time, ROUTER, 53, protocol="udp", sizes=(70, 120))
            yield _flow(time, peer, port, rng.random() > 0.02, sizes=(sent * scale, received))
    for time in _every(rng, log_uniform(rng, 200, 3600), 0, seconds):
        for _ in range(4):
            yield _flow(time, _outside(rng), 123, rng.random() > 0.15, "udp", (76, 76))


def retrying_device(rng: Random, seconds: float) -> Records:
    """Reconnects without back-off to a few servers that are down, and asks DNS as often."""
    peers = [rng.choice([_outside(rng), f"10.0.1.{n}"]) for n in range(rng.randint(1, 6))]
    port, start = rng.choice([443, 80, 1883, 8883]), rng.uniform(0, seconds)
    for time in _every(rng, log_uniform(rng, 0.7, 20), start, min(start + 900, seconds)):
        yield _flow(time, rng.choice(peers), port, False)
        yield _flow(time, ROUTER, 53, rng.random() < 0.5, "udp", (70, 120))
    yield from cloud_sensor(rng, seconds)


def browser(rng: Random, seconds: float) -> Records:
    """A phone or computer: bursts of pages, calls, and looks for printers and speakers."""
    peers, dead = [_outside(rng) for _ in range(20)], rng.uniform(0.01, 0.15)
    for start in _at_random(rng, log_uniform(rng, 0.05, 1), 0, seconds):
        for _ in range(round(log_uniform(rng, 2, 70))):
            if rng.random() < 0.3:
                peers.append(_outside(rng))
            time, peer = start + rng.uniform(0, 15), peers[-int(log_uniform(rng, 1, len(peers)))]
            port = rng.choice([443] * 8 + [80])
            yield _flow(time, ROUTER, 53, rng.random() > 0.03, "udp", (70, 120))
            sizes = log_uniform(rng, 600, 9000), log_uniform(rng, 3500, 2e6)
            yield _flow(time, peer, port, rng.random() > dead, sizes=sizes)
    for start in _at_random(rng, 1 / 50, 0, seconds):  # a call tries each candidate address
        for peer in [_outside(rng) for _ in range(rng.randint(1, 7))]:
            for _ in range(rng.randint(1, 4)):
                yield _flow(start, peer, rng.randrange(40000, 65000), False, "udp")
    for start in _at_random(rng, 1 / 60, 0, seconds):
        port = rng.choice([631, 9100, 8009, 161, 7680, 5223, 0])
        for host in rng.sample(range(2, 30), rng.randint(1, 7)):
            yield _flow(start, f"10.0.0.{host}", port, False)
    for start in _at_random(rng, 1 / 120, 0, seconds):
        for _ in range(rng.randint(1, 3)):
            yield _flow(start, _outside(rng), rng.choice([22, 445, 3389]), False)


def router(rng: Random, seconds: float) -> Records:
    """Forwards or resolves a site's DNS, and may hide several computers behind its address."""
    is_recursive, servers = rng.random() < 0.5, [_outside(rng) for _ in range(3000)]
    start = rng.uniform(0, seconds / 2)
    rate = log_uniform(rng, 10, 500 if is_recursive else 2500)
    for time in _at_random(rng, rate, start, start + min(seconds / 2, 60 * 12_000 / rate)):
        peer = servers[int(log_uniform(rng, 1, 3000)) - 1 if is_recursive else 0]
        yield _flow(time, peer, 53, rng.random() > 0.04, "udp", (70, 200))
    for _ in range(rng.choice([0, 0, 3])):
        yield from browser(rng, seconds)


def controller(rng: Random, seconds: float) -> Records:
    """A building controller or network monitor that polls a list, of which some are dead."""
    count, period = round(log_uniform(rng, 1, 250)), log_uniform(rng, 5, 300)
    port = rng.choice([502, 47808, 161, 80, 0, 4840])
    dead = set(rng.sample(range(count), int(count * rng.uniform(0, 0.2))))
    period = rng.choice([0.08, 0.2, 1]) if count < 3 else period
    for time in _every(rng, period, 0, min(seconds, 8000 * period / count)):
        for host in range(count):
            peer = f"10.0.2.{host + 2}"
            yield _flow(time + host * 0.01, peer, port, host not in dead, sizes=(300, 400))


def searcher(rng: Random, seconds: float) -> Records:
    """Now and then tries a short list of fallback servers or ports, none of which answers."""
    for start in _every(rng, 3900, 0, seconds):
        peer, port = _outside(rng), rng.randrange(1024, 30000)
        targets = rng.choice(
            [
                [(_outside(rng), port) for _ in range(12)],
                [(_outside(rng), 443) for _ in range(18)],
                [(_outside(rng), 123) for _ in range(30)],
                [(_outside(rng), port + n) for n in range(28)],
                [(_outside(rng), 22) for _ in range(4)],
                [(peer, port + n) for n in range(13)],
                [(peer, port)] * 120,
            ]
        )
        for target in targets[: round(len(targets) * rng.uniform(0.6, 1))]:
            yield _flow(start, *target, False)
    yield from cloud_sensor(rng, seconds)


def camera(rng: Random, seconds: float) -> Records:
    """Streams one-way video or logs to a recorder, or at a lower rate to the internet."""
    is_local = rng.random() < 0.6
    peer, rate = ("10.0.0.9", 2000) if is_local else (_outside(rng), 220)
    for time in _at_random(rng, 0.2, 0, seconds):
        duration = log_uniform(rng, 10, 300)
        packets = round(duration * rate * rng.choice([rng.random(), log_uniform(rng, 0.001, 1)]))
        counts = packets, packets * 1200, 0, 0
        if rng.random() < 0.5:
            yield Connection(time, duration, peer, is_local, "udp", 5004, False, *counts)
    yield from cloud_sensor(rng, seconds)


KINDS: tuple[Callable[[Random, float], Records], ...] = (
    cloud_sensor,
    retrying_device,
    browser,
    router,
    controller,
    searcher,
    camera,
)


def simulate(
    kind: Callable[[Random, float], Records], seconds: float, seed: int
) -> list[Connection]:
    """One device's records in the order of a log. Half of the devices meet an internet outage."""
    rng = Random(seed)
    records = sorted(kind(rng, seconds), key=lambda one: one.end)
    if rng.random() < 0.5 or not records:
        return records
    start = rng.uniform(0.3, 0.9) * (records[-1].end - records[0].end) + records[0].end
    end = start + log_uniform(rng, 60, 1800)
    kept = []
    for one in records:
        if one.is_peer_local or not one.is_answered or not start < one.start < end:
            kept.append(one)
        elif one.start < start + 120 or rng.random() < 0.3:  # with no DNS, fewer are tried
            kept.append(_flow(one.start, one.peer, one.port, False, one.protocol))
    return kept
