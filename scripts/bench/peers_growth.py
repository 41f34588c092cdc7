"""Benchmark: how the CPU time of the operator's and the gateway's commands grows with the job.

Each is timed at a usual size and at ten times that. There is no peer.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from scripts.bench import operator_commands
from scripts.bench.peers_wide_commands import command_cost
from scripts.bench.peers_work import Row, Setup, file_output, recorded_history, replay
from scripts.bench.processes import wait_until
from scripts.bench.traffic_load import write_log

from sensegate_cloud.store import runs
from sensegate_cloud.store.database import Database
from sensegate_proto.v1.runs_pb2 import Checkpoint, Round, StartRunRequest

_OPERATOR_COMMANDS = (
    "alerts list --all --limit 10000",
    "alerts ack --all",
    "alerts silence --all -l site=s3 --for 1h",
    "alerts unsilence --all",
    "train show",
    "readings delete --node n7 --yes",
    "readings delete -l site=s3 --yes",
)
_GATEWAY_COMMANDS = ("history --device room-7", "report", "check", "status", "backup backup.tar")


def growth(setup: Setup) -> Iterator[Row]:
    for scale in (1, 10):
        yield from _cloud(setup.subfolder(f"cloud-{scale}"), 300 * scale, 50 * scale)
        yield from _gateway(setup, setup.subfolder(f"gateway-{scale}"), 50 * scale)


class _Webhook(BaseHTTPRequestHandler):
    protocol_version, received = "HTTP/1.1", 0

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        _Webhook.received += 1
        self.send_response(204)
        self.end_headers()

    def log_message(self, *_: object) -> None:
        pass


def _cloud(folder: Path, fleet: int, rounds: int) -> Iterator[Row]:
    """Each node has an open alert and 100 readings. A figure includes the cloud's own time."""
    operator_commands.fill(folder, fleet, 100 * fleet)
    with closing(Database.in_folder(folder)) as database, database.engine.begin() as connection:
        run = runs.create(connection, StartRunRequest(task="sensor-trust", rounds=rounds), 0)
        names = [f"n{number}" for number in range(10)]
        for number in range(1, rounds + 1):
            result = Round(number=number, selected=names, answered=names, accuracy=0.9)
            runs.save(connection, run, Checkpoint(), result)
        runs.end(connection, run, "finished")
    with HTTPServer(("127.0.0.1", 0), _Webhook) as webhook:
        threading.Thread(target=webhook.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{webhook.server_port}"
        with operator_commands.serving(folder, "--alerts-to", url) as cloud:
            for line in _OPERATOR_COMMANDS:
                cost = operator_commands.measure(cloud, folder, line)
                yield Row(f"{line}, {fleet:,} nodes", "s", cost.cpu + cost.cloud_cpu)
            before, wanted = operator_commands.usage_of(cloud)[0], _Webhook.received + fleet
            seconds = operator_commands.measure(cloud, folder, "alerts close --all").cpu
            wait_until(lambda: _Webhook.received >= wanted, "the webhook to hear of each")
            seconds += operator_commands.usage_of(cloud)[0] - before
            yield Row(f"alerts close --all, to a webhook, {fleet:,} nodes", "s", seconds)
        webhook.shutdown()


def _gateway(setup: Setup, folder: Path, devices: int) -> Iterator[Row]:
    """Three days of replayed readings, and an hour of each device's flows."""
    (config := folder / "sensegate.toml").write_text(
        '[[input]]\ntype = "file"\npath = "inbox"\n[[task]]\ntype = "traffic-trust"\n'
        + file_output()
    )
    (folder / "inbox").mkdir()
    replay(setup, folder, recorded_history(devices, time.time() - 3 * 86400, time.time(), 900))
    write_log(folder / "conn.log", devices, 0)
    for line in (*_GATEWAY_COMMANDS, "replay conn.log"):
        words = [str(folder / word) if "." in word else word for word in line.split()]
        command = setup.agent, "-m", "sensegate_edge", *words, "--config", config
        yield next(command_cost(f"{line}, {devices} devices", *command))
