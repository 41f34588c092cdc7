"""Tracks the time up to which every input has delivered its messages: the watermark.

A bucket, the period of one aggregate, closes only when the watermark has passed it. The watermark
equals the agent's clock while all inputs are up to date, and stands still while one is disconnected
or reading its backlog. It is saved in the journal, so the time for which the agent itself was down
counts too.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from math import inf

import orjson

from sensegate_edge.core.clock import Clock, SystemClock
from sensegate_edge.store.counters import stored_as
from sensegate_edge.store.journal import Journal
from sensegate_edge.store.names import WATERMARKS_SNAPSHOT

log = logging.getLogger(__name__)

MAX_WAIT_SECONDS = 24 * 3600  # how long a running agent holds buckets open for an absent input
_MAX_STARTUP_SECONDS = 3.0  # an input that has not reported by then has left the config
_ANY_INPUT = ""  # stands for the inputs of a journal that has no watermarks yet


@dataclass(slots=True)
class _Heartbeat:
    """When the inputs that were saved as up to date were last so. It changes with most commits."""

    milliseconds: int = stored_as("inputs-up-to-date")


class Watermark:
    """One input's progress. An input whose source queues messages for it reports here."""

    def __init__(
        self, clock: Clock, on_change: Callable[[], None], behind_since: float | None = None
    ) -> None:
        # While the input is away or reading its backlog: when it was last up to date.
        self.behind_since = behind_since
        self.waited = 0.0  # seconds of the agent's running time without any of its backlog
        self.has_reported = False  # since the inputs were last opened
        self._clock, self._on_change = clock, on_change

    def fall_behind(self, since: float = inf) -> None:
        """The input is not connected, so its source is queueing. Call it before each attempt.

        `since` is when the source was last heard from, if the loss was noticed only later.
        """
        if self.behind_since is None:
            self.behind_since = min(since, self._clock.now())
        elif self.has_reported:
            return
        self.has_reported = True
        self._on_change()

    def catch_up(self) -> None:
        """The backlog is in, and from now on messages arrive as they are sent."""
        if self.behind_since is not None or not self.has_reported:
            self.behind_since, self.waited, self.has_reported = None, 0.0, True
            self._on_change()


class Watermarks:
    """The watermarks of all inputs. One instance outlives every reload of the config.

    The inputs of the last run start out behind, so no bucket closes before they have reported, or
    while a command has opened the state of a stopped agent. A replay is not held up by them.

    Args:
        last_arrival: Gives the arrival time of the journal's newest reading, if it has one.
    """

    def __init__(
        self, journal: Journal, clock: Clock, last_arrival: Callable[[], float | None]
    ) -> None:
        self.held_at = inf  # buckets that are due after this time stay open
        self._journal, self._clock = journal, clock
        self._system_clock = clock if isinstance(clock, SystemClock) else None
        self._heartbeat = journal.counters.get(_Heartbeat)
        self._inputs: dict[str, Watermark] = {}
        self._startup_ends: float | None = None
        if saved := journal.load(WATERMARKS_SNAPSHOT):
            for name, (since, waited) in orjson.loads(saved.data).items():
                self._add(name, self.last_up_to_date if since is None else since).waited = waited
        elif self._system_clock and (since := last_arrival()) is not None:
            self._add(_ANY_INPUT, since)
        self._update()
        self.unsaved = False  # whether an input has fallen behind or caught up since `save`

    @property
    def last_up_to_date(self) -> float:
        """The agent's time when an input was last saved as up to date, or else 0."""
        return self._heartbeat.milliseconds / 1000

    def of(self, name: str) -> Watermark:
        """The watermark of an input, by a name that is the same at each start."""
        if name in self._inputs:
            return self._inputs[name]
        unnamed = self._inputs.get(_ANY_INPUT)
        return self._add(name, unnamed.behind_since if unnamed else None)

    def reopen_inputs(self) -> None:
        """The inputs have stopped and are about to be opened, perhaps from another config."""
        for watermark in self._inputs.values():
            if watermark.has_reported:
                watermark.fall_behind()
                watermark.has_reported = False
        self._startup_ends = None
        self._update()

    def note_backlog(self, sent_after: float) -> None:
        """A queued message has arrived, so its input is waited for afresh."""
        for watermark in self._inputs.values():
            if watermark.waited and watermark.behind_since == sent_after:
                watermark.waited = 0.0
                self._update()

    def tick(self, elapsed: float) -> None:
        """Count the seconds that the agent has run, and stop waiting for inputs that are gone."""
        for name, watermark in self._inputs.items():
            if watermark.has_reported and watermark.behind_since is not None:
                before, watermark.waited = watermark.waited, watermark.waited + elapsed
                if before < MAX_WAIT_SECONDS <= watermark.waited:
                    log.warning("Input %s has been away for a day. Buckets close without it.", name)
                    self._update()
        if clock := self._system_clock:
            if self._startup_ends is None:
                self._startup_ends = clock.monotonic() + _MAX_STARTUP_SECONDS
            elif clock.monotonic() >= self._startup_ends:
                self._startup_ends = inf
                for watermark in self._inputs.values():
                    if not watermark.has_reported:
                        watermark.behind_since = None
                self._update()

    def save(self) -> None:
        """Add the inputs' progress to the journal's next commit."""
        reporting = [one for one in self._inputs.values() if one.has_reported]
        if any(one.behind_since is None for one in reporting):
            self._heartbeat.milliseconds = round(self._clock.now() * 1000)
        if self.unsaved or any(one.waited for one in reporting):
            state = {
                name: (one.behind_since, one.waited)
                for name, one in self._inputs.items()
                if one.has_reported or one.behind_since is not None
            }
            self._journal.save(WATERMARKS_SNAPSHOT, orjson.dumps(state))
            self.unsaved = False

    def _add(self, name: str, behind_since: float | None) -> Watermark:
        # A new dictionary, since an input may register while the worker's thread reads the old one.
        self._inputs = self._inputs | {name: Watermark(self._clock, self._update, behind_since)}
        return self._inputs[name]

    def _update(self) -> None:
        self.unsaved = True
        self.held_at = min(
            (
                one.behind_since
                for one in self._inputs.values()
                if one.behind_since is not None
                and one.waited < MAX_WAIT_SECONDS
                and (one.has_reported or self._system_clock)
            ),
            default=inf,
        )
