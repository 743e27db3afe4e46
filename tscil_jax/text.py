"""Puts names, options and rows into plain text that is safe for a terminal."""

from collections.abc import Container, Iterable, Sequence
from typing import Any

from rich.cells import cell_len
lazy from rich.console import Console
lazy from rich.table import Table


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
    console, grid = Console(markup=False, highlight=False, emoji=False), Table.grid(padding=(0, 2))
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for n in range(len(widths)):
        grid.add_column(
            justify="right" if n in numbers else "left", no_wrap=n in numbers, overflow="fold"
        )
    for n, row in enumerate(cells):
        grid.add_row(*row, style="dim" if n in dim else None)
    least = (w if n in numbers or not console.is_terminal else 12 for n, w in enumerate(widths))
    console.width = max(console.width, sum(width + 2 for width in least))
    with console.capture() as drawn:
        console.print(grid)
    print(*map(str.rstrip, drawn.get().splitlines()), sep="\n")
