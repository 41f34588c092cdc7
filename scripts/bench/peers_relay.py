"""The agent as an MQTT relay: its CPU and delay beside Node-RED's."""

import asyncio
import json
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from mqttium.api import AsyncClient, Message
from scripts.bench.peers_work import (
    MQTT_OUTPUT,
    ONE_BY_ONE,
    Row,
    Setup,
    readings,
)
from scripts.bench.rig import Rig, Service, free_port, publish

RATE = 200
_WARM_UP = 10_000  # for Node's compiler, and for the agent's first sight of each device
_TIMEOUT_SECONDS = 300
_BATCHED = MQTT_OUTPUT + 'topic = "clean/all"\nbatch = 100\n'
_RENAME_AND_ROUND = """
const p = msg.payload, round = value => Math.round(value * 10) / 10;
msg.topic = "clean/" + p.device_id;
msg.payload = {device: p.device_id, temp: round(p.temperature), rh: round(p.humidity),
    co2: round(p.co2), lux: round(p.illuminance), battery: round(p.battery)};
return msg;
"""


class Costs(NamedTuple):
    """What relaying costs one program."""

    burst: float  # µs of CPU a message
    steady: float  # the same, at RATE messages a second
    delay: float  # ms, at the 99th percentile
    peak: float  # MiB


def relay(setup: Setup) -> Iterator[Row]:
    """Relay the same load through Node-RED, and through the agent with and without batches."""
    peer = None
    if setup.node_red:
        with Rig(setup.subfolder("node-red"), "") as rig:
            rig.agent = node_red(setup.node_red, rig)
            rig.broker.start()
            rig.agent.start()
            rig.agent.wait_for_log("Connected to broker")
            peer = asyncio.run(_load(rig, setup))
    for name, outputs, must, goal in (
        ("relay", ONE_BY_ONE, 1, 0.5),
        ("batched", _BATCHED, 0.7, 0.33),
    ):
        with Rig(setup.subfolder(name), outputs, setup.agent) as rig:
            rig.broker.start()
            rig.start_agent()
            ours = asyncio.run(_load(rig, setup))
        limits = (must, goal) if peer else ()
        yield Row(f"{name}, in a burst", "µs", ours.burst, peer and peer.burst, *limits)
        yield Row(f"{name}, at {RATE} a second", "µs", ours.steady, peer and peer.steady, *limits)
        if outputs == ONE_BY_ONE:
            yield Row("delay added, 99th percentile", "ms", ours.delay, must=10, goal=2)
            yield Row("the same, beside Node-RED", "ms", ours.delay, peer and peer.delay)
            yield Row("peak RSS, relaying only", "MiB", ours.peak, peer and peer.peak)


def node_red(program: str, rig: Rig) -> Service:
    """Node-RED with a flow that subscribes, renames, rounds and publishes."""
    mqtt = {"z": "tab", "broker": "broker", "qos": "1"}
    flow: list[dict[str, Any]] = [
        {"id": "tab", "type": "tab"},
        {"id": "broker", "type": "mqtt-broker", "broker": "127.0.0.1", "port": rig.agent_port},
        {"id": "in", "type": "mqtt in", "topic": "sensors/#", "datatype": "json", **mqtt},
        {"id": "change", "type": "function", "z": "tab", "func": _RENAME_AND_ROUND, "outputs": 1},
        {"id": "out", "type": "mqtt out", **mqtt},
    ]
    flow[2]["wires"], flow[3]["wires"] = [["change"]], [["out"]]
    (rig.folder / "flows.json").write_text(json.dumps(flow))
    settings = {
        "uiHost": "127.0.0.1",
        "uiPort": free_port(),
        "httpAdminRoot": False,
        "telemetry": {"enabled": False, "updateNotification": False},
    }
    (rig.folder / "settings.js").write_text(f"module.exports = {json.dumps(settings)}")
    command = [program, "--no-telemetry", "--userDir", rig.folder, "flows.json"]
    return Service(command, rig.folder / "node-red.log")


class Watcher:
    """Notes when the broker hands over each message, before the gateway and after it."""

    def __init__(self) -> None:
        self.raw: list[float] = []
        self.clean: list[float] = []
        self.client = AsyncClient("watcher", message_delivery="callback")
        self.client.on_message = self._note

    async def start(self, rig: Rig) -> None:
        await self.client.connect("127.0.0.1", rig.sensor_port)
        await self.client.subscribe("clean/#", qos=0)

    async def until(self, count: int) -> None:
        async with asyncio.timeout(_TIMEOUT_SECONDS):
            while len(self.clean) < count:
                await asyncio.sleep(0.05)

    def _note(self, message: Message) -> None:
        if message.topic.startswith("clean/"):
            self.clean += [time.perf_counter()] * message.payload.count(b'"device"')
        else:
            self.raw.append(time.perf_counter())


async def _load(rig: Rig, setup: Setup) -> Costs:
    """Warm the relay up, and then measure a burst and a steady load."""
    sensors, watcher = await rig.sensors(), Watcher()
    await watcher.start(rig)

    async def cost(payloads: list[dict[str, Any]], rate: int | None = None) -> float:
        watcher.clean.clear()
        before, began = rig.agent.cpu_seconds, time.monotonic()
        if rate is None:
            await publish(sensors, payloads)
        else:
            for number, payload in enumerate(payloads):
                await asyncio.sleep(began + number / rate - time.monotonic())
                await publish(sensors, [payload])
        await watcher.until(len(payloads))
        await asyncio.sleep(2.5)  # the last commit and its acknowledgements count too
        return (rig.agent.cpu_seconds - before) / len(payloads) * 1e6

    await cost(readings(_WARM_UP))
    burst = await cost(readings(setup.messages))
    await watcher.client.subscribe("sensors/#", qos=0)
    steady = await cost(readings(RATE * setup.seconds), RATE)
    delay = np.percentile(np.subtract(watcher.clean, watcher.raw), 99) * 1000
    await sensors.disconnect()
    await watcher.client.disconnect()
    return Costs(burst, steady, float(delay), mebibytes(rig.agent))


def mebibytes(service: Service, name: str = "VmHWM") -> float:
    return service.kernel_figure("status", name) / 1024
