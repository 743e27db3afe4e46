"""Turns the sheets of an Excel workbook into text, so that they are read as any table is."""

import csv
import io
import re
import zipfile
from pathlib import Path
from typing import Any

import python_calamine

from tscil_jax.errors import InputError
from tscil_jax.recordings.sources import checked_archive

MAX_BYTES = 2**30
MAX_CELLS = 50_000_000

_COLUMN, _ROW = re.compile(rb"\sr\s*=\s*.([A-Za-z]+)\d"), re.compile(rb"\sr\s*=\s*.[A-Za-z]*(\d+)")


def sheets_as_text(path: Path, content: bytes) -> dict[str, bytes]:
    """Returns the visible sheets that hold a table of numbers, or else the first, by name."""
    if zipfile.is_zipfile(file := io.BytesIO(content)):
        _check_extent(path, checked_archive(path, file, MAX_BYTES))
    try:
        book = python_calamine.CalamineWorkbook.from_filelike(io.BytesIO(content))
        sheets = {
            sheet.name: book.get_sheet_by_name(sheet.name, load_merged_cells=False).to_python(
                skip_empty_area=False
            )
            for sheet in book.sheets_metadata
            if sheet.visible == python_calamine.SheetVisibleEnum.Visible
            and sheet.typ == python_calamine.SheetTypeEnum.WorkSheet
        }
    except python_calamine.CalamineError as error:
        raise InputError(f"{path} cannot be read as a workbook: {error}. Save it again.") from error
    filled = {name: rows for name, rows in sheets.items() if rows}
    names = [name for name, rows in filled.items() if _is_table(rows)] or [*filled][:1]
    return {name: _as_text(sheets[name]) for name in names}


def _check_extent(path: Path, archive: zipfile.ZipFile) -> None:
    """A sheet is unpacked as a whole rectangle, so one far cell could take all memory."""
    for member in archive.infolist():
        columns, rows, end = 0, 0, b""
        with archive.open(member) as file:
            while piece := file.read(2**22):
                text, end = end + piece, piece[-64:]
                for letters in set(_COLUMN.findall(text)):
                    digits = enumerate(letters.upper()[::-1][:6])
                    columns = max(columns, sum((code - 64) * 26**at for at, code in digits))
                rows = max([rows, *(int(row[:12]) for row in set(_ROW.findall(text)))])
                if rows * columns > MAX_CELLS:
                    raise InputError(
                        f"{path} has a sheet that spans over {MAX_CELLS:,} cells, which is the "
                        "limit. Delete any stray cells, or save it as CSV."
                    )


def _is_table(rows: list[list[Any]]) -> bool:
    cells = [cell for row in rows[-50:] for cell in row if cell != ""]
    numbers = sum(not isinstance(cell, str) or cell[-1].isdigit() for cell in cells)
    return 2 * numbers > len(cells)


def _as_text(rows: list[list[Any]]) -> bytes:
    # A workbook has one kind of number, and shows a whole one without a point.
    cells = ([int(c) if type(c) is float and c.is_integer() else c for c in row] for row in rows)
    csv.writer(text := io.StringIO(), delimiter="\t", lineterminator="\n").writerows(cells)
    return text.getvalue().encode()
