"""The protocol of an alert source, which watches scored readings and raises or clears alerts."""

from collections.abc import Callable, Container, Iterable, Sequence
from typing import NamedTuple, Protocol, runtime_checkable

from sensegate_edge.core.alerts import Alert
from sensegate_edge.core.readings import Matches, Sample
from sensegate_edge.pipeline.context import AgentContext
from sensegate_edge.pipeline.score import Scorer
from sensegate_edge.pipeline.settings import PipelineSettings
from sensegate_edge.pipeline.task import Task


class AlertContext(NamedTuple):
    """The one argument of an alert source's constructor."""

    agent: AgentContext
    settings: PipelineSettings
    scorer: Scorer
    open_alerts: Callable[[], Iterable[Alert]]  # of every source; they outlast a restart
    tasks: Sequence[Task] = ()
    # Each device and attribute that a correction has replaced. No reading will clear its alerts.
    corrected: Container[tuple[str, str | None]] = ()


class AlertSource(Protocol):
    """The pipeline polls it for alerts."""

    @property
    def due(self) -> float:
        """The time from which `poll` should be called. It is checked before each message.

        A source that only reacts to samples gives 0 while it has alerts to report, or else inf.
        """

    def poll(self, now: float) -> list[Alert]:
        """The alerts to raise or clear. Raising one that is open already has no effect."""


@runtime_checkable
class Observer(Protocol):
    """An alert source that is shown each sample (one device's readings at an instant)."""

    def observe(self, sample: Sample) -> None:
        """Look at a sample that has been scored. If its `earliest` is 0, it may be of any age."""


@runtime_checkable
class Stateful(Protocol):
    """An alert source that keeps something of devices, beyond the alerts that are open."""

    def save(self) -> None:
        """Add its state to the journal's next commit, if that has changed."""

    def forget(self, matches: Matches) -> None:
        """Drop what it knows of the matching devices."""
