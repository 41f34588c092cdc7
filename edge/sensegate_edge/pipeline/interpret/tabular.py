"""Rewrites tabular data in a message's tree as lists of objects, which schema inference can walk.

It handles a header with rows, parallel arrays of times and values, arrays with a start and a step,
and tuples such as [time, value].
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from sensegate_edge.core.readings import Value
from sensegate_edge.pipeline.interpret import keywords
from sensegate_edge.pipeline.interpret.tree import Node, ValueReader, normalise_key
from sensegate_edge.pipeline.interpret.value_types import (
    NUMBER,
    NUMERAL,
    TEXT,
    as_number,
    repair_text,
)
from sensegate_models.attributes.units import Unit, parse_unit
from sensegate_models.attributes.words import words

ROWS = "#rows"
_MAX_TUPLE_LENGTH = 6
_OFFSETS = {"offset": 1, "offsets": 1, "timeoffset": 1, "dt": 1, "offsetms": 1e-3, "dtms": 1e-3}
_ISO_DURATION = re.compile(r"PT(?:(\d{1,6})H)?(?:(\d{1,6})M)?(?:(\d{1,6})S)?")
_SERIES_TIMES = frozenset((*keywords.TIMES, "t", "date", "dates"))
_ALL_TIMES = frozenset((*keywords.TIMES, *keywords.MAYBE_TIMES)) - {"dt"}
_HEADERS = (*keywords.HEADERS, "fieldnames", "columnnames", "colnames", "channelnames", "titles")
_NOT_SERIES = frozenset((*_HEADERS, *keywords.UNITS, "coordinates")) - {
    "channels",
    "sensors",
}

Column = tuple[str, str | None]  # a name and a unit


class TableContext(NamedTuple):
    """What an object says about the lists below it."""

    step: float | None = None  # the seconds between samples
    columns: Sequence[Column] = ()
    times: Sequence[Node] = ()


def expand_tables(node: Node, reader: ValueReader, above: TableContext) -> TableContext:
    """Rewrite one object's lists in place. Returns the context for the objects below it."""
    _name_coordinates(node)
    lists = {key: items for key, group in node.members.items() if len(items := _items(group)) > 1}
    columns = _header(node, reader) or above.columns
    lists = {key: rows for key, rows in lists.items() if normalise_key(key) not in _NOT_SERIES}
    for key in list(node.members):
        if _apply_header(node, key, columns, reader):
            lists.pop(key, None)
    step = _step(node, reader) or above.step
    series = {key: items for key, items in lists.items() if all(item.is_leaf for item in items)}
    own = next((items for key, items in series.items() if _is_times(key, items, reader)), None)
    times = own or above.times
    if own and len(series) == 1 and not _has_list(node, own):
        series = {}
    if timed := {key: items for key, items in series.items() if len(items) == len(times)}:
        _zip(node, timed, None, () if own else times)
    elif step:
        _zip(node, {key: items for key, items in series.items() if items[0].kind != TEXT}, step)
    for key, group in node.members.items():
        if len(group) > 1 and key and (parts := _tuple_columns(group, reader, needs_unit=True)):
            node.members[key] = [Node(key)]
            _name_cells(node.members[key][0], group, parts)
        elif len(group) > 1:
            _note_offsets(group, reader)
    for row in node.children():
        _name_tuple(row, reader)
    return TableContext(step, columns, times)


def _is_times(key: str, items: list[Node], reader: ValueReader) -> bool:
    return normalise_key(key) in _SERIES_TIMES and reader.holds(items[-1], _could_be_time)


def _has_list(node: Node, times: list[Node]) -> bool:
    """Whether some other list of values below is as long as the times."""
    return any(
        (len(group) == len(times) and group[0].is_leaf and group is not times)
        or _has_list(group[0], times)
        for group in node.members.values()
    )


def _name_tuple(row: Node, reader: ValueReader) -> None:
    """A row with no header can still be [time, value] or [name, value, unit]."""
    cells = row.members.get("", []) if len(row.members) == 1 else []
    if not 2 <= len(cells) <= _MAX_TUPLE_LENGTH or not all(cell.is_leaf for cell in cells):
        return
    if len(cells) == 2 and reader.holds(cells[0], _could_be_time):
        _name_cells(row, cells, [("timestamp", None), ("value", None)])
    elif columns := _tuple_columns(cells, reader, needs_unit=len(cells) > 3):
        _name_cells(row, cells, columns)


def _tuple_columns(cells: list[Node], reader: ValueReader, needs_unit: bool) -> list[Column]:
    """The parts of a list of one number and some texts, such as ["Outside", 3.2, "°C"]."""
    if len(cells) > _MAX_TUPLE_LENGTH or not all(cell.is_leaf for cell in cells):
        return []
    is_pair = len(cells) == 2 and cells[0].kind in (NUMBER, TEXT) and cells[1].kind == NUMERAL
    if is_pair and reader.holds(cells[0], _could_be_time):  # as Prometheus has it
        return [("timestamp", None), ("value", None)]
    if all(cell.kind != TEXT for cell in cells):
        return []
    names: list[str] = []
    for cell in cells:
        may_be_time = cell.kind == TEXT or "value" in names
        if not cell.is_numeric and cell.kind != TEXT:
            name = "status"
        elif may_be_time and "timestamp" not in names and reader.holds(cell, _could_be_time):
            name = "timestamp"
        elif cell.is_numeric:
            name = "value"
        elif "value" in names:
            is_unit = "unit" not in names and (
                reader.holds(cell, _is_unit) or (names == ["name", "value"] and not needs_unit)
            )
            name = "unit" if is_unit else "status"
        else:
            name = "description" if "name" in names else "name"
        names.append(name)
    is_sure = "unit" in names or (names[0] == "name" and not needs_unit)
    return [(name, None) for name in names] if is_sure and names.count("value") == 1 else []


def _is_unit(value: Value) -> bool:
    return str(value).lower() != "ok" and bool(parse_unit(repair_text(str(value)[:80])))


def _note_offsets(rows: list[Node], reader: ValueReader) -> None:
    """Samples that each say how long after the message's time they were taken."""
    tag = next((tag for tag in rows[0].singles() if tag in _OFFSETS), None)
    if tag is None or any(cell.kind == TEXT for cell in rows[0].children()):
        return  # things with names have offsets of another sort
    for row in rows:
        leaf = row.singles().get(tag)
        if leaf and leaf.is_numeric and not reader.holds(leaf, _could_be_time):
            row.delay = (as_number(reader.value(leaf)) or 0) * _OFFSETS[tag]


def _could_be_time(value: Value) -> bool:
    number = as_number(value)
    return bool(re.match(r"\d+[-/.]\d+[-/.]\d", str(value))) if number is None else number > 1e8


def _items(group: list[Node]) -> list[Node]:
    """A list's items. XML wraps them in one more element: <temps><t/><t/></temps>."""
    if len(group) == 1 and len(group[0].members) == 1:
        [(key, inner)] = group[0].members.items()
        if len(inner) > 1 and _is_item_key(normalise_key(key), group[0].tag):
            return inner
    return group


def _is_item_key(item: str, holder: str) -> bool:
    return len(item) < 2 or item in keywords.CONTAINERS or holder.startswith(item) or item == "name"


def _name_coordinates(node: Node) -> None:
    """Give GeoJSON's [longitude, latitude, altitude] their names."""
    point = node.members.get("coordinates", [])
    if len(point) in (2, 3) and all(part.is_numeric for part in point):
        del node.members["coordinates"]
        for name, part in zip(("longitude", "latitude", "altitude"), point, strict=False):
            node.members.setdefault(name, []).append(part.renamed(name, part.unit))


def _header(node: Node, reader: ValueReader) -> list[Column]:
    """The columns that the object lists, itself or in its head."""
    heads = (group[0] for group in node.members.values() if group[0].tag in keywords.HEADS)
    for holder in (node, *heads):
        groups = {group[0].tag: _items(group) for group in holder.members.values()}
        for header in (groups[tag] for tag in _HEADERS if len(groups.get(tag, ())) > 1):
            has_lists = any(len(group) > 1 for group in header[0].members.values())
            is_header = header[0].is_leaf or not (has_lists or _has_number(header[0]))
            if is_header and (columns := _columns(header, groups, reader)):
                return columns
    return []


def _has_number(node: Node) -> bool:
    leaf = node.inner()
    return leaf is not None and leaf.kind != TEXT


def _apply_header(node: Node, key: str, columns: Sequence[Column], reader: ValueReader) -> bool:
    """Names the cells of one member's rows. Says whether there was a header that fitted."""
    rows, tag = _items(node.members[key]), node.members[key][0].tag
    first = _cells(rows[0])
    if tag in _NOT_SERIES:
        return False
    if not first:
        is_row = tag in keywords.CONTAINERS or tag in keywords.VALUES
        if not is_row or len(rows) != len(columns) or not all(cell.is_leaf for cell in rows):
            return False
        node.members[key] = [row := Node(key)]
        _name_cells(row, rows, columns)
        return True
    if len(columns) != len(first):
        has_numbers = len(rows) > 1 and any(cell.is_numeric for cell in _cells(rows[1]))
        if not has_numbers or any(cell.kind != TEXT for cell in first):
            return False
        columns, rows = _columns(first, {}, reader), rows[1:]
    for row in rows:
        if len(cells := _cells(row)) == len(columns):
            _name_cells(row, cells, columns)
    return True


def _cells(row: Node) -> list[Node]:
    if len(row.members) != 1:
        return []
    [(key, cells)] = row.members.items()
    return cells if (not key or len(cells) > 1) and all(cell.is_leaf for cell in cells) else []


def _columns(
    header: list[Node], groups: dict[str, list[Node]], reader: ValueReader
) -> list[Column]:
    units = next((groups[tag] for tag in keywords.UNITS if len(groups.get(tag, ())) > 1), [])
    if len(units) != len(header):
        units = []
    columns = []
    for position, cell in enumerate(header):
        name = reader.text(cell, ("text", *keywords.NAMES))
        if not name:
            return []
        own = "" if cell.is_leaf else reader.text(cell, keywords.UNITS)
        columns.append((name, own or (reader.text(units[position]) if units else None)))
    return columns


def _name_cells(row: Node, cells: list[Node], columns: Sequence[Column]) -> None:
    """Turn a row into an object, with a member for each column."""
    row.members = {}
    for cell, (name, unit) in zip(cells, columns, strict=True):
        row.members.setdefault(name, []).append(cell.renamed(name, unit))


def _zip(
    node: Node,
    series: dict[str, list[Node]],
    step: float | None,
    times: Sequence[Node] = (),
) -> None:
    """Replace parallel lists of values by one object for each instant."""
    rows: list[Node] = []
    for key, items in series.items():
        del node.members[key]
        name = "value" if normalise_key(key) in keywords.SERIES and "value" not in series else key
        for position, item in enumerate(items):
            if position == len(rows):
                timed_by = times[position].index if times else None
                rows.append(Node(ROWS, position, delay=step and step * position, timed_by=timed_by))
            rows[position].members.setdefault(name, []).append(item.renamed(name, item.unit))
    if rows:
        node.members.setdefault(ROWS, []).extend(rows)


def _step(node: Node, reader: ValueReader) -> float | None:
    """The seconds between samples, if the object declares an interval or a rate."""
    singles = node.singles()
    if not any(len(group) > 1 or group[0].members for group in node.members.values()):
        return None
    start = next((leaf for tag, leaf in singles.items() if tag in _ALL_TIMES), None)
    for tag, leaf in singles.items():
        if not leaf.is_leaf or not (tag in keywords.RATES or tag.startswith(keywords.STEPS)):
            continue
        *stem, last = words(leaf.key) or [""]
        unit = parse_unit(leaf.kind[1:]) or (parse_unit(last) if stem else None)
        is_step = tag in keywords.STEPS or (unit and "".join(stem) in keywords.STEPS)
        # Some send the time itself as "dt", which changes with every message.
        if not (is_step or tag in keywords.RATES) or reader.holds(leaf, _could_be_time):
            continue
        if tag == "resolution" and leaf.is_numeric and not unit:
            continue
        value = reader.value(leaf)
        if match := _ISO_DURATION.fullmatch(str(value)):
            hours, minutes, seconds = map(int, match.groups("0"))
            return 3600 * hours + 60 * minutes + seconds
        number = as_number(value) or 0
        if 1e-9 < number < 1e8:
            return 1 / number if tag in keywords.RATES else _seconds(number, unit, start, reader)
    return None


def _seconds(step: float, unit: Unit | None, start: Node | None, reader: ValueReader) -> float:
    """A step in seconds. With no unit, a round one beside a time in milliseconds is in those."""
    if unit and unit.dimension == "duration":
        return step * unit.factor
    in_milliseconds = (
        start is not None
        and start.is_leaf
        and reader.holds(start, lambda value: (as_number(value) or 0) > 1e11)
    )
    return step / 1000 if in_milliseconds and (step >= 1000 and step % 500 == 0) else step
