import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import get_args

import click

from sensegate_edge.cli.options import FILE
from sensegate_edge.config import Config, load_config
from sensegate_edge.formats.encoders import FormatName, open_format
from sensegate_edge.formats.recording import Recording, Unreadable
from sensegate_edge.pipeline.interpret import Interpreter
from sensegate_edge.pipeline.places import Places
from sensegate_edge.pipeline.release import PrivacySettings, ReleaseStage
from sensegate_edge.pipeline.score import Scorer
from sensegate_edge.readings import BadMessageError, Message
from sensegate_models.errors import UserError
from sensegate_models.runtimes import open_runtime


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, allow_dash=True), default="-")
@click.option("--topic", help="The topic that the message came on.")
@click.option(
    "--to",
    "format_name",
    type=click.Choice(get_args(FormatName), case_sensitive=False),
    default="jsonl",
    show_default=True,
)
@click.option("--each-line", is_flag=True, help="FILE is a recording of many messages.")
@click.option("--config", "config_path", type=FILE, help="Use this agent's time zone and places.")
def translate(
    file: str, topic: str | None, format_name: FormatName, each_line: bool, config_path: Path | None
) -> None:
    """Print the readings of one message, from FILE or standard input. Nothing is stored.

    \b
    Example:
      echo '{"temp": 21.5, "co2": 612}' | sensegate-edge translate --topic sensors/lab-7
    """
    config = load_config(config_path) if config_path else Config()
    recording = Recording(config.zone, time.time(), topic)
    lines: Iterable[Message | Unreadable]
    if not each_line:
        with click.open_file(file, "rb") as source:
            lines = [Message(topic or "", source.read(), recording.start)]
    elif file == "-":
        lines = recording.read_lines(sys.stdin.buffer)
    else:
        lines = recording.read(Path(file))

    runtime, encode = open_runtime(config.runtime), open_format(format_name).encode
    interpreter = Interpreter(runtime, config.zone, config.vocabulary, config.field)
    scorer = Scorer(config.trust, runtime, config.vocabulary)
    stage = ReleaseStage(PrivacySettings(privacy="4444"), config.zone, config.vocabulary, b"")
    places = Places(config.place)
    number = rejected = 0
    for number, line in enumerate(lines, 1):
        try:
            if isinstance(line, Unreadable):
                raise BadMessageError(line.reason)
            samples = interpreter.interpret(line)
        except BadMessageError as error:
            if not each_line:
                raise UserError(f"The message cannot be read: {error}") from None
            click.echo(f"message {number} set aside: {error}", err=True)
            rejected += 1
            continue
        for sample in samples:
            sample.place = places.locate(sample.topic, sample.device, sample.place)
            scorer.score(sample)
        sys.stdout.buffer.writelines(encode(release) + b"\n" for release in stage.at_once(samples))
    if rejected == number:
        raise UserError("The recording holds no message that can be read.")
