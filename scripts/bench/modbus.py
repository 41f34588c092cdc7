"""Poll 5,000 Modbus points every 10 s and publish them, with the agent and with Node-RED.

Both run at the same time, each with its own libmodbus server and Mosquitto on loopback.
docs/benchmarks.md says how to install Node-RED's Modbus nodes.
"""

import asyncio
import json
import random
import struct
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click
from mqttium.api import AsyncClient, Message
from scripts.bench.modbus_server import ModbusServer, Values, build
from scripts.bench.peers_node_red import node_red
from scripts.bench.peers_work import ONE_BY_ONE
from scripts.bench.processes import free_port
from scripts.bench.rig import Rig

POLL_SECONDS = 10
_WARM_UP_POLLS = 4
_FLOATS_IN_A_REQUEST = 62
# A circuit monitor's points. Each circuit has these five.
_QUANTITIES = {"Voltage": "V", "Current": "A", "Power": "W", "Power factor": "", "Energy": "kWh"}
_DECODE = """
const data = msg.responseBuffer.buffer, values = {};
NAMES.forEach((name, at) => { values[name] = {value: data.readFloatBE(4 * at), unit: UNITS[at]}; });
return {topic: "clean/meter", payload: {time: new Date().toISOString(), values}};
"""


def _points(count: int) -> list[tuple[str, str]]:
    circuits = range(1, count // len(_QUANTITIES) + 1)
    return [(f"Circuit {n} {name}", unit) for n in circuits for name, unit in _QUANTITIES.items()]


def _values(count: int, poll: int) -> Values:
    """Input registers in which every value differs from the last poll's."""
    gauss = random.Random(poll).gauss
    numbers: list[float] = []
    for circuit in range(count // len(_QUANTITIES)):
        volts, amps, factor = gauss(230, 0.5), gauss(2 + circuit % 9, 0.05), gauss(0.95, 0.005)
        energy = 1000 + circuit + poll * POLL_SECONDS * 230 * (2 + circuit % 9) * 0.95 / 3.6e6
        numbers += volts, amps, volts * amps * factor, factor, energy
    words = struct.unpack(f">{2 * len(numbers)}H", struct.pack(f">{len(numbers)}f", *numbers))
    return {(4, address): word for address, word in enumerate(words)}


def _configure_agent(rig: Rig, port: int, points: list[tuple[str, str]]) -> None:
    rows = (
        f"{name},input,{2 * at},float32,ABCD,1,{unit}\n" for at, (name, unit) in enumerate(points)
    )
    (rig.folder / "meter.csv").write_text(
        "name,table,address,type,word_order,scale,unit\n" + "".join(rows)
    )
    rig.config.write_text(
        f'[[input]]\ntype = "modbus"\nurl = "tcp://127.0.0.1:{port}"\nregisters = "meter.csv"\n'
        f"poll_seconds = {POLL_SECONDS}\n"
        + ONE_BY_ONE.replace("BROKER", f"mqtt://127.0.0.1:{rig.agent_port}")
    )


def _flow(rig: Rig, port: int, points: list[tuple[str, str]]) -> list[dict[str, Any]]:
    """For each of the agent's requests, a Modbus-Read node and a function that names its floats."""
    client = {"clienttype": "tcp", "tcpHost": "127.0.0.1", "tcpPort": port, "tcpType": "DEFAULT"}
    client |= {"unit_id": 1, "bufferCommands": True, "commandDelay": 1, "clientTimeout": 3000}
    flow: list[dict[str, Any]] = [
        {"id": "tab", "type": "tab"},
        {"id": "broker", "type": "mqtt-broker", "broker": "127.0.0.1", "port": rig.agent_port},
        {"id": "meter", "type": "modbus-client", "parallelUnitIdsAllowed": True, **client},
        {"id": "out", "type": "mqtt out", "z": "tab", "broker": "broker", "qos": "1"},
    ]
    for first in range(0, len(points), _FLOATS_IN_A_REQUEST):
        names, units = zip(*points[first : first + _FLOATS_IN_A_REQUEST], strict=True)
        code = f"const NAMES = {json.dumps(names)}, UNITS = {json.dumps(units)};{_DECODE}"
        read = {"type": "modbus-read", "server": "meter", "dataType": "InputRegister", "unitid": 1}
        read |= {
            "adr": 2 * first,
            "quantity": 2 * len(names),
            "rate": POLL_SECONDS,
            "rateUnit": "s",
        }
        decode = {"type": "function", "func": code, "outputs": 1, "wires": [["out"]]}
        flow.append({"id": f"read{first}", "z": "tab", "wires": [[f"name{first}"], []], **read})
        flow.append({"id": f"name{first}", "z": "tab", **decode})
    return flow


async def _measure(
    rigs: dict[str, Rig], servers: list[ModbusServer], count: int, polls: int
) -> None:
    published = dict.fromkeys(rigs, 0)
    watchers = []
    for name, rig in rigs.items():

        def note(message: Message, name: str = name) -> None:
            published[name] += message.payload.count(b'"value"')

        watchers.append(watcher := AsyncClient("watcher", message_delivery="callback"))
        watcher.on_message = note
        await watcher.connect("127.0.0.1", rig.sensor_port)
        await watcher.subscribe("clean/#", qos=0)
    began, before = time.monotonic(), {}
    for poll in range(-_WARM_UP_POLLS, polls):
        if poll == 0:
            before = {name: (rig.agent.cpu_seconds, published[name]) for name, rig in rigs.items()}
        values = _values(count, poll)
        for server in servers:
            server.serve(values)
        await asyncio.sleep(began + (poll + _WARM_UP_POLLS + 1) * POLL_SECONDS - time.monotonic())
    for name, rig in rigs.items():
        rig.agent.check()
        share = 100 * (rig.agent.cpu_seconds - before[name][0]) / (polls * POLL_SECONDS)
        click.echo(
            f"{name:<10} {share:5.2f}% of a core, peak RSS {rig.agent.mebibytes():4.0f} MiB, "
            f"{(published[name] - before[name][1]) / polls:,.0f} values published for each poll"
        )
    for watcher in watchers:
        await watcher.disconnect()


@click.command(help=__doc__)
@click.option("--agent", default=sys.executable, help="The Python of an agent's install.")
@click.option("--node-red", "peer", help="The node-red program. It needs node on PATH.")
@click.option("--nodes", type=Path, help="The node_modules folder with node-red-contrib-modbus.")
@click.option("--points", "count", default=5000, show_default=True)
@click.option("--polls", default=30, show_default=True, help="That are measured, after a warm-up.")
def main(agent: str, peer: str | None, nodes: Path | None, count: int, polls: int) -> None:
    points, rigs, servers = _points(count), {}, []
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        program = build(Path(scratch))
        for name in ("SenseGate", "Node-RED")[: 1 + bool(peer)]:
            (folder := Path(scratch, name)).mkdir()
            rig = rigs[name] = stack.enter_context(Rig(folder, "", agent))
            servers.append(server := ModbusServer(program, folder, port := free_port()))
            stack.callback(server.stop)
            server.serve(_values(count, -_WARM_UP_POLLS))
            if peer and name == "Node-RED":
                rig.agent = node_red(peer, rig)
                (folder / "flows.json").write_text(json.dumps(_flow(rig, port, points)))
                if nodes:
                    (folder / "node_modules").symlink_to(nodes.absolute())
            else:
                _configure_agent(rig, port, points)
            for service in (server, rig.broker, rig.agent):
                service.start()
        asyncio.run(_measure(rigs, servers, count, polls))


if __name__ == "__main__":
    main()
