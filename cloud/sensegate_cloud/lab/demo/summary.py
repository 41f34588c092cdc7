"""Prints the demo's results, which it reads from the gateways' on-site files and from the cloud."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import click
import orjson

from sensegate_cloud.lab.fleets.fleet import Fleet, Gateway
from sensegate_cloud.text_tables import format_cell, print_table
from sensegate_edge.core.readings import Message
from sensegate_edge.core.timestamps import format_time
from sensegate_edge.store.report import read_training

LOCAL_FILE, LOCAL_ALERTS_FILE = "on-site.jsonl", "on-site.alerts.jsonl"
_MAX_ROWS = 4
_LINE_WIDTH = 100


@dataclass(frozen=True)
class DemoRun:
    """The data that the demo has played, and the gateways that took it in.

    Attributes:
        privacy: The policy of each gateway's cloud output.
        examples: Messages to print beside the readings that were made of them.
        unreadable: For each row of a user's table that could not be read, the reason.
    """

    gateways: list[Gateway]
    privacy: str
    examples: Sequence[Message] = ()
    unreadable: Sequence[str] = ()

    def on_site(self, file_name: str = LOCAL_FILE) -> Iterator[dict[str, Any]]:
        """Each line that the gateways have written to their own file of readings or of alerts."""
        for gateway in self.gateways:
            with suppress(FileNotFoundError), (gateway.folder / file_name).open("rb") as lines:
                yield from map(orjson.loads, lines)

    def readings(self) -> Iterator[dict[str, Any]]:
        """Each reading in the on-site files, with its device and time."""
        for release in self.on_site():
            for reading in release["readings"]:
                yield reading | {"device": release["device"], "time": release["time"]}


def print_next_steps(fleet: Fleet, run: DemoRun) -> None:
    """Print commands and links with which to explore the fleet while it stays up."""
    print_heading("The fleet is still up. Ctrl-C ends it. From another terminal, try:")
    for command in ("nodes list", "readings list --limit 20", "train start sensor-trust --watch"):
        click.echo(f"sensegate {command} --state-dir {fleet.cloud_dir}")
    click.echo(f"sensegate-edge status --config {run.gateways[0].config}")
    click.echo(f"sensegate dashboard --state-dir {fleet.cloud_dir}")
    print_heading("Or open these. The dashboard's link logs you in, once:")
    click.echo(f"dashboard: {fleet.run_command('dashboard').strip()}")
    for gateway in run.gateways:
        pages = re.findall(r"the page is at (http://[\d.:]+)", gateway.log.read_text())
        click.echo(f"{gateway.name}: {pages[-1]}")


def print_interpretation(run: DemoRun) -> None:
    """Print the gateways' counts, and each example message above its readings."""
    reports = [gateway.status() for gateway in run.gateways]
    messages, readings, rejected, skipped = (
        sum(report[key] for report in reports)
        for key in ("messages", "readings", "rejected", "skipped")
    )
    print_heading(
        f"Understood: {messages:,} messages became {readings:,} readings, with no mapping"
    )
    for example in run.examples:
        release = next(
            release
            for release in run.on_site()
            if release["time"] == format_time(example.arrival)
            and release["readings"][0].get("room") == example.place.room
            and example.device in (None, release["device"])
        )
        measured = [one for one in release["readings"] if one["unit"]]
        _print_line(f"{example.topic} {example.payload.decode()}")
        _print_line(f"  -> {', '.join(map(_describe, measured or release['readings']))}")
    if skipped:
        click.echo(f"{skipped:,} other messages were logs, commands and the like.")
    if set_aside := rejected + len(run.unreadable):
        click.echo(f"{set_aside:,} were set aside. {''.join(run.unreadable[:1])}")


def print_untrusted_streams(run: DemoRun) -> None:
    """Print the streams that had the most untrusted readings."""
    totals: Counter[tuple[str, str]] = Counter()
    reasons: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for reading in run.readings():
        stream = reading["device"], reading["attribute"]
        totals[stream] += 1
        if reading["verdict"] == "untrusted":
            reasons[stream][reading["reason"]] += 1
    print_heading(f"Scored: {len(reasons)} of {len(totals)} streams had untrusted readings")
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


def print_cloud_readings(fleet: Fleet, run: DemoRun) -> None:
    """Print how many aggregates the cloud holds, and the first few."""
    stored = sum(node["readings_stored"] for node in fleet.run_json_command("nodes", "list"))
    print_heading(f"Kept private: the cloud holds {stored:,} hourly figures (policy {run.privacy})")
    rows = fleet.run_json_command("readings", "list", "--limit", str(_MAX_ROWS))
    for row in rows:
        row["value"] = round(row["value"], 2)
    print_table(rows, ("time", "floor", "room", "device", "attribute", "value", "unit"))


def print_training(run: DemoRun, training: dict[str, Any] | str) -> None:
    """Print the finished run and how each gateway took part, or the reason why there is none."""
    if isinstance(training, str):
        print_heading("Not trained")
        click.echo(training)
        return
    print_heading(f"Trained together: {len(training['rounds'])} rounds, with no reading sent")
    for gateway in run.gateways:
        click.echo(f"{gateway.name}: {read_training(gateway.folder / 'state')[training['task']]}")
    if training["accuracy"] is not None:
        click.echo(f"The shared model gets {training['accuracy']:.1%} of held-out windows right.")
    outcome = "They now use this one" if training["promoted"] else "They have kept their own"
    click.echo(f"Gateways take a model only if it tests better than theirs. {outcome}.")


def print_heading(text: str) -> None:
    """Print the first line of a section."""
    click.secho(f"\n{text}", bold=True)


def _describe(reading: dict[str, Any]) -> str:
    value = round(reading["value"], 2) if isinstance(reading["value"], float) else reading["value"]
    return f"{reading['attribute']} {format_cell(value)} {reading['unit'] or ''}".strip()


def _print_line(text: str) -> None:
    text = format_cell(text)
    click.echo(text if len(text) <= _LINE_WIDTH else f"{text[: _LINE_WIDTH - 3]}...")
