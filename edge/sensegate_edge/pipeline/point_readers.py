"""The pipeline's readers of typed points and of Sparkplug B, each imported at its first use."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from sensegate_edge.core.points import PointUpdate
from sensegate_edge.core.readings import Message, Sample
from sensegate_edge.pipeline.context import AgentContext
from sensegate_edge.pipeline.interpret import Interpreter, sparkplug
from sensegate_edge.pipeline.interpret.sources.availability import Notice
from sensegate_edge.pipeline.rejects import Rejects

if TYPE_CHECKING:
    from sensegate_edge.pipeline.interpret.points import PointInterpreter
    from sensegate_edge.pipeline.interpret.sparkplug.reader import SparkplugReader


class PointReaders:
    """Opens each reader when it is needed, so that an agent without devices loads neither."""

    def __init__(
        self,
        context: AgentContext,
        interpreter: Interpreter,
        rejects: Rejects,
        on_notice: Callable[[Notice], None],
    ) -> None:
        self._context, self._interpreter = context, interpreter
        self._rejects, self._on_notice = rejects, on_notice
        self._points: PointInterpreter | None = None
        self._sparkplug: SparkplugReader | None = None
        if context.journal.snapshot_names(sparkplug.SNAPSHOT):
            self.open_sparkplug()

    def use_interpreter(self, interpreter: Interpreter) -> None:
        """Plan all points again, with this interpreter."""
        self._interpreter, self._points = interpreter, None

    def interpret(self, update: PointUpdate, message: Message) -> list[Sample]:
        """The samples of an update, whose envelope is `message`."""
        if self._points is None:
            from sensegate_edge.pipeline.interpret.points import PointInterpreter

            self._points = PointInterpreter(self._interpreter, self._context.vocabulary)
        return self._points.interpret(update, message)

    def open_sparkplug(self) -> "SparkplugReader":
        """The reader of Sparkplug B, with the births that the journal has."""
        if self._sparkplug is None:
            from sensegate_edge.pipeline.interpret.sparkplug.reader import SparkplugReader

            set_aside = partial(self._rejects.add_message, is_message=False)
            self._sparkplug = SparkplugReader(self._on_notice, set_aside)
            self._sparkplug.restore(self._context.journal, self._context.clock.now())
        return self._sparkplug

    def note_excluded(self, topic: str) -> None:
        """Tell the Sparkplug reader of a message that an input's `exclude` keeps out."""
        if self._sparkplug and (parts := sparkplug.parse_topic(topic)):
            self._sparkplug.skip(parts)

    def save(self, everything: bool) -> None:
        """Hand the journal the Sparkplug reader's snapshots."""
        if self._sparkplug:
            self._sparkplug.save(self._context.journal, self._context.clock.now(), everything)

    def erase(self, matches: Callable[[str, str], bool]) -> None:
        """Forget the Sparkplug births whose device and topic match."""
        if self._sparkplug:
            self._sparkplug.erase(matches)
