"""Hands over the values of one device's objects, from polls and from COV notifications."""

import asyncio
from collections.abc import Callable, Sequence
from math import isclose

from sensegate_edge.core.points import PointSet, PointUpdate
from sensegate_edge.core.readings import Value
from sensegate_edge.inputs.bacnet.objects import BacnetObject, State
from sensegate_edge.inputs.bacnet.reader import Reader
from sensegate_edge.inputs.bacnet.services import ObjectId, Results
from sensegate_edge.inputs.bacnet.subscriptions import PROCESS_IDENTIFIER, Subscriptions
from sensegate_edge.inputs.devices import Deliver

_VALUE_BYTES = 36  # of an answer, for an object's value, flags, reliability and units
_BATCH_SECONDS = 0.25  # notifications that come within this time make one update
_LARGE_STEP = 0.25  # of the larger value
_MISSING = State(None)


class Values:
    """The latest state of each object that one discovery found.

    An object is left to its subscription only once a notification has shown that this works, and
    only until a poll finds a change that was not notified. That covers a device that forgets its
    subscriptions, a firewall that drops them, and a large COV increment.

    Attributes:
        problems: Why each object that has no value has none.
        units_changed: An object has other units than its point, and gives no value meanwhile.
    """

    def __init__(
        self,
        reader: Reader,
        point_set: PointSet,
        objects: Sequence[BacnetObject],
        deliver: Deliver,
        now: Callable[[], float],
    ) -> None:
        self.reader, self.point_set, self.objects = reader, point_set, objects
        self.subscriptions: Subscriptions | None = None
        self.problems: dict[int, str] = {}
        self.units_changed: set[int] = set()
        self._deliver, self._now = deliver, now
        self._positions = {each.id: position for position, each in enumerate(objects)}
        self._states = [_MISSING] * len(objects)
        self._notifying: set[int] = set()
        self._notified_during_read: set[int] = set()
        self._batch: dict[int, State] = {}
        self._batch_timer: asyncio.TimerHandle | None = None

    async def poll(self, is_full: bool) -> None:
        """Read the objects that no subscription covers, or in a full poll all of them."""
        with_units = is_full or self.reader.reads_multiple  # otherwise each costs a request
        wanted = [at for at in range(len(self.objects)) if is_full or not self._is_covered(at)]
        for part in self.reader.parts(wanted):
            self._notified_during_read.clear()
            selections = [self.objects[at].selection(with_units) for at in part]
            results = await self.reader.read(selections, _VALUE_BYTES)
            self._flush()
            states = {}
            for at in part:
                if self.objects[at].units_differ(results):
                    self.units_changed.add(at)
                elif at in self._notified_during_read:
                    continue  # the notification may be the newer
                if self._update(at, results):
                    self._notifying.discard(at)
                states[at] = self._states[at]
            self._send(states)
        self._flush()

    def on_notification(self, process: int, object_id: ObjectId, results: Results) -> None:
        at = self._positions.get(object_id)
        if process != PROCESS_IDENTIFIER or at is None:
            return
        before = self._states[at].value
        has_changed = self._update(at, results)
        # A notification has no units. After a large step, the next poll reads them.
        if self._states[at].value is None or _is_large_step(before, self._states[at].value):
            self._notifying.discard(at)
        else:
            self._notifying.add(at)
        if has_changed:  # a new or renewed subscription repeats the last value
            if at in self._batch:
                self._flush()
            self._batch[at] = self._states[at]
            self._notified_during_read.add(at)
            if self._batch_timer is None:
                loop = asyncio.get_running_loop()
                self._batch_timer = loop.call_later(_BATCH_SECONDS, self._flush)

    async def close(self) -> None:
        self._flush()
        if self.subscriptions:
            await self.subscriptions.close()

    def _is_covered(self, at: int) -> bool:
        return (
            at in self._notifying
            and self.subscriptions is not None
            and self.subscriptions.is_active(self.objects[at].id)
        )

    def _update(self, at: int, results: Results) -> bool:
        """Returns whether the object's state has changed."""
        state = _MISSING if at in self.units_changed else self.objects[at].state(results)
        if state.value is None:
            self.problems[at] = self.objects[at].problem(results)
        else:
            self.problems.pop(at, None)
        before, self._states[at] = self._states[at], state
        return state != before

    def _flush(self) -> None:
        if self._batch_timer:
            self._batch_timer.cancel()
        batch, self._batch, self._batch_timer = self._batch, {}, None
        self._send(dict(sorted(batch.items())))

    def _send(self, states: dict[int, State]) -> None:
        """Every value is held, since each poll reads all that no subscription covers."""
        if states:
            self._deliver(
                PointUpdate(
                    self.point_set,
                    [state.value for state in states.values()],
                    self._now(),
                    positions=None if len(states) == len(self.objects) else tuple(states),
                    bad_quality=[at for at, state in enumerate(states.values()) if state.is_bad],
                    is_held=True,
                )
            )


def _is_large_step(before: Value, after: Value) -> bool:
    if not (isinstance(before, float) and isinstance(after, float)):
        return False
    return not isclose(before, after, rel_tol=_LARGE_STEP)
