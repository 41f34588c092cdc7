"""Parses the times that operators type in options, such as 7d or 2026-01-31."""

from datetime import UTC, datetime

from sensegate_common.durations import is_duration, parse_duration


def parse_time(text: str) -> datetime:
    """Parse an ISO 8601 time, in UTC if it has no zone, or a duration that means that long ago."""
    try:
        if is_duration(text):
            return datetime.now(UTC) - parse_duration(text)
        found = datetime.fromisoformat(text.strip().upper())
        return found.replace(tzinfo=found.tzinfo or UTC).astimezone(UTC)
    except (ValueError, OverflowError):
        raise ValueError(
            f"{text!r} is not a time such as 7d, 2026-01-31 or 2026-01-31T09:00:00+01:00."
        ) from None
