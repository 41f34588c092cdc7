"""Reads the CSV table of labelled fields that `study attributes` and training use.

Each row is a field of some vendor's message, and its label is the attribute that the field holds,
such as temperature.
"""

import json
import re
import zlib
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from sensegate_common.errors import UserError
from sensegate_edge.formats.table import Table, open_table
from sensegate_models.attributes.field_context import FieldContext, Value
from sensegate_models.attributes.vocabulary import OTHER, STANDARD

_OPTIONAL = ("value", "example_value", "path", "parent", "topic", "unit", "unit_origin")
_GROUPING = ("vendor", "source", "split")
_PATH_MARKS = re.compile(r"\[\]|@|\{.*?\}")
_TEST_SHARE = 0.3


class LabelledField(NamedTuple):
    """A row of the table."""

    context: FieldContext
    label: str
    vendor: str
    source: str
    split: str  # train or test


def read_fields(path: Path) -> list[LabelledField]:
    """Read a table with the columns `name` and `label`, and any of the optional ones.

    Without a `split` column, about 30% of the vendors are held out for testing.
    """
    with open_table(path) as table:
        present = {column.casefold() for column in table.columns}
        wanted = ["name", "label", *(name for name in _OPTIONAL + _GROUPING if name in present)]
        columns = {name: table.column(name) for name in wanted}
        rows = [
            (line, defaultdict(str, {name: cells[index] for name, index in columns.items()}))
            for line, cells in table.rows()
        ]
        # Fields are siblings if one vendor has them in one place.
        families = defaultdict[tuple[str, ...], list[str]](list)
        for _, row in rows:
            families[row["vendor"], *_parents(row)].append(row["name"])
        siblings = {key: tuple(names) for key, names in families.items() if key[0]}
        return [_labelled(table, line, row, siblings) for line, row in rows]


def distinct(fields: Iterable[LabelledField]) -> list[LabelledField]:
    """The first of each (name, label), so that a common name counts once."""
    first: dict[tuple[str, str], LabelledField] = {}
    for field in fields:
        first.setdefault((field.context.name, field.label), field)
    return list(first.values())


def unlabelled_attributes(fields: Iterable[LabelledField]) -> frozenset[str]:
    """The attributes that a table never uses. Its label `other` includes them."""
    return frozenset(STANDARD) - {field.label for field in fields} - {OTHER}


def _labelled(
    table: Table, line: int, row: dict[str, str], siblings: dict[tuple[str, ...], tuple[str, ...]]
) -> LabelledField:
    label, parents = row["label"].lower(), _parents(row)
    if label not in STANDARD:
        raise UserError(
            f"{table.path}, line {line}: {row['label']!r} is not an attribute. "
            f"Use one of: {', '.join(STANDARD)}."
        )
    vendor = row["vendor"] or row["name"]
    held_out = zlib.crc32(vendor.encode()) % 100 < _TEST_SHARE * 100
    split = row["split"].lower() or ("test" if held_out else "train")
    if split not in ("train", "test"):
        raise UserError(f"{table.path}, line {line}: split is {split!r}. Use train or test.")
    # A unit that came from documentation is more than a gateway would know.
    unit = row["unit"] if row["unit_origin"] in ("", "message") else ""
    context = FieldContext(
        row["name"],
        _value(table, row["value"] or row["example_value"]),
        parents,
        siblings.get((row["vendor"], *parents), ()),
        row["topic"],
        unit or None,
    )
    return LabelledField(context, label, vendor, row["source"], split)


def _parents(row: dict[str, str]) -> tuple[str, ...]:
    keys = _PATH_MARKS.sub("", row["path"]).split("/")
    parent = row["parent"]
    if not parent:
        return ()
    return (*keys[: keys.index(parent)], parent) if parent in keys else (parent,)


def _value(table: Table, cell: str) -> Value:
    try:
        value = json.loads(cell.lower() if cell.lower() in ("true", "false") else cell)
    except (ValueError, RecursionError):  # plain text, a decimal comma, or JSON that was cut short
        return table.value(cell.strip('"'))
    return None if isinstance(value, list | dict) else value
