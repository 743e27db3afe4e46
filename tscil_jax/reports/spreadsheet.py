"""Writes CSV in which no cell can act as a formula."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from typing import Any, TextIO

_FORMULA = re.compile(r"(?![-+]?\d*\.?\d+\Z)(\s*[=+\-@]|[\t\r])")


def write_csv(out: TextIO, rows: Iterable[Iterable[Any]]) -> None:
    """Writes rows. Text that a spreadsheet would run gets a quote in front."""

    def cell(value: Any) -> Any:
        return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value

    # Quoted, so that a spreadsheet set to semicolons finds no formula in the middle of a cell.
    writer = csv.writer(out, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows(map(cell, row) for row in rows)


def as_csv(rows: Sequence[dict[str, Any]]) -> str:
    """Returns a header and the rows."""
    write_csv(out := io.StringIO(), [*rows[:1], *(row.values() for row in rows)])
    return out.getvalue()
