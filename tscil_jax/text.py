"""Puts names, options and rows into plain text that is safe for a terminal."""

from collections.abc import Iterable, Sequence
from typing import Any

from rich.cells import cell_len


def listed(values: Iterable[Any]) -> str:
    """Joins values, each once."""
    return ", ".join(dict.fromkeys(map(str, values)))


def printable(text: str) -> str:
    """Replaces what would break a line or steer a terminal."""
    return "".join(letter if letter.isprintable() else " " for letter in text)


def spell(options: dict[str, dict[str, Any]]) -> str:
    """Writes options as they are typed, less the `options.` in front."""
    return ", ".join(f"{p}.{k}={v}" for p, given in options.items() for k, v in given.items())


def print_rows(rows: Iterable[Sequence[object]], numbers: Sequence[int] = ()) -> None:
    """Prints aligned columns, of which those in `numbers` are flush right."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        gaps = (" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True))
        pairs = enumerate(zip(row, gaps, strict=True))
        print("  ".join(g + c if n in numbers else c + g for n, (c, g) in pairs).rstrip())
