"""`sensegate-edge replay`: feeds a file of past messages through the agent, to its outputs."""

import asyncio
import time
from collections.abc import Iterator
from pathlib import Path

import click

from sensegate_common.errors import UserError
from sensegate_edge.cli.options import config_option
from sensegate_edge.cli.recording_options import (
    date_order_option,
    device_column_option,
    time_column_option,
    topic_option,
)
from sensegate_edge.config import Config, load_config
from sensegate_edge.core.readings import Message
from sensegate_edge.core.timestamps import DateOrder
from sensegate_edge.formats.recording import Recording, Unreadable
from sensegate_edge.runtime.replay import replay as replay_recording


@click.command()
@click.argument("file", type=click.Path(exists=True, path_type=Path))
@config_option
@topic_option
@time_column_option
@device_column_option
@date_order_option
def replay(
    file: Path,
    config_path: Path,
    topic: str | None,
    time_column: str | None,
    device_column: str | None,
    date_order: DateOrder | None,
) -> None:
    """Feed a recording through the agent, on recorded time.

    FILE is a CSV table, or JSON Lines of {"topic", "payload", "time"}. It may be gzipped.
    With the traffic-trust task, it may also be Zeek's conn.log, Suricata's eve.json, a folder of
    those, or UNSW-NB15 or an N-BaIoT folder as published.
    """
    config = load_config(config_path)
    recording = Recording(config.zone, time.time(), topic, time_column, device_column, date_order)
    lines = recording.read(file)
    if any(task.name == "traffic-trust" for task in config.task):
        lines = _flows(file, topic, config, recording.start) or lines
    counts, outputs = asyncio.run(replay_recording(config, lines))
    messages, rejected = counts["messages"], counts["rejected"]
    click.echo(
        f"{messages:,} messages, {counts['readings']:,} readings, {rejected:,} set aside", err=True
    )
    if skipped := counts["skipped"]:
        click.echo(f"{skipped:,} messages were commands, logs, descriptions or the like", err=True)
    for name, output in sorted(outputs.items()):
        outcomes = ", ".join(
            f"{output[outcome]:,} {outcome}" for outcome in ("released", "withheld", "late")
        )
        click.echo(f"output {name}: {outcomes}", err=True)
    if messages == rejected - counts["refused"]:
        raise UserError(f"Nothing in {file} could be read. `sensegate-edge rejected` says why.")


def _flows(
    file: Path, topic: str | None, config: Config, now: float
) -> Iterator[Message | Unreadable] | None:
    """The messages of a file that only the traffic-trust task can read, if it is one."""
    from sensegate_edge.tasks import flow_files  # slow to load

    if logs := flow_files.flow_logs(file):
        return flow_files.log_messages(logs, topic or "flows/log", config.zone, now)
    if flow_files.is_published_layout(file):
        return flow_files.flow_messages(file, topic or "flows/published", now)
    return None
