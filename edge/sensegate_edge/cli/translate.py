"""`sensegate-edge translate`: decodes and scores messages, and prints their readings.

It uses the agent's own stages with a policy that hides nothing, and stores nothing.
"""

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any, TypeVar

import click
import orjson

from sensegate_common.errors import UserError
from sensegate_edge.cli.message_reader import MessageReader
from sensegate_edge.cli.options import FILE
from sensegate_edge.cli.recording_options import date_order_option, format_option
from sensegate_edge.config import Config, load_config
from sensegate_edge.core.readings import BadMessageError, Message, Released
from sensegate_edge.core.text import printable, valid_text
from sensegate_edge.core.timestamps import DateOrder, format_time
from sensegate_edge.formats.encoders import FormatName, open_format
from sensegate_edge.formats.recording import Recording, Unreadable
from sensegate_edge.inputs.file.content import kind_of
from sensegate_edge.pipeline.interpret.explanations import describe, in_words
from sensegate_edge.pipeline.places import Places
from sensegate_edge.pipeline.release import PrivacySettings, ReleaseStage
from sensegate_edge.pipeline.score import Scorer
from sensegate_edge.pipeline.timing.repeats import Repeats
from sensegate_models.attributes.vocabulary import Vocabulary
from sensegate_models.runtimes import open_runtime

_Result = TypeVar("_Result")


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, allow_dash=True), default="-")
@click.option("--topic", help="The topic that the message came on.")
@format_option
@date_order_option
@click.option(
    "--each-line", is_flag=True, help="FILE is a recording of many messages, as a table is."
)
@click.option(
    "--explain", is_flag=True, help="Show each field's meaning, unit, confidence and why."
)
@click.option("--json", "as_json", is_flag=True, help="With --explain, print JSON, for scripts.")
@click.option("--config", "config_path", type=FILE, help="Use this agent's zone, places and rules.")
def translate(
    file: str,
    topic: str | None,
    format_name: FormatName,
    date_order: DateOrder | None,
    each_line: bool,
    explain: bool,
    as_json: bool,
    config_path: Path | None,
) -> None:
    """Print the readings of one message, from FILE or standard input. Nothing is stored.

    \b
    Example:
      echo '{"temp": 21.5, "co2": 612}' | sensegate-edge translate --topic sensors/lab-7
    """
    config = load_config(config_path) if config_path else Config()
    topic = topic and valid_text(topic)
    recording = Recording(config.zone, time.time(), topic, date_order=date_order)
    each_line = each_line or kind_of(file) == "table"
    lines: Iterable[Message | Unreadable]
    if not each_line:
        with click.open_file(file, "rb") as source:
            lines = [Message(topic or "", source.read(), recording.start)]
    elif file == "-":
        lines = recording.read_lines(sys.stdin.buffer)
    else:
        lines = recording.read(Path(file))

    runtime = open_runtime(config.runtime)
    reader = MessageReader(config, runtime)
    if not each_line:
        reader.interpreter.sources.on_skipped = lambda kind: click.echo(
            f"The message has no readings. Its topic is one of the kind: {kind}.", err=True
        )
    if explain:
        explained = _read_each(lines, each_line, partial(_explain, reader, config.vocabulary))
        _print_explanations([row for rows in explained for row in rows], as_json)
        return
    scorer = Scorer(config.trust, runtime, config.vocabulary)
    stage = ReleaseStage(PrivacySettings(privacy="4444"), config.zone, config.vocabulary, b"")
    places, repeats = Places(config.place), Repeats()

    def releases() -> Iterator[Released]:
        for samples in _read_each(lines, each_line, reader.interpret):
            for sample in samples:
                sample.place = places.locate(sample.topic, sample.device, sample.place)
                scorer.score(sample)
                repeats.count(sample)
            yield from stage.at_once(samples)

    sys.stdout.buffer.writelines(open_format(format_name).stream(releases()))


def _read_each(
    lines: Iterable[Message | Unreadable], is_recording: bool, read: Callable[[Message], _Result]
) -> Iterator[_Result]:
    """Apply `read` to each message. In a recording, a bad one is reported and skipped."""
    number = rejected = 0
    for number, line in enumerate(lines, 1):
        try:
            if isinstance(line, Unreadable):
                raise BadMessageError(line.reason)
            yield read(line)
        except BadMessageError as error:
            if not is_recording:
                raise UserError(f"The message cannot be read: {error}") from None
            click.echo(f"message {number} set aside: {error}", err=True)
            rejected += 1
    if rejected == number:
        raise UserError("The recording holds no message that can be read.")


def _explain(
    reader: MessageReader, vocabulary: Vocabulary, message: Message
) -> list[dict[str, Any]]:
    return [
        describe(meaning._replace(path=field.path or ""), vocabulary)
        | {"time": format_time(sample.time), "channel": field.channel, "value": value}
        for sample, meanings in reader.explain(message)
        for field, value, meaning in zip(sample.layout.fields, sample.values, meanings, strict=True)
    ]


def _print_explanations(rows: list[dict[str, Any]], as_json: bool) -> None:
    if as_json:
        click.echo(orjson.dumps(rows))
        return
    for (device, when), group in groupby(rows, itemgetter("device", "time")):
        click.echo(f"{printable(device)} at {when}")
        for row in group:
            place = printable(row["path"] or row["name"])
            click.echo(f"  {place} = {row['value']!r}\n      {in_words(row)}")
