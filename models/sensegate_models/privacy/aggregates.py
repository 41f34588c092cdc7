"""The arithmetic behind aggregates: means, circular means and on/off states.

When a privacy policy hides single readings, the agent sends one such aggregate for each period.
"""

import math
from collections.abc import Sequence

_STATE_WORDS = {
    **dict.fromkeys(("on", "true", "yes", "open", "opened", "occupied", "present"), True),
    **dict.fromkeys(("motion", "detected", "active", "triggered", "alarm", "wet", "leak"), True),
    **dict.fromkeys(("off", "false", "no", "closed", "close", "unoccupied", "vacant"), False),
    **dict.fromkeys(("absent", "clear", "inactive", "idle", "normal", "dry", "none"), False),
    "1": True,
    "0": False,
}


def is_active(state: float | str | None) -> bool | None:
    """Whether a flag, a count or a word says "on". None if it says neither."""
    if isinstance(state, str):
        word = state.strip().lower().replace("_", " ").replace("-", " ")
        negation, _, rest = word.partition(" ")
        if negation in ("no", "not") and rest in _STATE_WORDS:
            return not _STATE_WORDS[rest]
        return _STATE_WORDS.get(word)
    return state > 0 if state is not None and state >= 0 else None


def mean(values: Sequence[float]) -> float:
    """The mean, summed exactly, so that its last digits do not reveal the order of the values."""
    return math.fsum(values) / len(values)


def bearing(east: float, north: float) -> float | None:
    """The direction of a sum of unit vectors, in degrees. None if they cancel out."""
    if math.hypot(east, north) < 1e-9:
        return None
    return round(math.degrees(math.atan2(east, north)), 9) % 360


def circular_mean(degrees: Sequence[float]) -> float | None:
    """The mean of directions in degrees. None if they cancel out."""
    angles = [math.radians(value) for value in degrees]
    return bearing(math.fsum(map(math.sin, angles)), math.fsum(map(math.cos, angles)))
