"""Parses numbers written with a decimal point or comma, and with thousands separators."""

import re
from math import isfinite
from typing import Literal

import numpy as np

DecimalMark = Literal[".", ","]

_GROUPING = " '’\u00a0\u202f"
_OTHER_MARK: dict[DecimalMark, str] = {".": ",", ",": "."}
_SPELLINGS = {
    mark: re.compile(
        rf"[-+−]?(([1-9]\d{{0,2}}([{other}{_GROUPING}]\d{{3}})+|\d+)([{mark}]\d*)?|[{mark}]\d+)"
        r"([eE][-+]?\d+)?",
        re.ASCII,
    )
    for mark, other in _OTHER_MARK.items()
}
_TO_PLAIN = {
    ".": str.maketrans("−", "-", "," + _GROUPING),
    ",": str.maketrans("−,", "-.", "." + _GROUPING),
}
_MAX_NUMBER_LENGTH = 64


def read_number(text: str, mark: DecimalMark) -> float | int | None:
    """The finite number that the text spells with this decimal mark, if it spells one."""
    if len(text) > _MAX_NUMBER_LENGTH or not _SPELLINGS[mark].fullmatch(text):
        return None
    plain = text.translate(_TO_PLAIN[mark])
    if plain.lstrip("+-").isdigit():
        whole = int(plain)
        return whole if abs(whole) < 2**63 else None  # anything longer is an identifier
    number = float(plain)
    return number if isfinite(number) else None


def possible_numbers(text: str) -> dict[DecimalMark, float | int]:
    """What the text means under each decimal mark that fits it."""
    return {mark: n for mark in _SPELLINGS if (n := read_number(text, mark)) is not None}


def shorten_float32(value: float) -> float:
    """The shortest decimal of a 32-bit float: 21.3, which would otherwise be 21.299999237."""
    return float(str(np.float32(value)))
