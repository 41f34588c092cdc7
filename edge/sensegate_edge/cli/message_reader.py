"""Interprets messages and typed points for the commands that run no agent and store nothing."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import click

from sensegate_edge.config import Config
from sensegate_edge.core.points import PointUpdate
from sensegate_edge.core.readings import Message, Sample
from sensegate_edge.pipeline.interpret import Interpreter
from sensegate_edge.pipeline.interpret.meaning_store import Meaning
from sensegate_edge.pipeline.interpret.points import PointInterpreter
from sensegate_edge.pipeline.interpret.sparkplug import sparkplug_topic
from sensegate_models.runtimes import Runtime

if TYPE_CHECKING:
    from sensegate_edge.pipeline.interpret.sparkplug.reader import SparkplugReader


class MessageReader:
    """Its methods raise BadMessageError for what cannot be read."""

    def __init__(self, config: Config, runtime: Runtime) -> None:
        self.interpreter = Interpreter(
            runtime, config.zone, config.vocabulary, config.field, profiles=config.loaded_profiles
        )
        self._points = PointInterpreter(self.interpreter, config.vocabulary)

    def interpret(self, message: Message) -> list[Sample]:
        """The samples of a message."""
        if sparkplug_topic(message):
            return [sample for sample, _ in self.explain(message)]
        return self.interpreter.interpret(message)

    def explain(self, item: Message | PointUpdate) -> Iterator[tuple[Sample, Sequence[Meaning]]]:
        """Samples, with the meaning of each of their fields."""
        if isinstance(item, PointUpdate):
            samples = self._points.interpret(item, item.envelope())
            meanings = self._points.meanings(item.point_set)
            for sample in samples:
                yield sample, [meanings[field.path or ""] for field in sample.layout.fields]
        elif not (topic := sparkplug_topic(item)):
            yield from self.interpreter.explain(item)
        elif update := self._sparkplug.read(topic, item):
            yield from self.explain(update)

    @cached_property
    def _sparkplug(self) -> "SparkplugReader":
        from sensegate_edge.pipeline.interpret.sparkplug.reader import SparkplugReader

        return SparkplugReader(lambda notice: None, lambda _, reason: click.echo(reason, err=True))
