"""Reads the table given to `sensegate-edge score`, and works out what its columns measure."""

import logging
from collections import Counter
from collections.abc import Sequence
from datetime import tzinfo
from statistics import median_low
from typing import NamedTuple

import orjson

from sensegate_common.errors import UserError
from sensegate_edge.core.readings import Field, Layout, Message, Value
from sensegate_edge.formats.table import Table
from sensegate_edge.pipeline.interpret import Interpreter
from sensegate_edge.pipeline.score.recorded import Row
from sensegate_models.attributes.vocabulary import CustomAttribute, Vocabulary

log = logging.getLogger(__name__)


class Columns(NamedTuple):
    """What the value columns of a table measure. `layout` has a field for each column."""

    names: list[str]  # each one's attribute, or its own name if that is unknown or shared
    layout: Layout
    vocabulary: Vocabulary  # with an attribute for each column that is not understood


def read_rows(
    table: Table, sensor: str, time: str, values: Sequence[int], zone: tzinfo
) -> list[Row]:
    """The rows in order of time. A cell that is no number counts as missing."""
    sensor_at, time_at = table.column(sensor), table.column(time)
    read_time, read_value = table.time_reader(time_at, zone), table.value
    rows: list[Row] = []
    sensors: dict[str, str] = {}  # one copy of each name
    skipped, first_error = 0, ""
    for number, cells in table.rows():
        try:
            if not (name := cells[sensor_at]):
                raise ValueError("it names no sensor")
            when = read_time(cells[time_at])
        except ValueError as error:
            skipped, first_error = skipped + 1, first_error or f"Line {number}: {error}"
            continue
        found = (read_value(cells[at]) for at in values)
        numbers: list[Value] = [None if isinstance(value, str) else value for value in found]
        rows.append((when, sensors.setdefault(name, name), numbers))
    if not rows:
        raise UserError(f"{table.path} has no row with a sensor and a time. {first_error}")
    if skipped:
        log.warning("%d rows were left out. %s", skipped, first_error)
    rows.sort(key=lambda row: row[:2])
    return rows


def interpret_columns(
    headers: Sequence[str], rows: Sequence[Row], interpreter: Interpreter, vocabulary: Vocabulary
) -> Columns:
    """Work out each column's quantity as the agent would. Values stay in their own unit."""
    fields, extended = [], dict(vocabulary)
    for index, header in enumerate(headers):
        numbers = [value for row in rows if isinstance(value := row[2][index], int | float)]
        if not numbers:
            raise UserError(f"The column {header!r} holds no numbers. Name another with --value.")
        field = _recognise(header, median_low(numbers), interpreter, vocabulary)
        if field is None:
            field = Field(f"column {header}", None, None, None)
            extended[field.attribute] = CustomAttribute(field.attribute)
        fields.append(field._replace(channel=header))
    uses = Counter(field.attribute for field in fields)
    names = [
        field.attribute if field.attribute in vocabulary and uses[field.attribute] == 1 else header
        for field, header in zip(fields, headers, strict=True)
    ]
    return Columns(names, Layout(tuple(fields)), extended)


def _recognise(
    header: str, typical: float, interpreter: Interpreter, vocabulary: Vocabulary
) -> Field | None:
    """The field that the interpreter makes of the column's header and a typical value."""
    message = Message("table", orjson.dumps({header: typical}), 0.0, device="table")
    for sample in interpreter.interpret(message):
        field, value = sample.layout.fields[0], sample.values[0]
        attribute = vocabulary.get(field.attribute)
        if attribute and attribute.kind != "label":
            fits = value == typical and attribute.minimum <= typical <= attribute.maximum
            return field if fits else field._replace(unit=None)
    return None
