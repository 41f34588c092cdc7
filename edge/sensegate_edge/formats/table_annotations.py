"""Reads what a logger's export says about its columns, apart from their names.

Campbell Scientific's TOA5 has a row of units and a row of statistics below the names. HOBOware
writes the time zone and serial numbers into the names. InfluxDB puts annotations above them.
"""

import re
from collections.abc import Iterable, Sequence
from datetime import UTC, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo

from sensegate_edge.core.timestamps import DateOrder, parse_time
from sensegate_models.attributes.units import parse_unit

_PREAMBLES = frozenset(("toa5", "toaci1", "#group", "#datatype", "#default"))
_NO_UNIT = frozenset(("ts", "rn", "-", "--", "[]", "[-]", "()", "(-)", "none", "unit", "units"))
_STATISTICS = frozenset(
    ("smp", "avg", "min", "max", "tot", "std", "tmn", "tmx", "wvc", "smm", "med", "mean", "sum")
)
_SERIAL_NUMBERS = re.compile(
    r" ?\(LGR S/N: [^,)]*(?:, SEN S/N: ([^,)]*))?(?:, LBL: ([^)]*))?\)$", re.I
)
_DAY, _MONTH, _YEAR = "(?:dd?|tt|jj|gg)", "mm?", "(?:yy|jj|aa){1,2}"
_DATE_PATTERNS: dict[DateOrder, re.Pattern[str]] = {
    "day-first": re.compile(rf"\b{_DAY}[-/.]{_MONTH}[-/.]{_YEAR}", re.IGNORECASE),
    "month-first": re.compile(rf"\b{_MONTH}[-/.]{_DAY}[-/.]{_YEAR}", re.IGNORECASE),
}
_OFFSET = re.compile(r"(?<![a-z])(?:GMT|UTC)[ _]?([-+−]?) ?(\d\d?)(?:[:.]?([0-5]\d))?(?!\d)", re.I)
_UTC = re.compile(r"(?<![a-z])(?i:utc|gmt|zulu)(?![a-z])|UTC|GMT|Utc|^(?i:gps|utc)")
_ZONE_NAME = re.compile(r"\b[A-Z][a-z]+(?:/[A-Z][\w-]+){1,2}")
_ZONE_ABBREVIATION = re.compile(r"[(\[,] ?([A-Z]{2,3}[TZ])(?: ?/ ?([A-Z]{2,3}[TZ]))?\b")
# A pair such as "EST/EDT" says that the times follow daylight saving.
_ZONES_WITH_DAYLIGHT_SAVING = {
    "EDT": "America/New_York", "CDT": "America/Chicago", "MDT": "America/Denver",
    "PDT": "America/Los_Angeles", "BST": "Europe/London", "WEST": "Europe/Lisbon",
    "CEST": "Europe/Berlin", "MESZ": "Europe/Berlin", "EEST": "Europe/Athens",
    "AEDT": "Australia/Sydney",
}  # fmt: skip
_ZONE_LABEL = re.compile(r"time ?_?zone|zeitzone|fuseau horaire|zona horaria", re.IGNORECASE)


def is_preamble(cells: Sequence[str]) -> bool:
    """Whether a row describes the file. It may be as wide as the row of names below it."""
    first = cells[0].lstrip("\ufeff").strip('"').casefold()
    return first in _PREAMBLES or first.startswith("sep=")


def is_units_row(cells: Sequence[str]) -> bool:
    """Whether at least half of a row's filled cells are units, or formats of a time."""
    filled = [cell for cell in cells if cell and cell.casefold() not in _NO_UNIT]
    stated = sum(
        bool(parse_unit(cell) or stated_order(cell) or _UTC.match(cell)) for cell in filled
    )
    return 2 * stated >= len(filled)


def is_statistics_row(cells: Sequence[str]) -> bool:
    """Whether a row says how each column was sampled, as in "Avg" or "Tot"."""
    return all(cell.casefold() in _STATISTICS for cell in cells if cell)


def field_names(
    columns: Sequence[str], units: Sequence[str], statistics: Sequence[str]
) -> list[str]:
    """The name under which each column is interpreted, such as "BP (mmHg)"."""
    plain = [_SERIAL_NUMBERS.sub("", column) for column in columns]
    names = []
    for at, (column, name) in enumerate(zip(columns, plain, strict=True)):
        if (serials := _SERIAL_NUMBERS.search(column)) and plain.count(name) > 1:
            name = f"{serials[2] or serials[1] or at} {name}"
        if _cell(statistics, at).casefold() in ("tot", "sum"):  # over the row's interval alone
            name = re.sub(r"(?i)_tot$", "", name) + "_delta"
        if _cell(statistics, at).casefold() == "std":  # its unit is the quantity's
            name = re.sub(r"(?i)_std$", "", name) + "_stddev"
        unit = _cell(units, at)
        if unit and unit.casefold() not in _NO_UNIT and not name.endswith(f" {unit}"):
            name += f" ({unit[1:-1] if unit[0] in '[(' and unit[-1] in '])' else unit})"
        names.append(name)
    return names if len(set(names)) == len(names) else [f"{n} {at}" for at, n in enumerate(names)]


def stated_order(text: str) -> DateOrder | None:
    """The order of day and month in a format such as "Date (dd/mm/yyyy)"."""
    return next((order for order, pattern in _DATE_PATTERNS.items() if pattern.search(text)), None)


def stated_zone(text: str) -> tzinfo | None:
    """The zone in a name such as "Date Time, GMT-05:00". Raises ValueError for a wrong offset."""
    if name := _ZONE_NAME.search(text):
        try:
            return ZoneInfo(name[0])
        except (KeyError, OSError):
            pass  # as in "Date/Time"
    if abbreviation := _ZONE_ABBREVIATION.search(text):
        if abbreviation[2]:
            known = filter(None, map(_ZONES_WITH_DAYLIGHT_SAVING.get, abbreviation.groups()))
            return next(map(ZoneInfo, known), None)
        if abbreviation[1] != "GMT":
            try:
                return timezone(
                    timedelta(seconds=-parse_time(f"1970-01-01 0:00 {abbreviation[1]}", UTC))
                )
            except ValueError:
                return None  # such as LST for local standard time, so the config's zone applies
    if offset := _OFFSET.search(text):
        size = timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0))
        if size and not offset[1]:
            raise ValueError("the offset has no sign")
        return timezone(size if offset[1] == "+" else -size)
    return UTC if _UTC.search(text) else None


def zone_in_titles(rows: Sequence[Sequence[str]]) -> tzinfo | None:
    """The zone that the rows above the names give after, beside or below a label for it."""
    for number, cells in enumerate(rows):
        for at, cell in enumerate(cells):
            if label := _ZONE_LABEL.search(cell):
                below = _cell(rows[number + 1], at) if rows[number + 1 :] else ""
                texts = cell[label.end() :].lstrip(" :="), _cell(cells, at + 1), below
                if zone := _first_zone(f"({text})" for text in texts):
                    return zone
    return None


def _first_zone(texts: Iterable[str]) -> tzinfo | None:
    return next(filter(None, map(stated_zone, texts)), None)


def _cell(cells: Sequence[str], at: int) -> str:
    return cells[at] if at < len(cells) else ""
