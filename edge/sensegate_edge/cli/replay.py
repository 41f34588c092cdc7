"""`sensegate-edge replay`: feeds a file of past messages through the agent, to its outputs."""

import asyncio
import time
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
from sensegate_edge.config import load_config
from sensegate_edge.core.timestamps import DateOrder
from sensegate_edge.formats.recording import Recording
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
    With the traffic-trust task, it may also be UNSW-NB15 or an N-BaIoT folder as published.
    """
    config = load_config(config_path)
    recording = Recording(config.zone, time.time(), topic, time_column, device_column, date_order)
    lines = recording.read(file)
    if any(task.name == "traffic-trust" for task in config.task):
        from sensegate_edge.tasks.flow_files import flow_messages, is_published_layout

        if is_published_layout(file):
            lines = flow_messages(file, topic or "flows/published", recording.start)
    counts, outputs = asyncio.run(replay_recording(config, lines))
    messages, rejected = counts["messages"], counts["rejected"]
    click.echo(
        f"{messages:,} messages, {counts['readings']:,} readings, {rejected:,} set aside", err=True
    )
    for name, output in sorted(outputs.items()):
        outcomes = ", ".join(
            f"{output[outcome]:,} {outcome}" for outcome in ("released", "withheld", "late")
        )
        click.echo(f"output {name}: {outcomes}", err=True)
    if messages == rejected - counts["refused"]:
        raise UserError(f"Nothing in {file} could be read. `sensegate-edge rejected` says why.")
