"""Synthetic scans and floods, as connection records, and the training rows that they make.

The bundled network and a fleet's both learn from these: benign minutes are one class, and the same
minutes with an attack laid over them are the other. Nothing is ever sent.
"""

import math
from collections.abc import Iterator
from random import Random

import numpy as np

from sensegate_models.federation.fedem import Examples
from sensegate_models.network import Floats
from sensegate_models.traffic.connections import ADMIN_PORTS, WEB_PORTS, Connection, Protocol
from sensegate_models.traffic.features import FEATURE_NAMES, MAX_PROBES, Activity

_BENIGN_ROWS_PER_ATTACK = 3


def with_attacks(benign: Floats, attacks: Floats, seed: int) -> Examples:
    """Benign feature rows with label 0, and a third as many with an attack and label 1.

    A feature is the largest count of any peer or port, so that of a device which is also attacking
    is the larger of its own and the attack's.
    """
    rng = np.random.default_rng(seed)
    count = math.ceil(len(benign) / _BENIGN_ROWS_PER_ATTACK)
    overlaid = np.maximum(rng.permutation(benign)[:count], np.resize(attacks, benign[:count].shape))
    labels = np.repeat(np.array([0, 1], np.float32), [len(benign), count])
    return Examples(np.vstack([benign, overlaid]), labels)


def attack_rows(count: int, seed: int) -> Floats:
    """The features of the last minute of each of `count` attacks."""
    rng, rows = Random(seed), np.zeros((count, len(FEATURE_NAMES)), np.float32)
    kinds = (*[_horizontal_scan] * 3, _vertical_scan, _flow_flood, _flow_flood, _packet_flood)
    for row in rows:
        activity = Activity()
        for connection in rng.choice(kinds)(rng):
            minute = activity.add(connection, is_learning=False)
        row[:] = activity.features(minute)
    return rows


def log_uniform(rng: Random, low: float, high: float) -> float:
    """A number that is as likely to be in any factor of ten between the limits."""
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def _attempt(time: float, peer: str, is_local: bool, protocol: Protocol, port: int) -> Connection:
    return Connection(time, 0, peer, is_local, protocol, port, False, 1, 60, 0, 0)


def _probe_times(rng: Random, fewest: int) -> list[float]:
    """From a burst of a few seconds to an hour. A slower scan needs more probes to be evident."""
    seconds = log_uniform(rng, 10, 3500)
    count = round(log_uniform(rng, fewest * max(seconds / 120, 1) ** 0.25, 1.2 * MAX_PROBES))
    return [3599 - seconds * index / count for index in reversed(range(count))]


def _horizontal_scan(rng: Random) -> Iterator[Connection]:
    """One port, a few, or random ones, on many peers."""
    ports, fewest = rng.choice(
        [
            (rng.sample(sorted(ADMIN_PORTS), 1), 8),
            (rng.sample(sorted(ADMIN_PORTS), 2), 14),
            ([rng.choice([0, rng.randrange(1024, 30000)])], 18),
            (rng.sample(sorted(WEB_PORTS), 1), 28),
            ([rng.choice([53, 123])], 50),
            ([*rng.sample(sorted(ADMIN_PORTS | WEB_PORTS), 4), 9527], 35),
            (range(1024, 65536), 45),
        ]
    )
    is_local = rng.random() < 0.3
    for index, time in enumerate(_probe_times(rng, fewest)):
        yield _attempt(time, f"peer {index}", is_local, "tcp", rng.choice(ports))


def _vertical_scan(rng: Random) -> Iterator[Connection]:
    """Many ports on one peer or a few."""
    peers, is_local = rng.choice([1, 1, 3]), rng.random() < 0.6
    for index, time in enumerate(_probe_times(rng, 20 * peers)):
        yield _attempt(time, f"peer {index % peers}", is_local, "tcp", 1000 + index // peers)


def _flow_flood(rng: Random) -> Iterator[Connection]:
    """Many short connections to one peer: a SYN, UDP or HTTP flood."""
    is_local, port = rng.random() < 0.3, rng.choice([80, 443, 53, 27015])
    answered_share = 0 if port == 53 else rng.choice([0, 0, 0.3, 1])
    fewest = (2500 if is_local else 500) if answered_share == 1 else 300 if answered_share else 180
    count = round(log_uniform(rng, fewest, 4000))
    attempt = _attempt(0, "victim", is_local, "tcp", port)
    answered = attempt._replace(is_answered=True, packets_received=1, bytes_received=60)
    for _ in range(count):
        yield answered if rng.random() < answered_share else attempt


def _packet_flood(rng: Random) -> Iterator[Connection]:
    """A few UDP flows with very many packets."""
    is_local, flows = rng.random() < 0.3, rng.randint(1, 8)
    packets = round(60 * log_uniform(rng, 1300 if is_local else 450, 100_000) / flows)
    attempt = _attempt(0, "victim", is_local, "udp", rng.randrange(1, 30000))
    is_answered = rng.random() < 0.4  # now and then
    yield from [
        attempt._replace(duration=59, packets_sent=packets, is_answered=is_answered)
    ] * flows
