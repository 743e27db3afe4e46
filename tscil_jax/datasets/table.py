"""Reads a text file of numbers whose columns are known, and names the line that is wrong."""

import dataclasses
import itertools
import re
from collections.abc import Callable, Mapping

import numpy as np
from jaxtyping import Bool, Float

from tscil_jax.datasets.zips import File
from tscil_jax.errors import InputError

_REMEDY = "Replace the file with the publisher's."
_SEPARATORS = ",;|\t\"'"
_TO_SPACES = str.maketrans(dict.fromkeys(_SEPARATORS, " "))
_DECIMAL_COMMA = re.compile(r"(?<=\d),(?=\d)")


@dataclasses.dataclass(frozen=True)
class Table:
    """A file's rows, and the line that each came from."""

    name: str
    values: Float[np.ndarray, "rows columns"]
    lines: list[int]

    def require(self, good: Bool[np.ndarray, "rows"], problem: str) -> None:
        """Refuses the first row that is not `good`."""
        if not good.all():
            raise InputError(f"{self.name}, line {self.lines[good.argmin()]}: {problem}. {_REMEDY}")

    def require_rows(self, count: int, reason: str) -> None:
        """Refuses any other number of rows."""
        if len(self.values) != count:
            raise InputError(
                f"{self.name} ends at line {self.lines[-1]} with {len(self.values)} rows, but "
                f"{reason} {count}. {_REMEDY}"
            )


def read_table(
    file: File,
    columns: int,
    *,
    gaps: bool = False,
    converters: Mapping[int | str, Callable[[str], float]] | None = None,
) -> Table:
    """Reads rows of `columns` values, with any usual separator, below any title or header.

    Args:
        file: UTF-8 text.
        columns: How many values each row has.
        gaps: Whether NaN may stand for a missing value.
        converters: For columns that hold text, a function to a number.
    """
    try:
        text = file.read().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{file.name}, line {line}: it is not UTF-8 text. {_REMEDY}") from error
    numbered = ((n, line) for n, line in enumerate(text.splitlines(), 1) if line.strip(" ,;\t"))
    rows = dict(itertools.dropwhile(lambda item: _is_heading(item[1]), numbered))
    if not rows:
        raise InputError(f"{file.name} has no rows of numbers. {_REMEDY}")
    if _has_decimal_commas(list(rows.values()), columns):
        rows = {n: _DECIMAL_COMMA.sub(".", row) for n, row in rows.items()}

    at, kind = 0, np.dtype([("row", float, (columns,))])
    # NumPy takes one line at a time, so `at` stays on the one that it could not read.
    lines = (rows[(at := n)].translate(_TO_SPACES).strip() or "?" for n in rows)
    try:
        values = np.loadtxt(lines, kind, ndmin=1, comments=None, converters=converters)["row"]
    except ValueError as error:
        reason = re.sub(r" to float64 at row \d+,", " in", str(error).rstrip("."))
        if (count := len(rows[at].translate(_TO_SPACES).split())) != columns:
            reason = f"it has {count} values, not {columns}"
        reason = reason.replace("convert string", "read")
        raise InputError(f"{file.name}, line {at}: {reason}. {_REMEDY}") from None
    table = Table(file.name, values, list(rows))
    good = np.abs(table.values) <= np.finfo(np.float32).max
    table.require(
        (good | np.isnan(table.values) & gaps).all(axis=1),
        "a value is infinite" if gaps else "a value is NaN or infinite",
    )
    return table


def _has_decimal_commas(rows: list[str], columns: int) -> bool:
    """Whether the first row has all its columns without the commas that stand between digits."""
    joined = _DECIMAL_COMMA.sub(".", rows[0])
    # A row with no such comma, as when its values are negative, shows nothing of the others.
    if joined == rows[0] and any("." in row for row in rows):
        return False
    return columns > 1 and len(joined.translate(_TO_SPACES).split()) == columns


def _is_heading(line: str) -> bool:
    fields = re.findall(f"[^ {_SEPARATORS}]+", line)
    numbers = sum(bool(re.fullmatch(r"[-+.\d][-+.\de]*|nan", f, re.IGNORECASE)) for f in fields)
    return 2 * numbers <= len(fields)
