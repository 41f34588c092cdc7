"""Reads one model of a device, so that each value has the scale factor of the same moment."""

from collections.abc import Iterable, Mapping

from sensegate_common.errors import UserError
from sensegate_edge.inputs.modbus.blocks import BlockReader, ReadSpan
from sensegate_edge.inputs.modbus.registers import Span
from sensegate_edge.inputs.modbus.sunspec.chain import ModelHeader
from sensegate_edge.inputs.modbus.sunspec.models import ModelPoint

_TRIES = 3


class ChainChangedError(UserError):
    """The device no longer has the models that were discovered."""


class ModelReader:
    """Reads a model's points with its header, which shows that the model has not moved."""

    def __init__(self, read: ReadSpan, header: ModelHeader, points: Iterable[ModelPoint]) -> None:
        self.header, self.points = header, list(points)
        factors = {one.scale_factor for one in self.points if isinstance(one.scale_factor, Span)}
        spans = [header.span, *factors, *(point.span for point in self.points)]
        self._all = BlockReader(read, spans, has_no_holes=True)
        self._factors = BlockReader(read, factors, has_no_holes=True)
        self._factor_spans = factors

    async def read(self) -> Mapping[Span, bytes]:
        """The registers of its points. Scale factors that keep changing are left out.

        If the model takes several requests, its scale factors are also read before and after.
        """
        changed = self._factor_spans
        for _ in range(_TRIES):
            before = {} if self._all.is_one_request else await self._factors.read()
            data = await self._all.read()
            if data.get(self.header.span) != self.header.data:
                raise ChainChangedError("its SunSpec models changed while they were read")
            if self._all.is_one_request:
                return data
            after = await self._factors.read()
            changed = {
                span
                for span in self._factor_spans
                if not before.get(span) == data.get(span) == after.get(span)
            }
            if not changed:
                break
        return {span: value for span, value in data.items() if span not in changed}
