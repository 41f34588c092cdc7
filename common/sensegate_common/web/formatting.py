"""Formats times, values and places for the web pages. Times are seconds since the Unix epoch."""

import math
import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_AGE_UNITS = ((86400, "d"), (3600, "h"), (60, "min"), (1, "s"))
_MAX_CLOCK_SKEW_SECONDS = 60
_MAX_EXACT_DIGITS = 12  # a float with more is the result of arithmetic, such as a mean
# A measured value with both more digits and more decimals is a mean, or was converted.
_MAX_MEASURED_DIGITS, _MAX_MEASURED_DECIMALS = 7, 4
_NEVER_ROUNDED = ("latitude", "longitude", "other")
# What false and true mean, for each attribute that is a state.
STATE_WORDS = {
    "contact": ("closed", "open"),
    "occupancy": ("vacant", "occupied"),
    "leak": ("dry", "wet"),
    "running": ("off", "on"),
    "smoke": ("clear", "smoke"),
    "battery_low": ("normal", "low"),
}


def format_utc(seconds: float | None, pattern: str = "%Y-%m-%d %H:%M") -> str:
    """A time in UTC, by a `strftime` pattern. None gives an empty string."""
    return "" if seconds is None else (_EPOCH + timedelta(seconds=seconds)).strftime(pattern)


def format_rfc3339(seconds: float | None) -> str:
    """A time in UTC, with milliseconds if it has any. None gives an empty string."""
    if seconds is None:
        return ""
    moment = _EPOCH.replace(tzinfo=None) + timedelta(milliseconds=round(seconds * 1000))
    return moment.isoformat(timespec="milliseconds").removesuffix(".000") + "Z"


def format_age(then: float | None, now: float) -> str:
    """How long ago a time was, in its largest whole unit, such as "3 h ago" or "in 2 d"."""
    if then is None:
        return "never"
    if then > now + _MAX_CLOCK_SKEW_SECONDS:
        return f"in {format_duration(then - now)}"
    return f"{format_duration(now - then)} ago" if now - then >= 1 else "now"


def format_duration(seconds: float) -> str:
    """A length of time in its largest whole unit, such as "3 h"."""
    size, unit = next((each for each in _AGE_UNITS if seconds >= each[0]), _AGE_UNITS[-1])
    return f"{seconds // size:,.0f} {unit}"


def format_number(value: float, is_measured: bool = False) -> str:
    """A number with all the digits that a sensor sent, such as "12,345.678".

    A computed one, such as a third, keeps three decimals or five significant digits.
    `is_measured` says that it is a physical quantity, of which a sensor resolves fewer digits.
    """
    if isinstance(value, int):
        return f"{value:,}"
    if not 1e-6 <= abs(value) < 1e15:
        return f"{value + 0:.{_MAX_EXACT_DIGITS}g}"
    digits = Decimal(f"{value:.15g}").normalize()
    is_too_fine = is_measured and digits != round(digits, _MAX_MEASURED_DECIMALS)
    if len(digits.as_tuple().digits) > (_MAX_MEASURED_DIGITS if is_too_fine else _MAX_EXACT_DIGITS):
        decimals = max(3, 4 - math.floor(math.log10(abs(value))))
        digits = round(digits, decimals).normalize()
    return f"{digits:,f}"


def format_value(value: object, attribute: str | None = None, unit: str | None = None) -> str:
    """A reading's value with its unit. A state is a word, and the mean of a state is a share."""
    words = STATE_WORDS.get(attribute or "")
    if value is None:
        return "no value"
    if isinstance(value, bool):
        return (words or ("false", "true"))[value]
    if words and isinstance(value, float) and 0 <= value <= 1:
        return f"{format_number(value * 100)}% {words[True]}"
    if isinstance(value, float) or (unit and isinstance(value, int)):
        text = format_number(value, bool(unit) and attribute not in _NEVER_ROUNDED)
    else:  # a whole number with no unit may be a year or a serial number, so it gets no commas
        text = str(value)
    return f"{text} {unit}" if unit else text


def explain_unknown(attribute: str, value: object, is_label: bool) -> str | None:
    """Why readings like this always have the verdict `unknown`, or None if they can be judged."""
    if attribute == "other":
        return "a field that is not recognised is not judged"
    if is_label or type(value) not in (int, float):
        return "only measured numbers are judged"
    return None


def format_quantity(attribute: str | None, channel: str | None = None) -> str:
    """An attribute and its channel, such as "battery voltage 2" or "pm2.5"."""
    name = re.sub(r"(?<=\d)_(?=\d)", ".", attribute or "").replace("_", " ")
    return " ".join(filter(None, (name, channel)))


def format_place(
    building: str | None, floor: str | None, room: str | None, zone: str | None
) -> str:
    """The known parts of a place, such as "Annex, floor 4, room 413"."""
    parts = (("", building), ("floor ", floor), ("room ", room), ("zone ", zone))
    return ", ".join(label + name for label, name in parts if name)


def shorten(text: str, length: int = 80) -> str:
    """The text, or its start and an ellipsis."""
    return text if len(text) <= length else text[: length - 1] + "…"
