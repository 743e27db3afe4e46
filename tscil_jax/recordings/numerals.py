"""Turns cells of text into numbers, with a decimal point or a decimal comma."""

import re
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tscil_jax.errors import InputError

MISSING = ("", "-", "?", "na", "n/a", "#n/a", "nan", "null", "none")

_PLAIN = r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity|nan)"
_SPACES = " '\u00a0\u202f\u2019"
_NUMBER = re.compile(
    rf"[-+\u2212]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|inf|infinity"
    rf"|[1-9]\d{{0,2}}([.,{_SPACES}]\d{{3}})+([.,]\d*)?)|true|false",
    re.IGNORECASE,
)
_AROUND = ' \t";\u00a0\u202f'
"""What may stand beside a number. A spreadsheet keeps the `;` that ended a row in its cell."""

_OTHER = frozendict({".": ",", ",": "."})


def is_number(cell: str) -> bool:
    """Says whether a cell holds a number or a truth value, whatever its marks."""
    return bool(_NUMBER.fullmatch(cell.strip().strip(_AROUND)))


def is_missing(cell: str) -> bool:
    """Says whether a cell among numbers stands for a missing one."""
    return cell.strip().strip(_AROUND).lower() in MISSING


class Numerals:
    """Converts one file's cells, some at a time, and sees that they agree on the decimal mark.

    Args:
        separator: The file's. Semicolons go with decimal commas, and the others with points.
        decimal: The mark, if the user has given it.
    """

    def __init__(self, separator: str, decimal: str) -> None:
        self._usual, self._decimal = "," if separator == ";" else ".", decimal
        self._first: dict[str, str] = {}
        self._surely_decimal, self._hundreds = bool(decimal), False

    @property
    def mark(self) -> str | None:
        """The mark by which further cells may be converted unchecked, if they can."""
        if self._surely_decimal:
            return self._decimal or next(iter(self._first))
        return "." if self._usual == "." and "," not in self._first else None

    def __call__(
        self, cells: pa.Array, place: Callable[[int], str]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns float64 with NaN for a missing value, and the places of cells that are neither.

        Args:
            cells: The texts.
            place: Names one of them, by its index.
        """
        text = pc.ascii_lower(pc.utf8_trim(cells, _AROUND))
        text = pc.replace_substring(text, "\u2212", "-")
        marks = _SPACES + _OTHER.get(self._decimal, "")
        grouped = pc.match_substring_regex(
            text, rf"^[-+]?[1-9]\d{{0,2}}([{marks}]\d{{3}})+([{self._decimal or '.,'}]\d*)?$"
        )
        if grouped.true_count:
            text = pc.if_else(grouped, pc.replace_substring_regex(text, f"[{marks}]", ""), text)
        if not self._decimal:  # No number has two decimal marks.
            twice = pc.match_substring_regex(
                text, r"^[-+]?[1-9]\d{0,2}((,\d{3}){2,}|(\.\d{3}){2,})$"
            )
            if twice.true_count:
                text = pc.if_else(twice, pc.replace_substring_regex(text, "[.,]", ""), text)
        self._note_marks(text, cells, place)
        text = pc.replace_substring(text, ",", ".")
        for spellings, value in ((MISSING, "nan"), (("true",), "1"), (("false",), "0")):
            text = pc.if_else(pc.is_in(text, pa.array(spellings)), value, text)
        good = pc.match_substring_regex(text, f"^{_PLAIN}$")
        values = pc.if_else(good, text, "nan").cast(pa.float64())
        return np.asarray(values), np.flatnonzero(~np.asarray(good))

    def doubt(self) -> str | None:
        """Says so if every mark of the file might as well separate thousands."""
        for mark, first in self._first.items():
            in_doubt = self._hundreds if self._usual == "," else mark == ","
            if in_doubt and not self._surely_decimal:
                return (
                    f"{first} may have a decimal mark or separate thousands, as may every other "
                    "number. Name the decimal mark, with --decimal . or --decimal ,"
                )
        return None

    def _note_marks(self, text: pa.Array, cells: pa.Array, place: Callable[[int], str]) -> None:
        for mark in _OTHER:
            if not pc.match_substring(text, mark).true_count:
                continue
            marked = pc.match_substring_regex(text, rf"^[-+]?[\d.,]*[{mark}][\d.,]*(e[-+]?\d+)?$")
            if (at := pc.index(marked, True).as_py()) < 0:
                continue
            here = f"{place(at)}: {cells[at].as_py()!r}"
            self._first.setdefault(mark, here)
            if mark == _OTHER.get(self._decimal):
                raise InputError(
                    f"{here} has a {mark!r} that separates no thousands, and the decimal mark is "
                    f"given as {self._decimal!r}. Correct the number, or --decimal."
                )
            if len(self._first) > 1:
                raise InputError(
                    f"{here} does not agree with the file's other decimal marks. Use one mark, or "
                    "if the other separates thousands name the decimal one, with --decimal . or "
                    "--decimal ,"
                )
            if not self._surely_decimal:
                grouped = pc.match_substring_regex(text, rf"^-?[1-9]\d{{0,2}}([{mark}]\d{{3}})+$")
                self._surely_decimal = bool(pc.and_not(marked, grouped).true_count)
        if not self._surely_decimal:
            self._hundreds |= bool(pc.match_substring_regex(text, r"^-?\d{3}$").true_count)
