"""The length of a silence, which is a time during which some alerts are not passed on."""

from datetime import timedelta

from sensegate_common.durations import parse_duration

MAX_SILENCE = timedelta(days=366)


def parse_silence(text: str) -> float:
    """The seconds of an `alerts silence --for` option. Raises ValueError."""
    if not timedelta(0) < (duration := parse_duration(text)) <= MAX_SILENCE:
        raise ValueError(f"Give a time above 0s, and of {MAX_SILENCE.days} days at most.")
    return duration.total_seconds()
