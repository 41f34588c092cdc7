"""Reads a device by its register table."""

from collections.abc import Sequence

from sensegate_common.errors import UserError
from sensegate_edge.core.points import Point, PointSet, PointUpdate
from sensegate_edge.core.readings import Value
from sensegate_edge.formats.document import pointer
from sensegate_edge.inputs.modbus.blocks import BlockReader
from sensegate_edge.inputs.modbus.plausibility import QualityCheck, describe_rows
from sensegate_edge.inputs.modbus.register_table import Row, from_modicon
from sensegate_edge.inputs.modbus.registers import Span
from sensegate_edge.inputs.modbus.table_hints import find_hints
from sensegate_edge.inputs.modbus.unit import Unit


class TableReader:
    """One unit's values, as its table lists them.

    Args:
        is_addressing_stated: Whether the config says how the table counts its addresses.
    """

    def __init__(
        self, unit: Unit, rows: Sequence[Row], name: str, is_addressing_stated: bool
    ) -> None:
        self._unit, self._rows = unit, rows
        self._blocks = BlockReader(unit.read, (row.span for row in rows))
        self._quality = QualityCheck(rows)
        self._modicon_spans = {} if is_addressing_stated else _as_modicon(rows)
        points = (Point(_path(row), row.name, row.description, row.unit) for row in rows)
        self._point_set = PointSet(f"modbus/{name}", name, "Modbus", tuple(points))
        self.warning: str | None = None

    async def read(self) -> list[PointUpdate]:
        data = await self._blocks.read()
        refusals = self._blocks.refusals
        if self._modicon_spans:
            await self._refuse_modicon_numbers(data)
        if not data:
            raise UserError(
                f"it refuses every row of the register table: {next(iter(refusals.values()))}. "
                "Check unit_id, the column table, and addressing"
            )
        raws = {
            at: row.decode(found)
            for at, row in enumerate(self._rows)
            if (found := data.get(row.span)) is not None
        }
        values: list[Value] = [
            row.scaled(raws[at]) if at in raws else None for at, row in enumerate(self._rows)
        ]
        bad = self._quality.check(data, raws)
        warnings = [self._quality.warning]
        if refusals and (refused := [row for row in self._rows if row.span in refusals]):
            warnings.append(
                f"No value for {describe_rows(refused)}: {refusals[refused[0].span]}. "
                "Check the address and the table, or remove the row."
            )
        self.warning = " ".join(filter(None, warnings)) or None
        return [PointUpdate(self._point_set, values, self._unit.now(), bad_quality=bad)]

    async def hints(self) -> list[str]:
        return await find_hints(self._unit.read, self._rows)

    async def _refuse_modicon_numbers(self, data: dict[Span, bytes]) -> None:
        """Some devices do have registers at 40001. Others answer there with zeros or 0xFFFF."""

        def holds_values(found: list[bytes]) -> bool:
            return any(one.strip(b"\0") and one.strip(b"\xff") for one in found)

        if holds_values([data[span] for span in self._modicon_spans if span in data]):
            self._modicon_spans = {}
            return
        elsewhere = await BlockReader(self._unit.read, self._modicon_spans.values()).read()
        if elsewhere and (holds_values(list(elsewhere.values())) or not data):
            written, wire = next(iter(self._modicon_spans.items()))
            raise UserError(
                f"it has no values at {written}, but has at {wire}. The table seems to hold "
                'Modicon numbers: set addressing = "modicon", or else addressing = "wire"'
            )


def _as_modicon(rows: Sequence[Row]) -> dict[Span, Span]:
    """The rows' registers that could be Modicon numbers, and where they would then be."""
    return {
        span: span.shifted(address - span.start)
        for span in (row.span for row in rows if not row.span.table.has_bits)
        if (address := from_modicon(span.table, span.start)) is not None
    }


def _path(row: Row) -> str:
    """The name and the address on the wire, as one level, since parents would join the channel."""
    return pointer(f"{row.name}@{row.span.table}:{row.span.start}")
