"""Parses the durations that people type in options and configs, such as 30m or 1h 30 min."""

import re
from datetime import timedelta

_UNITS = {
    "s|secs?|seconds?": 1,
    "m|mins?|minutes?": 60,
    "h|hrs?|hours?": 3600,
    "d|days?": 86400,
    "w|weeks?": 7 * 86400,
}
_PART = rf"(\d{{1,6}}(?:\.\d+)?) ?({'|'.join(_UNITS)})(?![a-z]) ?"


def is_duration(text: str) -> bool:
    return re.fullmatch(f"(?:{_PART}){{1,4}}", text.strip().lower()) is not None


def parse_duration(text: str) -> timedelta:
    """Parse numbers with the units s, m, h, d or w. Raises ValueError."""
    if not is_duration(text):
        raise ValueError(f"{text!r} is not a duration such as 90s, 30m, 12h or 7d.")
    seconds = (
        float(number) * size
        for number, unit in re.findall(_PART, text.lower())
        for spellings, size in _UNITS.items()
        if re.fullmatch(spellings, unit)
    )
    return timedelta(seconds=sum(seconds))
