"""Puts names, options and rows into plain text that is safe for a terminal."""

import itertools
import shutil
import sys
import textwrap
from collections.abc import Container, Iterable, Sequence
from typing import Any

from rich.cells import cell_len

_NARROWEST = 12


def listed(values: Iterable[Any]) -> str:
    """Joins values, each once."""
    return ", ".join(dict.fromkeys(map(str, values)))


def printable(text: str) -> str:
    """Replaces what would break a line or steer a terminal."""
    return "".join(letter if letter.isprintable() else " " for letter in text)


def spell(options: dict[str, dict[str, Any]]) -> str:
    """Writes options as they are typed, less the `options.` in front."""
    return ", ".join(f"{p}.{k}={v}" for p, given in options.items() for k, v in given.items())


def print_rows(
    rows: Iterable[Sequence[object]], numbers: Container[int] = (), dim: Container[int] = ()
) -> None:
    """Prints aligned columns. On a narrow terminal words wrap, but numbers stay whole.

    Args:
        rows: The cells.
        numbers: The columns that are flush right.
        dim: The rows that are faint.
    """
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    terminal, words = sys.stdout.isatty(), [n for n in range(len(widths)) if n not in numbers]
    over = sum(widths) + 2 * len(widths) - 2 - shutil.get_terminal_size().columns
    for _ in range(over if terminal and words else 0):
        widest = max(words, key=widths.__getitem__)
        widths[widest] -= widths[widest] > _NARROWEST
    for place, row in enumerate(cells):
        pairs = zip(row, widths, strict=True)
        wrapped = ([c] if cell_len(c) <= w else textwrap.wrap(c, w) for c, w in pairs)
        for pieces in itertools.zip_longest(*wrapped, fillvalue=""):
            gaps = (" " * (width - cell_len(c)) for c, width in zip(pieces, widths, strict=True))
            padded = enumerate(zip(pieces, gaps, strict=True))
            line = "  ".join(g + c if n in numbers else c + g for n, (c, g) in padded).rstrip()
            print(f"\x1b[2m{line}\x1b[0m" if terminal and place in dim else line)
