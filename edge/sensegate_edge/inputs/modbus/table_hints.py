"""For `probe`: tries a register table in other word orders and at neighbouring addresses."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sensegate_edge.inputs.modbus.blocks import BlockReader, ReadSpan
from sensegate_edge.inputs.modbus.plausibility import describe_rows, is_absurd
from sensegate_edge.inputs.modbus.register_table import Row
from sensegate_edge.inputs.modbus.registers import WORD_ORDERS, Span, WordOrder

# The usual size of a value that is not zero, by its unit. These only rank the alternatives.
_USUAL_SIZES = {
    unit: sizes
    for units, sizes in {
        "v": (1, 1500),
        "hz": (5, 400),
        "a": (1e-3, 5000),
        "°c degc c °f degf": (0.01, 400),
        "% %rh": (0.01, 110),
        "ppm": (0.01, 50_000),
        "w va var": (0.01, 1e7),
        "kw kva kvar": (1e-4, 1e4),
        "kwh kvah kvarh m3 m³": (1e-3, 1e8),
    }.items()
    for unit in units.split()
}
_SHOWN_VALUES = 3

Data = Mapping[int, Mapping[Span, bytes]]  # by the shift of the addresses
_Result = tuple[int, tuple[float | None, ...]]  # a shift, and the values that it gives


class _Change(NamedTuple):
    shift: int = 0
    order: WordOrder | None = None  # None keeps each row's own

    def __str__(self) -> str:
        order = f'word_order "{self.order}"' if self.order else ""
        shift = {-1: "addresses 1 lower", 0: "", 1: "addresses 1 higher"}[self.shift]
        return " and ".join(filter(None, (shift, order)))

    def applied(self, row: Row) -> Row:
        order = self.order if self.order and row.span.size > 1 else row.order
        return row._replace(span=row.span.shifted(self.shift), order=order)


async def find_hints(read: ReadSpan, rows: Sequence[Row]) -> list[str]:
    """What looks wrong in a table, and the changes that would make its values plausible."""
    rows = [row for row in rows if row.type != "bool"]
    data = {0: await BlockReader(read, (row.span for row in rows)).read()}
    odd = [row for row in rows if _is_odd(row, _Change(), data)]
    if not odd:
        return []
    for shift in (-1, 1):
        data[shift] = await BlockReader(read, (row.span.shifted(shift) for row in rows)).read()
    changes = [_Change(shift, order) for order in (None, *WORD_ORDERS) for shift in data]
    scores = {change: sum(_is_odd(row, change, data) for row in rows) for change in changes}
    start = f"Missing or implausible: {describe_rows(odd)}."
    if 2 * (best := min(scores.values())) < len(odd):
        found = _distinct([one for one in changes if scores[one] == best], rows, data)
        return [f"{start} {_advice('the whole table', found, odd, data)}"]
    hints = []
    for row in odd[:10]:
        found = _distinct([one for one in changes if not _is_odd(row, one, data)], [row], data)
        advice = _advice("this row", found, [row], data) if found else "Check it in the manual."
        hints.append(f"Missing or implausible: {describe_rows([row])}. {advice}")
    return hints


def _value(row: Row, change: _Change, data: Data) -> float | None:
    row = change.applied(row)
    found = data[change.shift].get(row.span)
    return None if found is None else row.scaled(row.decode(found))


def _is_odd(row: Row, change: _Change, data: Data) -> bool:
    if (value := _value(row, change, data)) is None:
        return True
    changed = change.applied(row)
    raw = changed.decode(data[change.shift][changed.span])
    if not raw:
        return False
    # A small whole number with its words swapped is a multiple of 65,536.
    if is_absurd(raw) or (type(raw) is int and raw % 0x10000 == 0):
        return True
    low, high = _USUAL_SIZES.get((row.unit or "").casefold(), (0, float("inf")))
    return not low <= abs(value) <= high


def _distinct(changes: list[_Change], rows: Sequence[Row], data: Data) -> list[_Change]:
    """The simplest change for each different result. Short, non-zero numbers come first.

    Equal values at another address are another result: half of each may be the next phase's.
    """
    by_result: dict[_Result, _Change] = {}
    for change in changes:
        values = tuple(_value(row, change, data) for row in rows)
        by_result.setdefault((change.shift, values), change)

    def rank(result: _Result) -> tuple[int, int, int, int]:
        change, values = by_result[result], result[1]
        steps = abs(change.shift) + (change.order is not None)
        steps += bool(change.order and change.order.bytes_swapped)  # which few devices do
        return values.count(0), steps, len(repr(values)), abs(change.shift)

    return [by_result[result] for result in sorted(by_result, key=rank)]


def _advice(scope: str, changes: list[_Change], rows: Sequence[Row], data: Data) -> str:
    def described(change: _Change) -> str:
        shown = ((row, _value(row, change, data)) for row in rows[:_SHOWN_VALUES])
        values = (f"{row.name} = {value} {row.unit or ''}".rstrip() for row, value in shown)
        return f"{change} ({', '.join(values)})"

    first, *others = changes
    advice = f"Likely fix for {scope}: {described(first)}."
    if first.shift == -1 and scope == "the whole table":
        advice += ' For a manual that counts from 1, set addressing = "one-based".'
    if others:
        advice += f" Also plausible: {described(others[0])}. Compare with the device's display."
    return advice
