"""Finds the header and the separator of a CSV file, and streams its cells as text."""

import collections
import csv
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.csv

from tscil_jax.data.readers.columns import Roles
from tscil_jax.data.readers.numerals import is_number
from tscil_jax.errors import InputError

MAX_LINE = 2**26

# In order of preference: a comma may be a decimal mark, and a space is in every title.
_SEPARATORS = "\t;|, "
_LINES_SEEN = 60


class Delimited:
    """A text file of separated values, with perhaps a title above its header.

    Attributes:
        header: The columns' names. A `.tsv` without any gets those of the UCR archive's layout.
        separator: What stands between cells.
        named: Whether the names come from the file.
    """

    def __init__(self, path: Path, roles: Roles) -> None:
        self.path = path
        lines = list(_first_lines(path))
        readings = {separator: _split(lines, separator) for separator in _SEPARATORS}
        headers = {s: _find_header(rows, roles) for s, rows in readings.items()}
        if not readings[","]:
            raise InputError(f"{path} has no rows. Save the recordings again.")

        def fit(separator: str) -> tuple[bool, bool]:
            rows, at = readings[separator], headers[separator]
            known = at is not None and len(rows[at]) > 1 and roles.any_in(rows[at])
            return known and _width(rows) > 1, separator != " " and _width(rows) > 1

        self.separator = max(_SEPARATORS, key=fit)
        rows, at = readings[self.separator], headers[self.separator]
        self.named = at is not None
        if at is not None:
            below = {line: row for line, row in rows.items() if line > at}
            self.header = _to_width(rows[at], _width(below) if below else 0)
        elif path.suffix.lower() == ".tsv" and _width(rows) > 1:
            at = next(line for line, row in rows.items() if len(row) > 1) - 1
            self.header = [roles.name("label"), *map(str, range(len(rows[at + 1]) - 1))]
        else:
            raise InputError(
                f"{path} has no header above line {next(iter(rows))}. Add a line that names each "
                "column, such as label,t0,t1,t2 or id,label,time,x,y,z."
            )
        self._skipped = at
        self._start = sum(len(line.encode()) for line in lines[:at])
        self._block = max(2**20, 16 * max(map(len, lines)))

    def batches(self) -> Iterator[list[pa.Array]]:
        """Yields the columns of some rows at a time."""

        def skip_blank(row: pyarrow.csv.InvalidRow) -> str:
            return "error" if row.text.replace(self.separator, "").strip() else "skip"

        names = [*map(str, range(len(self.header)))]
        with pa.OSFile(str(self.path)) as file:
            if self._start >= file.size():
                return
            file.seek(self._start)
            try:
                for batch in pyarrow.csv.open_csv(
                    file,
                    pyarrow.csv.ReadOptions(
                        use_threads=False, block_size=self._block, column_names=names
                    ),
                    pyarrow.csv.ParseOptions(
                        delimiter=self.separator,
                        newlines_in_values=True,
                        invalid_row_handler=skip_blank,
                    ),
                    pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
                ):
                    yield batch.columns
            except pa.ArrowInvalid as error:
                for line, row in self._rows():
                    if len(row) != len(names):
                        raise InputError(
                            f"{self.path}, line {line}: it has {len(row)} cells, but the header "
                            f"has {len(names)}. Give each row a cell for every column, empty where "
                            "it has no value, and quote any that holds the separator."
                        ) from None
                if not str(error).startswith("Empty CSV file"):
                    raise InputError(f"{self.path} cannot be read as CSV: {error}.") from error

    def place(self, row: int) -> str:
        """Names a row, counted from 0 without the blank ones, by its line."""
        return f"{self.path}, line {next(itertools.islice(self._rows(), row, None), ('?',))[0]}"

    def _rows(self) -> Iterator[tuple[int, list[str]]]:
        reader = csv.reader(
            itertools.islice(_lines(self.path), self._skipped, None), delimiter=self.separator
        )
        try:
            yield from ((self._skipped + line, row) for line, row in _filled(reader))
        except csv.Error as error:
            line = self._skipped + reader.line_num
            raise InputError(f"{self.path}, line {line}: {error}. Check its quotes.") from error


def _lines(path: Path) -> Iterator[str]:
    with path.open(encoding="utf-8", errors="surrogateescape", newline="") as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE), ""), 1):
            if len(line) == MAX_LINE:
                raise InputError(
                    f"{path}, line {number}: it is past the limit of {MAX_LINE // 2**20} MiB. Save "
                    "long series with a row per time step."
                )
            if re.search("[\udc80-\udcff\0]", line):
                raise InputError(
                    f"{path}, line {number}: it is not UTF-8 text. Save the file as CSV UTF-8."
                )
            yield line


def _first_lines(path: Path) -> Iterator[str]:
    """Yields enough lines to hold the header and some rows, however long the rows are."""
    filled = size = 0
    for line in _lines(path):
        yield line
        filled, size = filled + bool(line.strip(_SEPARATORS + "\r\n")), size + len(line)
        if filled >= _LINES_SEEN or (filled >= 10 and size > 2**18):
            return


def _filled(reader: Any) -> Iterator[tuple[int, list[str]]]:
    return ((reader.line_num, row) for row in reader if "".join(row).strip())


def _split(lines: list[str], separator: str) -> dict[int, list[str]]:
    """Returns the cells of the rows that have any, by the number of their last line."""
    reader = csv.reader((line.lstrip("\ufeff") for line in lines), delimiter=separator)
    try:
        return dict(_filled(reader))
    except csv.Error:  # A very long line is one cell, past the limit, under the wrong separator.
        return {1: ["0"]}


def _width(rows: dict[int, list[str]]) -> int:
    """Returns the commonest number of cells in the rows that hold a number."""
    body = [row for row in rows.values() if any(map(is_number, row))] or rows.values()
    return collections.Counter(map(len, body)).most_common(1)[0][0] if body else 0


def _find_header(rows: dict[int, list[str]], roles: Roles) -> int | None:
    """Returns the line that is most like a header: of names, and as wide as the rows."""
    width = _width(rows)

    def filled(row: list[str]) -> int:
        return sum(bool(cell.strip()) for cell in row)

    def likeness(line: int) -> tuple[int, ...]:
        row = rows[line]
        known = roles.any_in(row) and 2 * filled(row) >= width
        return known, len(row) == width, filled(row), line * (width == 1)

    def counts(row: list[str]) -> bool:
        """Whether it is how pandas names the columns of an array."""
        cells = [cell.strip() for cell in row if cell.strip()]
        return len(cells) > 1 and cells == [*map(str, range(len(cells)))]

    named = [
        line
        for line, row in rows.items()
        if (roles.any_in(row) and len(row) > 1)
        or (2 * filled(row) >= width and (counts(row) or not any(map(is_number, row))))
    ]
    return max(named, key=likeness, default=None)


def _to_width(header: list[str], width: int) -> list[str]:
    """Lets the header and the rows differ by a separator at their end."""
    if len(header) == width + 1 and not header[-1].strip():
        return header[:-1]
    return [*header, ""] if len(header) == width - 1 else header
