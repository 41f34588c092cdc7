"""Repeats the values that a source reports only when they change.

Without this, a point that rests would drop out of aggregates, and its device would seem silent.
"""

from collections.abc import Callable, Iterator
from weakref import WeakKeyDictionary

from sensegate_edge.core.points import PointSet, PointUpdate
from sensegate_edge.core.readings import Value

# By position, each value with whether its quality is bad; and the positions that have just come.
_Held = tuple[dict[int, tuple[Value, bool]], set[int]]


class HeldValues:
    """The last values of subscribed points, for as long as their input keeps their sets."""

    def __init__(self) -> None:
        self._sets: WeakKeyDictionary[PointSet, _Held] = WeakKeyDictionary()

    def note(self, update: PointUpdate, is_handed_over: bool = True) -> None:
        """Take note of an update. If the agent did not get it, `resting` gives its values."""
        if not (update.is_held or update.point_set in self._sets):
            return
        held, fresh = self._sets.setdefault(update.point_set, ({}, set()))
        positions = update.value_positions()
        bad = set(update.bad_quality)
        for index, (position, value) in enumerate(zip(positions, update.values, strict=True)):
            if update.is_held or position in held:
                held[position] = value, index in bad
        (fresh.update if is_handed_over else fresh.difference_update)(positions)

    def clear(self) -> None:
        """Forget the values, because the connection is lost."""
        self._sets.clear()

    def resting(self, now: Callable[[], float]) -> Iterator[PointUpdate]:
        """The held values that have not come since the last call. The source must be alive."""
        for point_set, (held, fresh) in list(self._sets.items()):
            positions = sorted(held.keys() - fresh)
            fresh.clear()
            if positions:
                values = [held[position][0] for position in positions]
                bad = [index for index, position in enumerate(positions) if held[position][1]]
                yield PointUpdate(point_set, values, now(), positions, bad_quality=bad)
