"""Reads CSV tables as people and spreadsheets save them, for every command and input.

It detects the decimal mark. table_headers.py finds the delimiter and the headers, and
table_times.py the order of day and month.
"""

import csv
import io
import logging
import re
import zlib
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import tzinfo
from functools import cached_property, lru_cache
from itertools import islice
from pathlib import Path
from typing import IO

from sensegate_common.errors import UserError
from sensegate_edge.core.timestamps import DateOrder
from sensegate_edge.formats.files import open_binary
from sensegate_edge.formats.numbers import DecimalMark, possible_numbers
from sensegate_edge.formats.table_annotations import stated_order, stated_zone, zone_in_titles
from sensegate_edge.formats.table_headers import (
    MISSING_VALUES,
    HeadedRow,
    Header,
    Row,
    find_column,
    find_first_header,
    follow_headers,
    follow_units,
    has_times,
    name_columns,
    split_sample,
)
from sensegate_edge.formats.table_times import find_date_order, time_reader

log = logging.getLogger(__name__)

_SAMPLE_LINES = 200
_MIN_COUNTED_ROWS, _MAX_COUNTED_ROWS = 50, 5000
_NEGATIVE = re.compile(r"^(?:\((?!0\d)(.+)\)|(.+)-)$")  # a meter's (00325) is no negative
_IP_ADDRESS = re.compile(r"\d{2,3}(\.(1\d\d|2[0-4]\d|25[0-5])){3}").fullmatch  # not billions
_is_serial_number = re.compile(r"serial|s/n\b", re.IGNORECASE).match
_FULL_WIDTH = str.maketrans("０１２３４５６７８９．，－", "0123456789.,-")


@contextmanager
def open_table(path: Path | str) -> Iterator["Table"]:
    """Open a CSV file, which may be gzipped. Raises UserError if it is not a table."""
    with closing(Table(Path(path))) as table:
        yield table


def guess_delimiter(lines: Sequence[str]) -> str:
    """The delimiter that best explains a table's first lines, or a comma if they are blank."""
    header = find_first_header(lines[:_SAMPLE_LINES])
    return header.delimiter if header else ","


class Table:
    """A CSV file that is read as a stream. Each call of `rows` starts from the top.

    Args:
        path: The file. Error messages name it.
        open_content: Opens the table's bytes, if they are not simply those of `path`.
    """

    def __init__(self, path: Path, open_content: Callable[[], IO[bytes]] | None = None) -> None:
        self.path = path
        self._open_content = open_content or self._open_path
        self._readers: list[Generator[str, None, None]] = []
        with closing(self._lines()) as lines:
            sample = list(islice(lines, _SAMPLE_LINES))
        if sample and sample[0].startswith(("{", "[{", "<?xml")):
            raise UserError(f"{path} is not a table. Give it a name that ends in .json or .xml.")
        header = find_first_header(sample)
        if header is None:
            raise UserError(f"{path} is empty. Give a table with a row of column names.")
        self._header = header
        if not self._header.fit[0]:
            raise UserError(f"{path} has no row of column names. Add one above the data.")
        self.columns = list(name_columns(header.cells))  # of the first header
        rows = split_sample(sample, header.delimiter)
        self._titles = [cells for line, cells in rows if line < header.line]
        rows = rows[len(self._titles) + 1 :]
        self._mark = _find_decimal_mark(rows)
        self._has_times = has_times(rows)
        self._numeric_columns = {
            column
            for at, column in enumerate(self.columns)
            if any(_numbers(cells[at]) for _, cells in rows if at < len(cells))
        }
        # Some loggers write their serial number in the first row alone.
        once = self.columns[max((len(cells) for _, cells in rows[1:]), default=len(self.columns)) :]
        self.given_once = set(filter(_is_serial_number, once))
        self._note_columns = set(self.columns) - self._numeric_columns | self.given_once
        # Cells repeat a great deal, and a lookup is far cheaper than reading one.
        self.value = lru_cache(maxsize=8192)(self._value)

    @cached_property
    def header(self) -> Header:
        """The header of the first row of data, with its units."""
        headers = (one for one, _, cells in self.rows_with_headers() if cells is not None)
        first = next(headers, None)
        names = tuple(self.columns)
        return first if first and first.columns == names else Header(self._header.line, names)

    def close(self) -> None:
        for reader in self._readers:
            reader.close()

    def column(self, name: str, columns: Sequence[str] | None = None) -> int:
        """The index of a column in the first header, or in `columns`, in any case and spacing."""
        columns = columns or self.columns
        if (index := find_column(columns, name)) is None:
            raise UserError(
                f"{self.path} has no column {name!r}. Its columns are: {', '.join(columns)}."
            )
        return index

    def rows(self, pads_short_rows: bool = False) -> Iterator[Row]:
        """Each row of data with its line number. It has one trimmed cell for each of `columns`.

        Rows with too few cells are left out, with a warning. A list that people type may
        leave out its last cells, and is read with `pads_short_rows`.
        Raises UserError at a later header, unless it only puts those columns in another order.
        """
        order, short = None, []
        for header, line, cells in self.rows_with_headers():
            if cells is not None:
                self.check_row(header, line, cells)
                if pads_short_rows:
                    cells += [""] * (len(header.columns) - len(cells))
                if len(cells) < len(header.columns):
                    short.append(line)
                else:
                    yield line, [cells[at] for at in order] if order else cells
            elif len(header.columns) > len(self.columns):
                raise UserError(
                    f"{self.path}, line {line}: a new header adds columns. Split the file there."
                )
            else:
                order = [self.column(name, header.columns) for name in self.columns]
        if short:
            log.warning(
                "%s: %d rows have too few cells, and are left out. The first is on line %d.",
                *(self.path, len(short), short[0]),
            )

    def check_row(self, header: Header, line: int, cells: list[str]) -> None:
        """Raise UserError for a row whose cells cannot be matched with column names."""
        if header.is_ambiguous:
            raise UserError(
                f"{self.path}, line {line}: its columns are unknown, because line {header.line} "
                "could be a new header or a bad row. Remove that line, or start a new file with it."
            )
        if len(cells) > len(header.columns):
            raise UserError(
                f"{self.path}, line {line}: {len(cells)} cells under {len(header.columns)} "
                f"column names. Name each column, and quote cells that hold "
                f"{self._header.delimiter!r}."
            )

    def rows_with_headers(self) -> Iterator[HeadedRow]:
        """Each row's header, line number and cells. A row that changes the header has no cells.

        A row that lacks only columns of notes is padded. Another of the wrong width stays as it is.
        """
        rows = follow_headers(self._header, self._trimmed_rows())
        for header, line, cells in follow_units(rows) if self._has_times else rows:
            width = len(header.columns)
            if cells is None or len(cells) == width:
                yield header, line, cells
            elif not any(cells[width:]) and self._lacks_only_notes(header, cells):
                yield header, line, cells[:width] + [""] * (width - len(cells))
            else:
                yield header, line, cells

    def varies(self, column: str, among: Sequence[str] = ()) -> bool:
        """Whether a column differs between two rows that agree in the columns `among`."""
        first: dict[tuple[str, ...], str] = {}
        rows = (cells for _, cells in self._cells_of(column, *among))
        return any(first.setdefault(tuple(key), cell) != cell for cell, *key in rows)

    def numbers_rows(self, column: str, times: Sequence[str]) -> bool:
        """Whether a column counts the rows, as a database's key does. Ids of devices recur."""
        rows = [cells for _, cells in islice(self._cells_of(column, *times), _MAX_COUNTED_ROWS)]
        numbers = [int(number) for number, *_ in rows if number.isdecimal() and len(number) < 20]
        instants = {tuple(time) for _, *time in rows}
        is_long = len(numbers) == len(rows) >= _MIN_COUNTED_ROWS
        return is_long and len(set(numbers)) == len(rows) and 4 * len(instants) > len(rows)

    def time_reader(self, index: int, zone: tzinfo) -> Callable[[str], float]:
        """A reader for one column's times. It raises ValueError for a cell that is no time."""
        times = [index]
        return time_reader(
            self.zone_of(self.header, times, zone), self.order_of(self.header, times)
        )

    def zone_of(self, header: Header, times: list[int], default: tzinfo) -> tzinfo:
        """The zone that the table states for the columns that hold a row's time."""
        try:
            return stated_zone(header.describe(times)) or zone_in_titles(self._titles) or default
        except ValueError:
            raise UserError(f"{self.path} states an unclear zone. Write it like UTC+1.") from None

    def order_of(self, header: Header, times: list[int]) -> DateOrder | None:
        """The order of day and month in those columns, as it is stated or as the dates show."""
        rows = self._cells_of(*(header.columns[at] for at in times))
        cells = ((f"{self.path}, line {line}", " ".join(parts).strip()) for line, parts in rows)
        return stated_order(header.describe(times)) or find_date_order(cells)

    def _lacks_only_notes(self, header: Header, cells: list[str]) -> bool:
        """Writers may leave out empty cells at a row's end. Where numbers belong, it is ambiguous.

        A cell that is missing from the middle moves those after it, and a cut row ends in a part
        of a number.
        """
        lacking = header.columns[len(cells) :]
        if not lacking:
            return True
        last = header.columns[len(cells) - 1]
        has_moved = last in self._numeric_columns and not _numbers(cells[-1])
        return set(lacking) <= self._note_columns and bool(cells[-1]) and not has_moved

    def _trimmed_rows(self) -> Iterator[Row]:
        """The rows below the first header that hold something."""
        lines = self._lines()
        self._readers.append(lines)
        reader = csv.reader(lines, delimiter=self._header.delimiter, skipinitialspace=True)
        try:
            for untrimmed in reader:
                cells = list(map(str.strip, untrimmed))
                if reader.line_num > self._header.line and any(cells):
                    yield reader.line_num, cells
        except csv.Error as error:
            raise UserError(
                f"{self.path}, line {reader.line_num}: {error}. Look for an unclosed quote above."
            ) from None

    def _value(self, cell: str) -> float | int | str | None:
        """A number by the table's decimal mark, None for a missing value, or else the text."""
        text = cell.strip()
        if text.casefold() in MISSING_VALUES:
            return None
        numbers = _numbers(text)
        if not numbers or (text.isdigit() and text[0] == "0" and int(text)):  # 007 is a name
            return text
        if len(set(numbers.values())) == 1:
            return next(iter(numbers.values()))
        if self._mark is None and "," in text:
            raise UserError(
                f"{self.path}: {text!r} could be {numbers[',']} or {numbers['.']}. "
                "Save the table with decimal points and no thousands separators."
            )
        return numbers[self._mark or "."]

    def _open_path(self) -> IO[bytes]:
        if self.path.is_fifo():
            raise UserError(f"{self.path} is a pipe. Save the table to a file first.")
        return open_binary(self.path)

    def _lines(self) -> Generator[str, None, None]:
        try:
            with io.TextIOWrapper(self._open_content(), "utf-8-sig", newline="") as file:
                yield from file
        except UnicodeDecodeError:
            raise UserError(f"{self.path} is not UTF-8 text. Save it as CSV UTF-8.") from None
        except (OSError, EOFError, zlib.error) as error:
            cause = getattr(error, "strerror", None) or error
            raise UserError(f"Cannot read {self.path}: {cause}. Check the file.") from None

    def _cells_of(self, *columns: str) -> Iterator[tuple[int, list[str]]]:
        """The line number and the cells in these columns, of each valid row that has them."""
        current, indexes = None, []
        for header, line, cells in self.rows_with_headers():
            if header is not current:
                current, found = header, [find_column(header.columns, one) for one in columns]
                indexes = [at for at in found if at is not None and not header.is_ambiguous]
            if cells and len(cells) == len(header.columns) and len(indexes) == len(columns):
                yield line, [cells[at] for at in indexes]


def _find_decimal_mark(rows: list[Row]) -> DecimalMark | None:
    """The mark shown by cells that can be read in only one way, such as 21,5."""
    readings = (_numbers(cell) for _, cells in rows for cell in cells)
    votes = Counter(next(iter(one)) for one in readings if len(one) == 1)
    return votes.most_common(1)[0][0] if votes else None


def _numbers(cell: str) -> dict[DecimalMark, float | int]:
    """Spreadsheets also write full-width digits, and (3.25) or 3.25- for -3.25."""
    if _IP_ADDRESS(cell):
        return {}
    return possible_numbers(cell) or possible_numbers(
        _NEGATIVE.sub(r"-\1\2", cell.translate(_FULL_WIDTH))
    )
