"""Runs `sensegate demo`: starts a local fleet, plays data through it, trains, and sums up.

The simulated building is published through an MQTT broker, amqtt. A user's table is instead split
into a recording for each gateway, which replays it. So is the building, if amqtt is not installed.
"""

import asyncio
import json
import signal
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from datetime import UTC
from importlib.util import find_spec
from itertools import groupby
from pathlib import Path
from typing import Any, Final, Never

import tomlkit
from tqdm import tqdm

from sensegate_cloud.lab.demo import building, summary
from sensegate_cloud.lab.demo.building_summary import print_building_events
from sensegate_cloud.lab.demo.summary import LOCAL_ALERTS_FILE, LOCAL_FILE, DemoRun
from sensegate_cloud.lab.fleets.emulated_agent import CLOCK_TOPIC
from sensegate_cloud.lab.fleets.fleet import Fleet, Gateway
from sensegate_cloud.lab.simulated_building import DAYS, HOUR
from sensegate_common.errors import UserError
from sensegate_common.mqtt.client import connect
from sensegate_common.mqtt.messages import Publication
from sensegate_common.mqtt.settings import BrokerSettings
from sensegate_edge.core.readings import Message, Place
from sensegate_edge.formats.recording import Recording, Unreadable

ROUNDS = 3
MAX_GATEWAYS = 4
# The default policy releases hourly means over at least five rooms of a floor. A smaller site
# gets hourly means for each device, under a pseudonym.
_MIN_ROOMS_FOR_DEFAULT_POLICY = 5
_DEFAULT_POLICY, _SMALL_SITE_POLICY = "2134", "3234"
_MQTT_VERSION: Final = "3.1.1"  # amqtt refuses version 5


def run_demo(table: Path | None, keep: bool) -> None:
    """Play a CSV table, or else the simulated building. With `keep`, stay up until interrupted."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that the fleet is stopped
    with (
        tempfile.TemporaryDirectory(prefix="sensegate-demo-") as folder,
        Fleet(Path(folder)) as fleet,
    ):
        if table:
            run = _replay(fleet, Recording(UTC, time.time()).read(table), str(table), {})
        else:
            run = _play_building(fleet)
        try:
            with _timed_step(f"Training the trust model for {ROUNDS} rounds"):
                training: dict[str, Any] | str = _train(fleet, run.gateways)
        except UserError as error:
            if table is None:
                raise
            training = str(error)  # a user's table may be too short to learn from
        summary.print_interpretation(run)
        if table:
            summary.print_untrusted_streams(run)
        else:
            print_building_events(fleet, run)
        summary.print_cloud_readings(fleet, run)
        summary.print_training(run, training)
        if keep:
            summary.print_next_steps(fleet, run)
            while True:
                fleet.check_alive()
                time.sleep(1)


def _play_building(fleet: Fleet) -> DemoRun:
    messages = building.all_messages()
    if find_spec("amqtt"):
        run = _play_through_broker(fleet, messages)
    else:
        run = _replay(fleet, messages, "the simulated building", building.SETTINGS)
    return replace(run, examples=building.examples(messages))


def _play_through_broker(fleet: Fleet, messages: list[Message]) -> DemoRun:
    """Publish the messages to one gateway for each floor."""
    places: dict[str, dict[str, Place]] = defaultdict(dict)
    for message in messages:
        places[f"floor-{message.place.floor}"][message.topic] = message.place
    url = f"mqtt://127.0.0.1:{fleet.broker_port}"

    def add_gateway(name: str) -> Gateway:
        topics = [*places[name], CLOCK_TOPIC]
        source = {"type": "mqtt", "url": url, "version": _MQTT_VERSION, "topics": topics}
        rooms = [
            {"topic": topic} | {key: text for key, text in place._asdict().items() if text}
            for topic, place in places[name].items()
        ]
        settings = building.SETTINGS | {"input": [source], "place": rooms}
        return fleet.add_gateway(name, _config(_DEFAULT_POLICY, settings))

    with _timed_step("Starting a broker, the cloud and a gateway for each floor"):
        fleet.start_broker()
        fleet.start_cloud()
        gateways = list(map(add_gateway, places))
        for gateway in gateways:
            fleet.start_emulated_agent(gateway)
        fleet.wait_until(
            lambda: all("listening" in gateway.log.read_text() for gateway in gateways),
            "the agents to start",
        )
    asyncio.run(_publish(url, messages))
    with _timed_step("Waiting for the gateways"):
        fleet.wait_until(lambda: _has_delivered(gateways, len(messages)), "the readings to arrive")
    return DemoRun(gateways, _DEFAULT_POLICY)


async def _publish(url: str, messages: list[Message]) -> None:
    """Publish each instant's time, and then its messages."""
    instants = [(at, list(group)) for at, group in groupby(messages, lambda one: one.arrival)]
    instants.append((instants[-1][0] + HOUR, []))  # one more hour closes the last buckets
    client = await connect(BrokerSettings(url=url, version=_MQTT_VERSION), "building")
    try:
        with _progress_bar(f"Playing {DAYS} days", len(messages)) as bar:
            for instant, group in instants:
                readings = (Publication(one.topic, one.payload) for one in group)
                await client.publish_all([Publication(CLOCK_TOPIC, b"%d" % instant), *readings])
                bar.update(len(group))
    finally:
        await client.close()


def _has_delivered(gateways: list[Gateway], message_count: int) -> bool:
    reports = [gateway.status() for gateway in gateways]
    heard = sum(report["messages"] + report["skipped"] for report in reports)
    return heard >= message_count and not any(
        output["backlog"] for report in reports for output in report["outputs"]
    )


def _replay(
    fleet: Fleet, lines: Iterable[Message | Unreadable], source: str, settings: dict[str, Any]
) -> DemoRun:
    """Have each gateway replay its floors' messages, and then leave it running."""
    with _timed_step(f"Reading {source}"):
        split = _split_by_floor(lines, fleet.folder)
    if split.first_message is None:
        raise UserError(f"{source} has no row that can be read. {''.join(split.errors[:1])}")
    fewest_rooms = min(map(len, split.rooms.values()))
    policy = _SMALL_SITE_POLICY if fewest_rooms < _MIN_ROOMS_FOR_DEFAULT_POLICY else _DEFAULT_POLICY
    with _timed_step("Starting the cloud and the gateways"):
        fleet.start_cloud()
        gateways = [
            fleet.add_gateway(recording.stem, _config(policy, settings))
            for recording in split.rooms
        ]
    replays = list(map(fleet.start_replay, gateways, split.rooms))
    with _progress_bar("Replaying") as bar:
        while any(replay.poll() is None for replay in replays):
            time.sleep(0.5)
            fleet.check_alive()
            bar.update(sum(gateway.messages_so_far() for gateway in gateways) - bar.n)
    fleet.check_alive()
    for gateway in gateways:
        fleet.start_emulated_agent(gateway)
    return DemoRun(gateways, policy, examples=[split.first_message], unreadable=split.errors)


@dataclass
class _Split:
    """The rooms in each recording that was written, and why any lines could not be read."""

    rooms: dict[Path, set[Place]] = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)
    first_message: Message | None = None


def _split_by_floor(lines: Iterable[Message | Unreadable], folder: Path) -> _Split:
    """Write up to `MAX_GATEWAYS` recordings into the folder, giving them floors in turn."""
    split, recordings, files = _Split(), dict[str | None, Path](), {}
    with ExitStack() as stack:
        for line in lines:
            if isinstance(line, Unreadable):
                split.errors.append(line.reason)
                continue
            split.first_message = split.first_message or line
            if (path := recordings.get(line.place.floor)) is None:
                path = folder / f"gateway-{len(recordings) % MAX_GATEWAYS + 1}.jsonl"
                recordings[line.place.floor] = path
            if path not in files:
                files[path], split.rooms[path] = stack.enter_context(path.open("w")), set()
            if line.place.room:
                split.rooms[path].add(line.place)
            record = {"topic": line.topic, "payload": line.payload.decode(), "time": line.arrival}
            origin = line.place._asdict() | {"device": line.device}
            print(json.dumps(record | origin), file=files[path])
    return split


def _config(cloud_policy: str, settings: dict[str, Any]) -> str:
    """A gateway's config. It writes every reading and alert to files on site, for the summary."""
    files = {"path": LOCAL_FILE, "alert_path": LOCAL_ALERTS_FILE}
    on_site = {"type": "file", **files, "format": "json", "privacy": "4444"}
    defaults = {
        "output": [on_site, {"type": "cloud", "privacy": cloud_policy, "alerts": ["leak"]}],
        "task": [{"type": "sensor-trust"}],
        "web": {"listen": "127.0.0.1:0"},
    }
    return tomlkit.dumps(defaults | settings)


def _train(fleet: Fleet, gateways: list[Gateway]) -> dict[str, Any]:
    """Run federated training, and return what `sensegate train show --json` prints."""
    fleet.wait_until(
        lambda: (
            sum(node["connected"] for node in fleet.run_json_command("nodes", "list"))
            == len(gateways)
        ),
        "the gateways to connect",
    )
    fleet.run_command("train", "start", "sensor-trust", "--rounds", str(ROUNDS), "--watch")
    run: dict[str, Any] = fleet.run_json_command("train", "show")
    return run


def _progress_bar(label: str, message_count: int | None = None) -> "tqdm[Never]":
    seconds = 0.1 if sys.stderr.isatty() else 3  # a log file keeps every redraw
    return tqdm(desc=label, total=message_count, unit=" messages", mininterval=seconds)


@contextmanager
def _timed_step(label: str) -> Iterator[None]:
    print(f"{label}...", end=" ", file=sys.stderr, flush=True)
    started = time.monotonic()
    try:
        yield
    finally:
        print(f"{time.monotonic() - started:.1f} s", file=sys.stderr)
