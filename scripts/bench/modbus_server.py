"""Builds and runs modbus_server.c, which needs a C compiler and Debian's libmodbus-dev."""

import subprocess
from collections.abc import Mapping
from pathlib import Path

from scripts.bench.processes import Service

Values = Mapping[tuple[int, int], int]  # by the function that reads it, and the address


def build(folder: Path) -> Path:
    program = folder / "modbus_server"
    source = Path(__file__).with_suffix(".c")
    subprocess.run(["cc", "-Wall", "-Werror", "-o", program, source, "-lmodbus"], check=True)
    return program


class ModbusServer(Service):
    """One unit, at a TCP port of 127.0.0.1 or on a serial port."""

    def __init__(self, program: Path, folder: Path, place: int | Path, unit: int = 1) -> None:
        self._values = folder / "modbus-values.txt"
        super().__init__([program, self._values, unit, place], folder / "modbus-server.log")
        self._starts = 0

    def serve(self, values: Values) -> None:
        """Replace all its values at once."""
        draft = self._values.with_suffix(".new")
        draft.write_text("".join(f"{table} {at} {one}\n" for (table, at), one in values.items()))
        draft.replace(self._values)

    def start(self) -> None:
        super().start()
        self._starts += 1
        self.wait_for_log("ready", self._starts)

    def requests(self) -> list[tuple[int, ...]]:
        """The unit, function, address and count of each request so far."""
        lines = self.log.read_text().splitlines()
        return [tuple(map(int, line.split())) for line in lines if line != "ready"]
