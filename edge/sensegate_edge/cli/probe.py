"""`sensegate-edge probe`: reads a device once, and prints its readings and the config to paste.

It uses the agent's own input and stages. It writes nothing to the device, and stores no reading.
"""

import asyncio
import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import click
import orjson
import tomlkit

from sensegate_common.errors import UserError
from sensegate_edge.cli.message_reader import MessageReader
from sensegate_edge.cli.options import FILE, json_option
from sensegate_edge.cli.probe_keys import input_table, with_secrets_hidden
from sensegate_edge.cli.tables import print_rows
from sensegate_edge.config import Config, load_config
from sensegate_edge.core.points import PointUpdate
from sensegate_edge.core.readings import BadMessageError, Message
from sensegate_edge.core.text import printable
from sensegate_edge.core.timestamps import format_time
from sensegate_edge.inputs.devices import DeviceContext
from sensegate_edge.inputs.reading_once import read_once
from sensegate_edge.pipeline.score import Scorer
from sensegate_models.runtimes import open_runtime

MAX_READ_SECONDS = 600
_COLUMNS = ("name", "attribute", "channel", "value", "unit", "quality", "note", "path")


def _installed_config() -> Path | None:
    """The config of the service or the image, so that a server sees the agent's own certificate."""
    path = Path(os.environ.get("SENSEGATE_CONFIG", ""))
    return path if path.is_file() else None


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("arguments", metavar="URL [--KEY VALUE]...", nargs=-1, required=True)
@click.option(
    "--config",
    "config_path",
    type=FILE,
    default=_installed_config,
    help="Use this agent's rules and state_dir. By default, SENSEGATE_CONFIG.",
)
@json_option
def probe(arguments: tuple[str, ...], config_path: Path | None, as_json: bool) -> None:
    """Read a device once, show what was understood, and print the config to paste.

    Any key of the input can be given as an option, as --unit-id for unit_id.

    \b
    Examples:
      sensegate-edge probe tcp://192.0.2.10:502 --unit-id 2 --registers meter.csv
      sensegate-edge probe /dev/ttyUSB0 --unit-id 2
      sensegate-edge probe bacnet://192.0.2.20
      sensegate-edge probe opc.tcp://192.0.2.30:4840 --security none
      sensegate-edge probe http://192.0.2.40/status --username admin --password secret
    """
    config = load_config(config_path) if config_path else Config()
    table, settings = input_table(arguments)
    context = DeviceContext(config.state_dir, time.time, is_one_read=True)
    try:
        answers = asyncio.run(read_once(settings, context, MAX_READ_SECONDS, with_hints=True))
    except OSError as error:
        raise UserError(f"The input cannot be opened: {error}") from None
    for answer in answers:
        if answer.error:
            cause = printable(str(answer.error) or type(answer.error).__name__)
            raise UserError(f"The device {answer.address} cannot be read: {cause}")
    try:
        rows = list(_rows(config, [one for answer in answers for one in answer.delivered]))
    except BadMessageError as error:
        raise UserError(f"The device's answer cannot be read: {error}") from None
    hints = [hint for answer in answers for hint in answer.hints]
    pasted = tomlkit.dumps({"input": [with_secrets_hidden(table, settings)]})
    if as_json:
        click.echo(orjson.dumps({"readings": rows, "hints": hints, "config": pasted}))
        return
    for device in dict.fromkeys(row["device"] for row in rows):
        own = [row for row in rows if row["device"] == device]
        click.echo(printable(f"Device {device}, on the topic {own[0]['topic']}"))
        print_rows([_for_table(row) for row in own], _COLUMNS, "table")
    if not rows:
        click.echo("The device answers, but it gave no value.")
    for hint in hints:
        click.echo(f"\nHint: {printable(hint)}")
    click.echo(f"\nAdd this to the config:\n\n{pasted}", nl=False)


def _rows(config: Config, delivered: Sequence[PointUpdate | Message]) -> Iterator[dict[str, Any]]:
    runtime = open_runtime(config.runtime)
    reader = MessageReader(config, runtime)
    scorer = Scorer(config.trust, runtime, config.vocabulary)
    for sample, meanings in (one for item in delivered for one in reader.explain(item)):
        scorer.score(sample)
        columns = zip(sample.layout.fields, sample.values, sample.judgements, meanings, strict=True)
        for at, (field, value, judgement, meaning) in enumerate(columns):
            yield {
                "device": sample.device,
                "topic": sample.topic,
                "time": format_time(sample.time),
                "name": meaning.name,
                **field._asdict(),
                "value": value,
                "quality": "bad" if at in sample.bad_quality else "good",
                "verdict": judgement.verdict,
                "reason": judgement.reason,
                "why": meaning.why,
            }


def _for_table(row: dict[str, Any]) -> dict[str, Any]:
    """The row with a note on what is in doubt, and without cells that only repeat the name."""
    note = None
    if row["verdict"] == "untrusted" and row["quality"] == "good":
        note = f"untrusted: {row['reason']}"
    elif row["unit_doubtful"] or row["unit_guessed"]:
        note = "unit doubtful" if row["unit_doubtful"] else "unit guessed"
    channel = None if row["attribute"] == "other" else row["channel"]
    return row | {"note": note, "channel": channel}
