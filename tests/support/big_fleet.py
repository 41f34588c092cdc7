"""Fills a cloud's store as a large fleet would."""

import math
import random
import time

from sensegate_cloud.store import runs
from sensegate_cloud.store.schema import alerts, nodes, readings, series
from sensegate_proto.v1.runs_pb2 import Checkpoint, Round, StartRunRequest

NAMES = [f"site-{number:04}" for number in range(1000)]
_QUANTITIES = (("temperature", "degC", 21, 2), ("co2", "ppm", 620, 170), ("humidity", "%", 45, 6))


def fill(connection):
    chance, now = random.Random(1), time.time()
    for number, name in enumerate(NAMES):
        policy = "4444" if number % 9 == 0 else "2134"
        node = {"name": name, "fingerprint": name, "version": "0.1.0", "machine": "aarch64"}
        node |= {"enrolled": now - 9e6, "last_seen": now - chance.uniform(0, 9e4)}
        node |= {
            "policy": policy,
            "own_policy": policy,
            "readings_stored": chance.randrange(20_000),
        }
        node["labels"] = {"region": ("north", "south", "northeast")[number % 3]}
        if number == 412:
            node["problem"] = "The policy releases nothing: no floor has 5 rooms."
        connection.execute(nodes.insert(), node)
        place = {"node": name, "building": "Main", "floor": str(number % 5 + 1)}
        attribute, unit, level, swing = _QUANTITIES[number % 3]
        if number % 14 == 5:
            alert = {"arrival": now, "time": now - 9e4 + 80 * number, "kind": "untrusted"}
            alert |= {"state": "raised", "handle": f"{chance.getrandbits(64):016x}"}
            connection.execute(alerts.insert(), place | alert | {"attribute": attribute})
        kind = {"id": number + 1, "attribute": attribute, "unit": unit, "unit_guessed": False}
        connection.execute(series.insert(), place | kind | {"digest": name.encode()})
        common = {"series_id": number + 1, "arrival": int(now), "time_replaced": False}
        rows = [
            common
            | {"time": int(now // 3600 - hours) * 3_600_000}
            | {"number": level + swing * (math.sin(hours / 3.82) + chance.gauss(0, 0.15))}
            for hours in range(2500 if number == 0 else 96 if number > 980 else 1, 0, -1)
        ]
        connection.execute(readings.insert(), rows)
    plan = StartRunRequest(task="sensor-trust", rounds=40, per_round=10, selector="dqn")
    run = runs.create(connection, plan, now)
    for number in range(1, 41):
        picked, error = chance.sample(NAMES, 10), 0.04 + 0.4 * 0.85**number + chance.random() / 99
        scores = {"accuracy": 1 - error, "tpr": 1 - 1.6 * error, "fpr": error / 2}
        costs = {"seconds": chance.uniform(2, 5), "traffic_bytes": 90_000}
        result = Round(
            number=number, selected=picked, answered=picked[number % 2 :], **scores, **costs
        )
        runs.save(connection, run, Checkpoint(), result)
    runs.end(connection, run, "finished")
