"""Turns cells of text into numbers, with a decimal point or a decimal comma."""

import contextlib
import re
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tscil_jax.errors import InputError

MISSING = ("", "-", "?", "na", "n/a", "#n/a", "nan", "null", "none")

_NUMBER = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity|nan)$"
_OTHER = frozendict({".": ",", ",": "."})


def is_number(cell: str) -> bool:
    """Says whether a cell holds a number, whatever its decimal mark."""
    return bool(re.match(_NUMBER, cell.strip().strip('"').replace(",", ".").replace("\u2212", "-")))


class Numerals:
    """Converts one file's cells, a batch at a time, and sees that they agree on the decimal mark.

    Args:
        separator: The file's. Semicolons go with decimal commas, and the others with points.
        decimal: The mark, if the user has given it.
    """

    def __init__(self, separator: str, decimal: str) -> None:
        self._usual, self._decimal = "," if separator == ";" else ".", decimal
        self._first: dict[str, Callable[[], str]] = {}
        self._surely_decimal, self._hundreds = bool(decimal), False

    def __call__(self, cells: pa.Array, place: Callable[[int], str]) -> np.ndarray:
        """Returns float64, with NaN for a missing value. `place` names a cell by its index."""
        if pa.types.is_floating(cells.type):
            return cells.to_numpy(zero_copy_only=False)
        if self._decimal != "," and self._surely_decimal and "," not in self._first:
            with contextlib.suppress(pa.ArrowInvalid):
                return cells.cast(pa.float64()).to_numpy(zero_copy_only=False)
        text = pc.replace_substring(pc.utf8_trim(cells, ' \t"\u00a0\u202f'), "\u2212", "-")
        if self._decimal:
            for _ in range(4):
                grouped = rf"(\d)[{_OTHER[self._decimal]}](\d{{3}})\b"
                text = pc.replace_substring_regex(text, grouped, r"\1\2")
        self._note_marks(text, cells, place)
        text = pc.replace_substring(text, ",", ".")
        text = pc.if_else(pc.is_in(pc.ascii_lower(text), pa.array(MISSING)), "nan", text)
        try:
            return text.cast(pa.float64()).to_numpy(zero_copy_only=False)
        except pa.ArrowInvalid:
            at = pc.index(pc.match_substring_regex(text, _NUMBER), False).as_py()
            raise InputError(
                f"{place(at)}: {cells[at].as_py()[:40]!r} is not a number. Correct it, or leave "
                "its column out with --ignore."
            ) from None

    def check_marks(self) -> None:
        """Refuses a file in which every mark might as well separate thousands."""
        for mark, first in self._first.items():
            in_doubt = self._hundreds if self._usual == "," else mark == ","
            if in_doubt and not self._surely_decimal:
                raise InputError(
                    f"{first()} may have a decimal mark or separate thousands, as may every other "
                    f"number. Name the decimal mark, with --decimal . or --decimal ,"
                )

    def _note_marks(self, text: pa.Array, cells: pa.Array, place: Callable[[int], str]) -> None:
        for mark in _OTHER:
            marked = pc.match_substring(text, mark)
            if not pc.any(marked).as_py():
                continue
            if mark not in self._first:
                numeric = pc.match_substring_regex(text, r"^[-+]?[\d.,]+([eE][-+]?\d+)?$")
                if (at := pc.index(pc.and_(marked, numeric), True).as_py()) < 0:
                    continue
                self._first[mark] = _describing(place, at, cells[at].as_py())
            if len(self._first) > 1 or mark == _OTHER.get(self._decimal):
                raise InputError(
                    f"{self._first[mark]()} does not agree with the file's other decimal marks. "
                    "Use one mark, or if the other separates thousands name the decimal one, with "
                    "--decimal . or --decimal ,"
                )
            if not self._surely_decimal:
                grouped = pc.match_substring_regex(text, rf"^-?[1-9]\d{{0,2}}([{mark}]\d{{3}})+$")
                self._surely_decimal = bool(pc.any(pc.and_not(marked, grouped)).as_py())
        if not self._surely_decimal:
            self._hundreds |= bool(pc.any(pc.match_substring_regex(text, r"^-?\d{3}$")).as_py())


def _describing(place: Callable[[int], str], at: int, cell: str) -> Callable[[], str]:
    # Finding a line means reading the file again, so it waits for an error.
    return lambda: f"{place(at)}: {cell!r}"
