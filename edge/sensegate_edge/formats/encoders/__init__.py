"""The formats that an output can speak. Each is a module with an `encode` function."""

from importlib import import_module
from typing import Literal, Protocol, cast

from sensegate_edge.readings import Released

FormatName = Literal["json", "jsonl"]


class Format(Protocol):
    def encode(self, release: Released) -> bytes:
        """One message's worth, with no newline at its end."""


def open_format(name: FormatName) -> Format:
    return cast(Format, import_module(f"{__name__}.{name}_format"))
