"""Prints the demo's results, which it reads from the gateways' on-site files and from the cloud."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import click
import orjson

from sensegate_cloud.lab.fleets.fleet import Fleet, Gateway
from sensegate_cloud.lab.simulated_building import (
    FAULTY_ATTRIBUTE,
    HOUR,
    STEP_SECONDS,
    ThermometerFault,
)
from sensegate_cloud.text_tables import print_table
from sensegate_edge.core.readings import Message
from sensegate_edge.core.timestamps import format_time

LOCAL_FILE = "on-site.jsonl"
_MAX_ROWS = 6


@dataclass(frozen=True)
class DemoRun:
    """The data that the demo has played, and the gateways that took it in.

    Attributes:
        privacy: The policy of each gateway's cloud output.
        examples: Messages to print beside the readings that were made of them.
        faults: The true faults, which are known only for the simulated building.
        unreadable: For each row of a user's table that could not be read, the reason.
    """

    gateways: list[Gateway]
    privacy: str
    examples: Sequence[Message] = ()
    faults: Sequence[ThermometerFault] = ()
    unreadable: Sequence[str] = ()


def print_summary(fleet: Fleet, run: DemoRun, training: dict[str, Any] | str) -> None:
    """Print the four sections. `training` is the finished run, or the reason why there is none."""
    _print_interpretation(run)
    if run.faults:
        _print_fault_detection(run)
    else:
        _print_untrusted_streams(run)
    _print_cloud_readings(fleet, run)
    _print_training(training)


def print_next_steps(fleet: Fleet, run: DemoRun) -> None:
    """Print commands and links with which to explore the fleet while it stays up."""
    _heading("The fleet is still up. Ctrl-C ends it. From another terminal, try:")
    for command in ("nodes list", "readings list --limit 20", "train start sensor-trust --watch"):
        click.echo(f"sensegate {command} --state-dir {fleet.cloud_dir}")
    click.echo(f"sensegate-edge status --config {run.gateways[0].config}")
    click.echo(f"sensegate dashboard --state-dir {fleet.cloud_dir}")
    _heading("Or open these. The dashboard's link logs you in, once:")
    click.echo(f"dashboard: {fleet.run_command('dashboard').strip()}")
    for gateway in run.gateways:
        pages = re.findall(r"the page is at (http://[\d.:]+)", gateway.log.read_text())
        click.echo(f"{gateway.name}: {pages[-1]}")


def _print_interpretation(run: DemoRun) -> None:
    reports = [gateway.status() for gateway in run.gateways]
    messages, readings, rejected = (
        sum(report[key] for report in reports) for key in ("messages", "readings", "rejected")
    )
    _heading(f"1. Understood: {messages:,} messages became {readings:,} readings, with no mapping")
    if set_aside := rejected + len(run.unreadable):
        click.echo(f"{set_aside:,} were set aside. {''.join(run.unreadable[:1])}")
    for example in run.examples:
        click.echo(f"\n{example.payload.decode()}")
        release = next(
            release
            for release in _released_on_site(run)
            if release["time"] == format_time(example.arrival)
            and release["readings"][0].get("room") == example.place.room
            and example.device in (None, release["device"])
        )
        print_table(release["readings"], ("path", "attribute", "value", "unit"))


def _print_fault_detection(run: DemoRun) -> None:
    """Compare the verdicts with the known faults: each one's delay, and the false alarms."""
    starts = {fault.device: format_time(fault.start) for fault in run.faults}
    first_alarm: dict[str, tuple[str, str]] = {}
    faulty: dict[str, list[bool]] = defaultdict(list)
    fault_free: Counter[bool] = Counter()
    for device, time, reading in _readings(run):
        distrusted = reading["verdict"] == "untrusted"
        if reading["attribute"] == FAULTY_ATTRIBUTE and time >= starts.get(device, "never"):
            faulty[device].append(distrusted)
            if distrusted:
                first_alarm.setdefault(device, (time, reading["reason"]))
        else:
            fault_free[distrusted] += 1
    _heading(f"2. Scored: {len(first_alarm)} of {len(starts)} faulty thermometers were caught")
    rows = []
    for fault in run.faults:
        row = {"device": fault.device, "fault": fault.kind, "outcome": "missed"}
        if fault.device in first_alarm:
            flags = faulty[fault.device]
            hours = flags.index(True) * STEP_SECONDS / HOUR
            row["outcome"] = f"caught after {hours:.1f} h" if hours else "caught at once"
            row["reason_given"] = first_alarm[fault.device][1]
        rows.append(row)
    print_table(rows, ("device", "fault", "outcome", "reason_given"))
    click.echo(f"False alarms: {fault_free[True]:,} of {fault_free.total():,} honest readings.")


def _print_untrusted_streams(run: DemoRun) -> None:
    totals: Counter[tuple[str, str]] = Counter()
    reasons: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for device, _, reading in _readings(run):
        totals[device, reading["attribute"]] += 1
        if reading["verdict"] == "untrusted":
            reasons[device, reading["attribute"]][reading["reason"]] += 1
    _heading(f"2. Scored: {len(reasons)} of {len(totals)} streams had untrusted readings")
    worst = sorted(reasons, key=lambda stream: -reasons[stream].total())[:_MAX_ROWS]
    rows = [
        {
            "device": stream[0],
            "attribute": stream[1],
            "untrusted": f"{reasons[stream].total():,} of {totals[stream]:,}",
            "main_reason": reasons[stream].most_common(1)[0][0],
        }
        for stream in worst
    ]
    print_table(rows, ("device", "attribute", "untrusted", "main_reason"))


def _print_cloud_readings(fleet: Fleet, run: DemoRun) -> None:
    stored = sum(node["readings_stored"] for node in fleet.run_json_command("nodes", "list"))
    _heading(f"3. Kept private: at policy {run.privacy} the cloud holds {stored:,} aggregates")
    rows = fleet.run_json_command("readings", "list", "--limit", str(_MAX_ROWS))
    for row in rows:
        row["value"] = round(row["value"], 2)
    print_table(rows, ("time", "floor", "room", "device", "attribute", "value", "unit"))


def _print_training(training: dict[str, Any] | str) -> None:
    if isinstance(training, str):
        _heading("4. Not trained")
        click.echo(training)
        return
    _heading("4. Trained together: FedEM, of which the cloud sees only the cohort's masked sums")
    rows = [
        {**each, "held_out_accuracy": each["accuracy"] and f"{each['accuracy']:.1%}"}
        for each in training["rounds"]
    ]
    print_table(rows, ("round", "held_out_accuracy", "selected"))


def _released_on_site(run: DemoRun) -> Iterator[dict[str, Any]]:
    for gateway in run.gateways:
        with (gateway.folder / LOCAL_FILE).open("rb") as lines:
            yield from map(orjson.loads, lines)


def _readings(run: DemoRun) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Each reading in the on-site files, with its device and time."""
    for release in _released_on_site(run):
        for reading in release["readings"]:
            yield release["device"], release["time"], reading


def _heading(text: str) -> None:
    click.secho(f"\n{text}", bold=True)
