"""A real Mosquitto, cloud and agent on loopback, for the benchmarks and the fault trials."""

import getpass
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Self

import click
from mqttium.api import AsyncClient, PublishMessage
from scripts.bench.processes import Service, free_port, wait_until

from sensegate_common.errors import UserError
from sensegate_edge.store.report import read_status
from sensegate_edge.uplink.enrolment import enrol


class Rig:
    """The agent has a port of its own at the broker, so that its link can be cut alone."""

    def __init__(self, folder: Path, outputs: str, python: str = sys.executable) -> None:
        self.folder, self.state = folder, folder / "state"
        self.sensor_port, self.agent_port, self.cloud_port = (free_port() for _ in range(3))
        (folder / "mosquitto.conf").write_text(
            f"user {getpass.getuser()}\nallow_anonymous true\nmax_queued_messages 10000000\n"
            f"persistence true\npersistence_location {folder}/\nset_tcp_nodelay true\n"
            f"listener {self.sensor_port} 127.0.0.1\nlistener {self.agent_port} 127.0.0.1\n"
        )
        url = f"mqtt://127.0.0.1:{self.agent_port}"
        self.config = config = folder / "sensegate.toml"
        config.write_text(
            f'[[input]]\ntype = "mqtt"\nurl = "{url}"\ntopics = ["sensors/#"]\n'
            + outputs.replace("BROKER", url)
        )
        mosquitto = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")
        if mosquitto is None:
            raise click.ClickException("Install Mosquitto first.")
        self.broker = Service(
            [mosquitto, "-c", folder / "mosquitto.conf"], folder / "broker.log", self.sensor_port
        )
        serve = ["serve", "--listen", f"127.0.0.1:{self.cloud_port}", "--web", "127.0.0.1:0"]
        self.cloud = Service(self.operator(*serve), folder / "cloud.log", self.cloud_port)
        run = [python, "-m", "sensegate_edge", "run", "--config", config]
        self.agent = Service(run, folder / "agent.log")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for service in (self.agent, self.cloud, self.broker):
            service.stop()

    def start(self) -> None:
        self.broker.start()
        self.start_cloud()
        self.enrol(self.state, "gateway")
        self.start_agent()

    def start_cloud(self) -> None:
        self.cloud.start()
        wait_until((self.folder / "cloud" / "operator.json").exists, "the cloud to start")

    def enrol(self, state: Path, name: str) -> None:
        token = subprocess.check_output(
            self.operator("tokens", "create"), text=True, stderr=subprocess.DEVNULL
        )
        enrol(state, token.strip(), name)

    def start_agent(self) -> None:
        self.agent.start()
        self.agent.wait_for_log("listening")

    def operator(self, *arguments: str) -> list[Any]:
        state_dir = ("--state-dir", self.folder / "cloud")
        return [sys.executable, "-m", "sensegate_cloud", *arguments, *state_dir]

    def wait_until(self, condition: Callable[[], object], what: str) -> None:
        def checked() -> object:
            for service in (self.agent, self.cloud, self.broker):
                service.check()
            return condition()

        wait_until(checked, what)

    def status(self) -> dict[str, Any]:
        try:
            return read_status(self.state)
        except UserError:  # the journal is damaged, or the disk is full
            return {"messages": -1, "outputs": []}

    async def sensors(self) -> AsyncClient:
        client = AsyncClient("sensors", max_outbound_inflight=1000)
        await client.connect("127.0.0.1", self.sensor_port)
        return client


async def publish(client: AsyncClient, payloads: Iterable[dict[str, Any]]) -> None:
    receipt = await client.publish_many(
        PublishMessage(f"sensors/{one['device_id']}", json.dumps(one), 1) for one in payloads
    )
    await receipt.wait()
