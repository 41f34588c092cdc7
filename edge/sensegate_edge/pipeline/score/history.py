"""One stream's recent readings, on the window model's grid."""

from array import array
from math import nan

import numpy as np

from sensegate_models.network import Floats
from sensegate_models.sensor_trust.windows import HISTORY_WINDOWS, SLOT_SECONDS, WINDOW_SLOTS

CLOSED_SLOTS = HISTORY_WINDOWS * WINDOW_SLOTS
KEPT_SLOTS = CLOSED_SLOTS + WINDOW_SLOTS  # and the window that is still open
_EMPTY = array("f", [nan]) * KEPT_SLOTS


class History:
    __slots__ = ("newest", "values")

    def __init__(self, newest: int = 0, values: bytes = _EMPTY.tobytes()) -> None:
        self.newest = newest  # the slot of the last value, counted from 1970
        self.values = array("f", values)

    def record(self, time: float, value: float) -> None:
        ahead = int(time // SLOT_SECONDS) - self.newest
        if ahead > 0 or ahead < -WINDOW_SLOTS:
            self.newest += ahead
            # When the clock is set back, what we hold is in its future, and all of it goes.
            shift = ahead if 0 < ahead < KEPT_SLOTS else KEPT_SLOTS
            self.values = self.values[shift:] + _EMPTY[:shift]
        self.values[-1] = value

    def before(self, window: int) -> Floats:
        """A copy of the windows that come before this one."""
        slots = np.full(CLOSED_SLOTS, nan, np.float32)
        start = self._position(window - HISTORY_WINDOWS)
        first, end = max(start, 0), min(start + CLOSED_SLOTS, KEPT_SLOTS)
        if first < end:
            slots[first - start : end - start] = self.values[first:end]
        return slots.reshape(HISTORY_WINDOWS, WINDOW_SLOTS)

    def erase(self, first_window: int, end_window: int) -> None:
        first, end = (max(self._position(window), 0) for window in (first_window, end_window))
        np.frombuffer(self.values, np.float32)[first:end] = nan

    def _position(self, window: int) -> int:
        return window * WINDOW_SLOTS - self.newest + KEPT_SLOTS - 1
