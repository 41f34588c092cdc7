"""Benchmark: the peak memory of an agent that holds a week's history, with and without a cloud."""

import asyncio
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from scripts.bench.peers_node_red import node_red
from scripts.bench.peers_relay import Watcher
from scripts.bench.peers_work import (
    DEVICES,
    ONE_BY_ONE,
    Row,
    Setup,
    readings,
    recorded_flows,
    recorded_history,
    replay,
)
from scripts.bench.processes import Service
from scripts.bench.rig import Rig, publish

from sensegate_edge.core.timestamps import format_time
from sensegate_models.sensor_trust.windows import WINDOW_SECONDS

_HISTORY_HOURS = 8 * 24  # the trust model keeps seven days
_FLOWS = 5000
_OTHER_MEMBERS = 2  # masking needs a cohort of three
_TASKS = '[[task]]\ntype = "sensor-trust"\n[[task]]\ntype = "traffic-trust"\n'
_CLOUD = '[[output]]\ntype = "cloud"\nprivacy = "3134"\n'


def memory(setup: Setup) -> Iterator[Row]:
    """The history ends with the last whole window, which each agent scores as it starts."""
    history = _with_history(setup, "history", DEVICES, _HISTORY_HOURS, _FLOWS)
    member = _with_history(setup, "member", 20, 24, 1000)
    peer = _node_red_peak(setup.node_red, setup) if setup.node_red else None
    runtimes = {"numpy": setup.agent, "ONNX": setup.agent, "TFLite": setup.tflite}
    for runtime, python in runtimes.items():
        if python is None:
            continue
        is_default = runtime == "numpy"
        for has_cloud in (False, True):
            work = f"{runtime}, {'cloud and training' if has_cloud else 'no cloud'}"
            outputs = ONE_BY_ONE + (_CLOUD + _TASKS if has_cloud else "")
            with Rig(setup.subfolder(work), outputs, python) as rig, ExitStack() as stack:
                if not is_default:
                    choice = f'runtime = "{runtime.lower()}"\n'
                    rig.config.write_text(choice + rig.config.read_text())
                shutil.copytree(history / "state", rig.state)
                if has_cloud:
                    rig.start()
                    _start_other_members(rig, member, setup, stack)
                    rig.agent.wait_for_log("Connected to the cloud")
                else:
                    rig.broker.start()
                    rig.start_agent()
                asyncio.run(_relay_burst(rig, setup, trains=has_cloud))
                _save_history(rig, setup)
                peak = rig.agent.mebibytes()
                beside, limits = (None, (135, 100)) if has_cloud else (peer, (0.5, 0.25))
                has_limits = is_default and (has_cloud or peer)
                yield Row(f"peak RSS, {work}", "MiB", peak, beside, *(limits if has_limits else ()))
                yield Row("  of which mapped files", "MiB", rig.agent.mebibytes("RssFile"))
                if has_cloud and is_default:
                    yield Row("idle, of a core", "%", _idle_percent(rig.agent, setup), must=0.2)


def _with_history(setup: Setup, name: str, devices: int, hours: int, flows: int) -> Path:
    """The folder of a gateway that has replayed labelled flows and some hours of readings."""
    folder, end = setup.subfolder(name), time.time() // WINDOW_SECONDS * WINDOW_SECONDS
    (folder / "sensegate.toml").write_text(_TASKS)
    start = end - hours * 3600
    replay(setup, folder, recorded_flows(flows, time=start), recorded_history(devices, start, end))
    return folder


def _start_other_members(rig: Rig, member: Path, setup: Setup, stack: ExitStack) -> None:
    for number in range(_OTHER_MEMBERS):
        folder = Path(shutil.copytree(member, rig.folder / f"member-{number}"))
        (folder / "state" / "secret").unlink()  # each gateway has its own
        (config := folder / "sensegate.toml").write_text(_CLOUD + _TASKS)
        rig.enrol(folder / "state", folder.name)
        run = [setup.agent, "-m", "sensegate_edge", "run", "--config", config]
        agent = Service(run, folder / "agent.log")
        stack.callback(agent.stop)
        agent.start()
        agent.wait_for_log("Connected to the cloud")


def _node_red_peak(program: str, setup: Setup) -> float:
    with Rig(setup.subfolder("node-red"), "") as rig:
        rig.agent = node_red(program, rig)
        rig.broker.start()
        rig.agent.start()
        rig.agent.wait_for_log("Connected to broker")
        asyncio.run(_relay_burst(rig, setup, trains=False))
        return rig.agent.mebibytes()


async def _relay_burst(rig: Rig, setup: Setup, trains: bool) -> None:
    sensors, watcher = await rig.sensors(), Watcher()
    await watcher.start(rig)
    burst = asyncio.create_task(publish(sensors, readings(setup.messages)))
    for task in ("traffic-trust", "sensor-trust") if trains else ():
        command = rig.operator("train", "start", task, "--rounds", "5", "--watch")
        await asyncio.to_thread(subprocess.run, command, check=True, capture_output=True)
    await burst
    await watcher.until(setup.messages)
    await sensors.disconnect()
    await watcher.client.disconnect()


def _save_history(rig: Rig, setup: Setup) -> None:
    """A mark changes the history, so the agent saves all of it, as it does after each window."""
    since = format_time(time.time() - 86400)
    mark = ["mark", "good", "--device", "room-0", "--attribute", "co2", "--from", since]
    command = [setup.agent, "-m", "sensegate_edge", *mark]
    subprocess.run(command, cwd=rig.folder, check=True, capture_output=True)


def _idle_percent(agent: Service, setup: Setup) -> float:
    time.sleep(5)  # for the last commit and delivery
    before = agent.cpu_seconds
    time.sleep(setup.seconds)
    return 100 * (agent.cpu_seconds - before) / setup.seconds
