"""Splits a controller's points into the devices that their names mention, such as its VAV boxes.

Each then has its own name and topic, and so can have its own place.
"""

import re
from collections import defaultdict
from weakref import WeakKeyDictionary

from sensegate_edge.core.points import PointSet, PointUpdate
from sensegate_edge.core.readings import Message
from sensegate_edge.inputs.devices.device import Deliver

_Positions = dict[int, tuple[PointSet, int]]  # each point's subdevice, and its position there


class SubdeviceSplitter:
    """A `Deliver` that passes on one update for each subdevice."""

    def __init__(self, pattern: str, deliver: Deliver) -> None:
        self._find, self._deliver = re.compile(pattern).search, deliver
        self._positions: WeakKeyDictionary[PointSet, _Positions] = WeakKeyDictionary()

    def __call__(self, item: PointUpdate | Message) -> None:
        if isinstance(item, Message):
            self._deliver(item)
            return
        if item.point_set not in self._positions:
            self._positions[item.point_set] = self._split(item.point_set)
        moved, bad = self._positions[item.point_set], set(item.bad_quality)
        positions = item.value_positions()
        indexes: dict[PointSet, list[int]] = defaultdict(list)
        for index, position in enumerate(positions):
            indexes[moved[position][0]].append(index)
        for point_set, own in indexes.items():
            self._deliver(
                PointUpdate(
                    point_set,
                    [item.values[index] for index in own],
                    item.arrival,
                    positions=[moved[positions[index]][1] for index in own],
                    times=item.times and [item.times[index] for index in own],
                    bad_quality=[at for at, index in enumerate(own) if index in bad],
                    is_held=item.is_held,
                )
            )

    def _split(self, whole: PointSet) -> _Positions:
        """A point whose name does not match stays with the controller."""
        members: dict[str, list[int]] = defaultdict(list)
        for position, point in enumerate(whole.points):
            found = self._find(point.name)
            members[re.sub(r"[/+#]", "_", found[0]) if found else ""].append(position)
        moved: _Positions = {}
        for name, positions in members.items():
            level, points = name and f"/{name}", tuple(whole.points[at] for at in positions)
            part = PointSet(whole.topic + level, whole.device + level, whole.origin, points)
            moved |= {position: (part, at) for at, position in enumerate(positions)}
        return moved
