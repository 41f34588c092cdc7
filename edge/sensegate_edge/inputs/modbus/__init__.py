"""The Modbus input. It polls one unit over TCP or RTU, by SunSpec or by a register table.

`bus.py` sends the requests, and `blocks.py` plans them. Only the four functions that read are used.
"""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from sensegate_edge.inputs import Input
from sensegate_edge.inputs.devices import Device, DeviceContext, PointInputSettings
from sensegate_edge.inputs.modbus.endpoint import Endpoint, Parity, parse_endpoint
from sensegate_edge.inputs.modbus.register_table import Addressing, read_register_table
from sensegate_edge.pipeline.context import AgentContext


@dataclass(frozen=True, kw_only=True)
class ModbusInputSettings(PointInputSettings):
    url: str
    """The server, as "tcp://192.0.2.10:502", or a serial port, as "/dev/ttyUSB0". For a serial
    server that passes RTU frames through, write "rtu+tcp://192.0.2.10:4001"."""
    unit_id: int = 1
    """The unit, or slave address. Inputs with one `url` share one connection."""
    registers: Path | None = None
    """A [register table](field-buses.md#register-tables). Without it, SunSpec is discovered."""
    addressing: Addressing | None = None
    """How the table counts: `wire` from 0 (the default), `one-based`, or `modicon` from 40001."""
    name: str | None = None
    """The device's name. By default it is SunSpec's maker, model and serial number, or else the
    table's name, the host or port, and the unit."""
    timeout_seconds: float = 3.0
    """How long to wait for a connection, and for each answer."""
    stay_connected: bool = True
    """False disconnects between polls, for a device that allows one client and has another."""
    baud_rate: int = 9600
    """Of a serial port."""
    parity: Parity = "none"
    """Of a serial port: `none`, `even` or `odd`."""
    stop_bits: int = 1
    """Of a serial port: 1 or 2."""

    extra: ClassVar[str] = "modbus"
    libraries: ClassVar[tuple[str, ...]] = ("pymodbus", "serial", "sunspec2")

    def __post_init__(self) -> None:
        super().__post_init__()
        # On a serial line, unit 0 is a broadcast.
        if not (lowest := int(self.endpoint.is_rtu)) <= self.unit_id <= 255:
            raise ValueError(f"unit_id must be from {lowest} to 255.")
        if not 0 < self.timeout_seconds <= 60:
            raise ValueError("timeout_seconds must be above 0, and at most 60.")
        if not 300 <= self.baud_rate <= 4_000_000:
            raise ValueError("baud_rate must be from 300 to 4000000, such as 9600 or 19200.")
        if self.stop_bits not in (1, 2):
            raise ValueError("stop_bits must be 1 or 2.")
        if self.addressing and not self.registers:
            raise ValueError("addressing is for a register table. Add registers, or remove it.")

    @property
    def endpoint(self) -> Endpoint:
        return parse_endpoint(self.url, self.baud_rate, self.parity, self.stop_bits)

    def open(self, context: AgentContext) -> Input:
        if self.registers:  # a wrong table stops the start, as a wrong config does
            read_register_table(self.registers, self.addressing or "wire")
        return super().open(context)

    @asynccontextmanager
    async def open_devices(self, context: DeviceContext) -> AsyncIterator[Sequence[Device]]:
        from sensegate_edge.inputs.modbus.bus import share_bus
        from sensegate_edge.inputs.modbus.device import ModbusDevice
        from sensegate_edge.inputs.modbus.sunspec.reader import SunSpecReader
        from sensegate_edge.inputs.modbus.table_reader import TableReader
        from sensegate_edge.inputs.modbus.unit import Unit

        with share_bus(self.endpoint) as bus:
            unit = Unit(bus, self.unit_id, self.timeout_seconds, context.now)
            reader: SunSpecReader | TableReader
            if self.registers:
                rows = await asyncio.to_thread(
                    read_register_table, self.registers, self.addressing or "wire"
                )
                name = self.name or f"{self.registers.stem}-{unit.short_name}"
                reader = TableReader(unit, rows, name, self.addressing is not None)
            else:
                reader = SunSpecReader(unit, self.name, context.is_one_read)
            yield [ModbusDevice(unit, reader, self.stay_connected)]
