"""Works out what the columns of a recording's table hold: times, the source, or fields.

A wide table has a column for each field. A long table has a row for each value, which other columns
name. The interpreter understands a row of name, value and unit as it stands, so only two long forms
are rewritten here: InfluxDB's, and one whose sensor column names the quantity.
"""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

from sensegate_common.errors import UserError
from sensegate_edge.core.readings import Place
from sensegate_edge.formats.table import Table
from sensegate_edge.formats.table_annotations import field_names
from sensegate_edge.formats.table_headers import TIME_COLUMN, Header, match_column
from sensegate_models.attributes.lexicon import terms
from sensegate_models.attributes.units import parse_unit

_DEVICE = r"(device|sensor|mote|node|station|meter|gerät|geraet)(id|name)?|deveui"
# With no such column, one of these is the device if it differs between rows.
_NEAR_DEVICE = r"(location|site|logger|host)(id|name)?|serial(number)?|mac(address)?"
_VALUE = r"value|val|reading|wert|messwert|valeur|valor|valore|waarde"
_UNIT = r"units?|uom|einheit|unité|unidad|unità|eenheid"
_INFLUX_COLUMNS = ("column_1", "result", "table", "_start", "_stop")
_INFLUX_VALUE_FIELDS = ("value", "state", "mean", "last")  # the measurement names these
_DATE_PARTS = (r"year|yyyy|yy", r"month|mm|mo", r"day|dd", r"hour|hh|hr", r"minute|min|mn")
_DATE = re.compile(
    r"^(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d{4}|\d\d))([T ]|$)"
    r"|\b[A-Za-z]{3,9}[ -](\d\d?,? )?\d{4}\b"
)
_TIME_OF_DAY = re.compile(r"\d\d?:\d\d(:\d\d([.,]\d+)?)? ?([AaPp][Mm]|Z|[+-]\d\d:?\d\d)?")

Fields = dict[str, Any]


class ColumnRoles(NamedTuple):
    """What the columns under one header hold, by index."""

    times: list[int]
    device: list[int]  # several are joined by slashes
    source: list[int | None]  # the topic and the parts of the place
    read_fields: Callable[[list[str]], Fields]  # raises UserError for an ambiguous number

    def time_text(self, cells: list[str]) -> str:
        """A row's time, from however many cells hold it."""
        parts = [cells[at] for at in self.times]
        if len(parts) < 3:
            return " ".join(parts)
        return "{}-{}-{} {:0>2}:{:0>2}".format(*parts, 0, 0)


def find_roles(
    table: Table, header: Header, first: list[str], time_column: str | None, device: str | None
) -> ColumnRoles:
    """`first` is the first row under the header. The user may have named the last two columns."""
    columns = header.columns
    times = [table.column(time_column, columns)] if time_column else _times(table, columns, first)
    source = [match_column(columns, key) for key in ("topic", *Place._fields)]
    named = table.column(device, columns) if device else match_column(columns, _DEVICE)
    devices = [] if named is None else [named]
    others = [at for at in range(len(columns)) if at not in (*times, *source, *devices)]
    others = [at for at in others if columns[at] not in table.given_once]
    if "_time" in columns:
        others = [at for at in others if columns[at] not in _INFLUX_COLUMNS]
    if "_field" in columns and "_value" in columns:
        tags = [at for at in others if not columns[at].startswith("_")]
        if not devices and match_column(columns, "room") is None:
            entity = match_column(columns, "entityid")
            devices, tags = tags if entity is None else [entity], []
        read_fields = _influx(table, columns, devices, tags)
        return ColumnRoles(times, devices, source, read_fields)
    if not devices and match_column(columns, "room") is None:
        near = match_column(columns, _NEAR_DEVICE)
        if near is not None and near in others and table.varies(columns[near]):
            devices = [others.pop(others.index(near))]
    names = field_names(columns, header.units, header.statistics)
    key = match_column(columns, "id")
    if (
        key is not None
        and key in others
        and times
        and table.numbers_rows(columns[key], [columns[at] for at in times])
    ):
        names[key] = "row_number"  # as `id`, it would make each row a device
    read_fields = _wide(table, [(at, names[at]) for at in others])
    value, unit = match_column(columns, _VALUE), match_column(columns, _UNIT)
    if named is not None and value is not None and {*others} <= {value, unit}:
        read_fields = _named_by_sensor(table, named, value, unit, read_fields)
    return ColumnRoles(times, devices, source, read_fields)


def _times(table: Table, columns: tuple[str, ...], first: list[str]) -> list[int]:
    """The column of times, those of dates and of times of day, or one for each part of a time."""
    stamp = match_column(columns, TIME_COLUMN)
    dates = [at for at, cell in enumerate(first) if _DATE.search(cell)][:1]
    if stamp is not None and not _TIME_OF_DAY.fullmatch(first[stamp]):
        if not (dates and _is_time_since_boot(first[stamp])):
            return [stamp]
    elif not dates:
        parts = [match_column(columns, pattern) for pattern in _DATE_PARTS]
        found = [at for at in parts[: [*parts, None].index(None)] if at is not None]
        if len(found) >= 3 and len(first[found[0]]) == 4 and stamp is None:
            return found
        if stamp is not None:
            raise UserError(f"{table.path} has times of day but no dates. Add a column of dates.")
    if dates and ":" not in first[dates[0]]:
        return dates + [at for at, cell in enumerate(first) if _TIME_OF_DAY.fullmatch(cell)][:1]
    return dates


def _is_time_since_boot(cell: str) -> bool:
    """A count from 1970 has ten digits in seconds, and three more for each smaller unit."""
    whole = re.split("[.,]", cell)[0]
    return whole.isdigit() and not (whole[0] in "12" and len(whole) in (10, 12, 13, 14, 16, 19))


def _wide(table: Table, named: list[tuple[int, str]]) -> Callable[[list[str]], Fields]:
    value = table.value
    return lambda cells: {name: got for at, name in named if (got := value(cells[at])) is not None}


def _named_by_sensor(
    table: Table, sensor: int, value: int, unit: int | None, plain: Callable[[list[str]], Fields]
) -> Callable[[list[str]], Fields]:
    """For rows such as "Kitchen temperature, 21.5, °C"."""

    def read(cells: list[str]) -> Fields:
        if not _names_a_quantity(cells[sensor]):
            return plain(cells)
        return _field(cells[sensor], "" if unit is None else cells[unit], table.value(cells[value]))

    return read


def _influx(
    table: Table, columns: tuple[str, ...], devices: list[int], tags: list[int]
) -> Callable[[list[str]], Fields]:
    """Tags that tell a device's series apart become the field's parents, and so its channel."""
    field, value = columns.index("_field"), columns.index("_value")
    measurement, entity = (match_column(columns, name) for name in ("measurement", "entityid"))
    unit = match_column(columns, _UNIT)
    series = [
        columns[at] for at in (*devices, field, match_column(columns, "room")) if at is not None
    ]
    parents = [
        at
        for at in (*tags, measurement)
        if at is not None and at != unit and entity is None and table.varies(columns[at], series)
    ]

    def read(cells: list[str]) -> Fields:
        name, stated = cells[field], "" if unit is None else cells[unit]
        if name in _INFLUX_VALUE_FIELDS and measurement is not None:
            name = cells[measurement if entity is None else entity]
            if entity is not None and parse_unit(cells[measurement]):  # Home Assistant's schema
                stated = cells[measurement]
        fields = _field(name, stated, table.value(cells[value]))
        for at in reversed(parents):
            fields = {cells[at]: fields} if fields and cells[at] not in ("", name) else fields
        return fields

    return read


def _field(name: str, unit: str, value: object) -> Fields:
    return {} if value is None else {f"{name} ({unit})" if unit else name: value}


@lru_cache(maxsize=1024)
def _names_a_quantity(name: str) -> bool:
    return any(term.concept.startswith("topic.") and len(term.word) > 1 for term in terms(name))
