"""Generates a random value for a synthetic field, from its description in patterns.txt."""

import re
from collections.abc import Callable
from datetime import UTC, datetime
from math import exp, log
from random import Random

from sensegate_models.attributes.field_context import Value

_RANGE = re.compile(r"(-?\d+(?:\.\d+)?)(\.\.|~|:)(-?\d+(?:\.\d+)?)")
_NUMBER = re.compile(r"-?\d+(\.\d+)?")
_INSTANTS = (
    *("%Y-%m-%dT%H:%M:%SZ", "%Y-%m-%dT%H:%M:%S.%f+01:00", "%Y-%m-%d %H:%M:%S"),
    *("%d.%m.%Y %H:%M", "%a, %d %b %Y %H:%M:%S GMT"),
)
_LISTS = {
    "$place": "Kitchen Office Berlin Hall Wohnzimmer Salon Room-12 B2 Warehouse Lyon North Garden",
    "$unit": "°C C % V A W kWh hPa ppm m3 l/min lx m/s mm dB Cel Hz var celsius F",
    "$someone": "alice j.smith Maria user17 kim@example.org",
    "$state": "ok normal auto idle error running ON OFF none heat low high good 1.2.3 v2.1",
}
_ANYTHING = ("0", "0", "1", "true", "false", "0:9", "0:255", "0.01~90000", "-90..90", "$state")


def random_value(description: str, random: Random) -> Value:
    """One value, from any of the space-separated alternatives."""
    choice = random.choice(description.split())
    if choice in _LISTS:
        return random.choice(_LISTS[choice].split())
    if choice in _MAKERS:
        return _MAKERS[choice](random)
    if span := _RANGE.fullmatch(choice):
        low, high = float(span[1]), float(span[3])
        if span[2] == ":":
            return random.randint(int(low), int(high))
        even = span[2] == ".."
        number = random.uniform(low, high) if even else exp(random.uniform(log(low), log(high)))
        return round(number, random.choice((None, 1, 1, 2, 3)))
    if _NUMBER.fullmatch(choice):
        return float(choice) if "." in choice else int(choice)
    return {"true": True, "false": False}.get(choice, choice)


def unknown_word(random: Random) -> str:
    if random.random() < 0.2:  # an abbreviation
        return "".join(random.choices("abcdefghiklmnoprstuvw", k=random.randint(2, 4)))
    syllables = range(random.randint(1, 3))
    stem = "".join(random.choice("bcdfghjklmnprstvwz") + random.choice("aeiou") for _ in syllables)
    return stem + random.choice(("r", "n", "k", "st", "x", "ng", "l", "ck"))


def _epoch(random: Random) -> int:
    return random.randint(1_300_000_000, 2_100_000_000)


def _moment(*forms: str) -> Callable[[Random], str]:
    return lambda random: datetime.fromtimestamp(_epoch(random), UTC).strftime(random.choice(forms))


def _identifier(random: Random) -> str:
    digits = random.randbytes(random.choice((3, 4, 6, 8))).hex()
    numbered = f"{unknown_word(random)}-{random.randint(1, 999)}"
    return random.choice((digits, digits, numbered, str(random.randint(10**5, 10**12))))


_MAKERS: dict[str, Callable[[Random], Value]] = {
    "$epoch": lambda random: _epoch(random) * random.choice((1, 1, 1, 1000, 1000, 10**6, 10**9)),
    "$instant": _moment(*_INSTANTS),
    "$date": _moment("%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y"),
    "$clock": _moment("%H:%M:%S", "%H:%M"),
    "$identifier": _identifier,
    "$mac": lambda random: random.randbytes(6).hex(":"),
    "$ip": lambda random: f"192.0.2.{random.randint(1, 254)}",
    "$product": lambda random: unknown_word(random).title() + random.choice(("", "-200", " 3")),
    "$anything": lambda random: random_value(" ".join((*_ANYTHING, "$product")), random),
}
