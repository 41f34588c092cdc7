"""Modbus's four tables, and how numbers are laid out in their 16-bit registers."""

import struct
from enum import IntEnum
from typing import NamedTuple

from sensegate_edge.formats.numbers import shorten_float32

MAX_ADDRESS = 0xFFFF
# Each type's format for `struct`.
NUMBER_FORMATS = {
    "int16": ">h",
    "uint16": ">H",
    "int32": ">i",
    "uint32": ">I",
    "int64": ">q",
    "uint64": ">Q",
    "float32": ">f",
    "float64": ">d",
}


class Table(IntEnum):
    """Each has the number of the function that reads it."""

    COIL = 1
    DISCRETE = 2
    HOLDING = 3
    INPUT = 4

    def __str__(self) -> str:
        return self.name.lower()

    @property
    def has_bits(self) -> bool:
        return self <= Table.DISCRETE

    @property
    def max_count(self) -> int:
        """The most that one request may ask for."""
        return 2000 if self.has_bits else 125


class Span(NamedTuple):
    """Consecutive registers or bits of one table, by their addresses on the wire."""

    table: Table
    start: int
    end: int  # the first address after them

    def __str__(self) -> str:
        last = f" to {self.end - 1}" if self.size > 1 else ""
        return f"{self.table} {self.start}{last}"

    @property
    def size(self) -> int:
        return self.end - self.start

    def shifted(self, by: int) -> "Span":
        return Span(self.table, self.start + by, self.end + by)


class WordOrder(NamedTuple):
    """The order of a number's registers, and of the two bytes in each."""

    low_word_first: bool = False
    bytes_swapped: bool = False

    def __str__(self) -> str:
        words = "low first" if self.low_word_first else "high first"
        return f"{words} bytes swapped" if self.bytes_swapped else words


HIGH_FIRST = WordOrder()
WORD_ORDERS = HIGH_FIRST, WordOrder(True), WordOrder(False, True), WordOrder(True, True)


def register_count(number_type: str) -> int:
    return struct.calcsize(NUMBER_FORMATS[number_type]) // 2


def decode_number(data: bytes, number_type: str, order: WordOrder = HIGH_FIRST) -> int | float:
    """The number in some registers. A float32 gets no more digits than it holds."""
    if order.low_word_first:
        data = data[::-1]
    if order.low_word_first != order.bytes_swapped:
        swapped = bytearray(data)
        swapped[::2], swapped[1::2] = data[1::2], data[::2]
        data = bytes(swapped)
    number: int | float = struct.unpack(NUMBER_FORMATS[number_type], data)[0]
    return shorten_float32(number) if number_type == "float32" else number
