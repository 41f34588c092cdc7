"""One unit on a bus, as the readers of SunSpec and of register tables see it."""

from collections.abc import Callable
from dataclasses import dataclass

from sensegate_edge.inputs.modbus.bus import Bus
from sensegate_edge.inputs.modbus.registers import Span


@dataclass(frozen=True)
class Unit:
    """A unit id on a bus, with the seconds to wait for each answer and the agent's clock."""

    bus: Bus
    id: int
    timeout: float
    now: Callable[[], float]

    @property
    def short_name(self) -> str:
        """Tells it from every other unit that the gateway reaches."""
        return f"{self.bus.endpoint.short_name}-{self.id}"

    async def read(self, span: Span) -> bytes:
        return await self.bus.read(self.id, span, self.timeout)
