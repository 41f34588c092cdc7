"""Prepares one gateway of a scenario: its config, its messages with faults, and its feed file.

A *scenario* is the test that `sensegate emulate fleet` runs. The runner appends a gateway's
messages to its *feed file* step by step, and the emulated agent reads them from there.
"""

import shutil
import time
from bisect import bisect_left
from dataclasses import dataclass, fields
from itertools import islice
from operator import attrgetter
from pathlib import Path
from typing import Any

import tomlkit

from sensegate_cloud.lab import simulated_building as building
from sensegate_cloud.lab.fleets.emulated_agent import (
    END_OF_FEED,
    FEED_FILE,
    FeedProgress,
    feed_line,
)
from sensegate_cloud.lab.fleets.fault_injection import inject_fault
from sensegate_cloud.lab.fleets.fleet import Gateway
from sensegate_cloud.lab.fleets.scenario import NodeGroup, Scenario
from sensegate_cloud.lab.simulated_building import HOUR
from sensegate_common.errors import UserError
from sensegate_common.files import read_toml
from sensegate_edge.config import Config, load_config
from sensegate_edge.core.readings import Message
from sensegate_edge.formats.recording import Recording
from sensegate_edge.pipeline.release import PrivacySettings
from sensegate_edge.store.database import read_counters
from sensegate_edge.store.report import open_read_only

MAX_MESSAGES = 2_000_000  # for each node, since they are held in memory
# The keys that are not copied from a user's config. They name its own folder, sources and port.
_SITE_KEYS = {"state_dir", "input", "web"}
_by_arrival = attrgetter("arrival")


@dataclass(frozen=True)
class DeliveryProgress:
    """How many of a node's readings the cloud held when the data had been played to `hour`."""

    hour: float
    stored: int


class ScenarioNode:
    """A gateway's data and events. Making one writes its config and an empty feed file.

    Args:
        scenario: The source of the faults, link cuts and kills that apply to this node.
        group: The `[[node]]` table that it comes from.
        gateway: Its name and its folder, which must not exist yet.
        seed: For its simulated data, and for the noise in its faults.
    """

    def __init__(self, scenario: Scenario, group: NodeGroup, gateway: Gateway, seed: int) -> None:
        self.group, self.gateway, self.name = group, gateway, gateway.name
        self.faults = [one for one in scenario.fault if one.applies_to(group, self.name)]
        self.cuts = [one for one in scenario.cut if one.applies_to(group, self.name)]
        self.kills = [one for one in scenario.kill if one.applies_to(group, self.name)]
        self.progress: list[DeliveryProgress] = []

        gateway.folder.mkdir()
        if group.config:
            table = _isolated_config(group.config, gateway.folder)
        else:
            table = _default_config(scenario.task)
        gateway.config.write_text(tomlkit.dumps(table), encoding="utf-8")
        self.config = load_config(gateway.config)

        self.unreadable = 0
        self.messages = self._read(group.data, self.config) if group.data else _simulate(seed)
        self.start = self.messages[0].arrival
        self.hours = (self.messages[-1].arrival - self.start) / HOUR
        for event in (*self.faults, *self.cuts, *self.kills):
            if event.at_hour > self.hours:
                raise UserError(
                    f"at_hour = {event.at_hour:g} is past the end of the data of {self.name}, "
                    f"which lasts {self.hours:.4g} hours. Choose an earlier one."
                )
        for fault in self.faults:
            try:
                self.messages = inject_fault(self.messages, fault, self.start, self.config, seed)
            except ValueError as error:
                raise UserError(f"A fault on {self.name}: {error}") from None
        self._feed = gateway.folder / FEED_FILE
        self._feed.touch()
        self._messages_fed = 0

    def feed_until(self, hour: float) -> None:
        """Append the messages before this hour of the data to the file that the agent reads."""
        end = bisect_left(self.messages, self.start + hour * HOUR, key=_by_arrival)
        with self._feed.open("ab") as file:
            file.writelines(map(feed_line, self.messages[self._messages_fed : end]))
        self._messages_fed = end

    def end_feed(self) -> None:
        """Tell the agent that the data has ended, so that it releases its open buckets."""
        with self._feed.open("ab") as file:
            file.write(END_OF_FEED)

    def unread_feed_bytes(self) -> int:
        """How much of the feed file the agent has not yet committed."""
        with open_read_only(self.config.state_dir) as database:
            return self._feed.stat().st_size - read_counters(database).get(FeedProgress).bytes_fed

    def cloud_output(self) -> dict[str, Any]:
        """The cloud output's part of the agent's status."""
        outputs: list[dict[str, Any]] = self.gateway.status()["outputs"]
        return next(output for output in outputs if output["destination"] == "cloud")

    def _read(self, path: Path, config: Config) -> list[Message]:
        lines = list(islice(Recording(config.zone, time.time()).read(path), MAX_MESSAGES + 1))
        if len(lines) > MAX_MESSAGES:
            raise UserError(f"{path} has over {MAX_MESSAGES:,} messages. Use a part of it.")
        messages = sorted((line for line in lines if isinstance(line, Message)), key=_by_arrival)
        if not messages:
            raise UserError(f"{path} has no message that can be read. Give a recording.")
        self.unreadable = len(lines) - len(messages)
        return messages


def _simulate(seed: int) -> list[Message]:
    """One floor of the simulated building."""
    return [message for message in building.simulate(seed) if message.place.floor == "1"]


def _default_config(task: str) -> dict[str, Any]:
    return {"output": [{"type": "cloud", "privacy": "4444"}], "task": [{"type": task}]}


def _isolated_config(path: Path, folder: Path) -> dict[str, Any]:
    """A user's config, changed to contact nothing: no inputs, and files for non-cloud outputs.

    Its places file and profiles are copied into `folder`, which is all that a container sees.
    """
    config, table = load_config(path), read_toml(path)
    if config.places_file:
        table["places_file"] = _copy(config.places_file, folder, "places")
    table["profiles"] = [
        _copy(one, folder, f"profile-{number}") for number, one in enumerate(config.profiles, 1)
    ]
    outputs = config.output
    written = table.get("output", [])
    policy_keys = {"name", *(field.name for field in fields(PrivacySettings))}
    isolated = [
        output
        if settings.kind == "cloud"
        else {"type": "file", "path": f"output-{number}.jsonl"}
        | {key: value for key, value in output.items() if key in policy_keys}
        for number, (output, settings) in enumerate(
            zip(written if isinstance(written, list) else [written], outputs, strict=True), 1
        )
    ]
    if not any(settings.kind == "cloud" for settings in outputs):
        isolated.append({"type": "cloud"})
    return {key: table[key] for key in table.keys() - _SITE_KEYS} | {"output": isolated}


def _copy(file: Path, folder: Path, subfolder: str) -> str:
    """Copy a file, and return its path within `folder`. It keeps its name, as a profile must."""
    (folder / subfolder).mkdir()
    shutil.copyfile(file, folder / subfolder / file.name)
    return f"{subfolder}/{file.name}"
