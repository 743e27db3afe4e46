"""The look that all pictures share, and the kinds of plot they are made of.

Names come from users, so every text that may hold one is drawn with `parse_math=False`.
"""

import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from tscil_jax.storage import replacing
from tscil_jax.text import printable

MOST_LABELS = 26
"""A grid with more rows than this shows only its colours."""


def new_axes(title: str, caption: str, size: tuple[float, float] = (5.6, 3.7)) -> Axes:
    """Starts a picture, with a title above it and small print below."""
    figure = Figure(figsize=size)
    axes = figure.subplots()
    lines = textwrap.fill(printable(title), int(12 * size[0]))
    axes.set_title(lines, fontsize=10, loc="left", parse_math=False)
    axes.annotate(
        textwrap.fill(printable(caption), int(17 * size[0])),
        (0, 0),
        xycoords=("axes fraction", axes.xaxis.label),
        xytext=(0, -6),
        textcoords="offset points",
        va="top",
        fontsize=7,
        color="0.35",
        parse_math=False,
        annotation_clip=False,
    )
    axes.tick_params(labelsize=9)
    return axes


def finish_curves(axes: Axes, y_label: str, handles: Sequence[Any], names: Sequence[str]) -> None:
    """Labels a plot over tasks, and puts its legend at the side."""
    axes.set(xlabel="Tasks learned", ylabel=y_label)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.3)
    if handles:
        texts = [textwrap.fill(printable(name), 56) for name in names]
        legend = axes.legend(
            handles, texts, frameon=False, fontsize=8, loc="upper left", bbox_to_anchor=(1, 1)
        )
        for text in legend.get_texts():
            text.set_parse_math(False)


def heat_map(
    axes: Axes,
    values: Float[np.ndarray, "rows columns"],
    cells: Sequence[Sequence[str]],
    rows: Sequence[Any],
    columns: Sequence[Any],
    whole_range: bool = True,
) -> None:
    """Draws percentages as colours, with `cells` written on them. NaN stays blank."""
    limits = (0, 100) if whole_range else (None, None)
    image = axes.imshow(values, cmap="Blues", aspect="auto", interpolation="nearest", clim=limits)
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
    if max(values.shape) > MOST_LABELS:
        axes.set(xticks=[], yticks=[])
        axes.figure.colorbar(image, label="Percent")
        return
    names = [[printable(str(name))[:24] for name in side] for side in (rows, columns)]
    slanted: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    slant = slanted if max(map(len, names[1])) > 4 else {}
    axes.set_yticks(range(len(rows)), names[0], parse_math=False)
    axes.set_xticks(range(len(columns)), names[1], parse_math=False, **slant)
    shades = np.asarray(image.norm(values))
    for row, column in np.ndindex(values.shape):
        if text := cells[row][column]:
            colour = "white" if shades[row, column] > 0.6 else "black"
            axes.text(column, row, text, ha="center", va="center", fontsize=8, color=colour)


def square(count: int) -> tuple[float, float]:
    """Returns the size of a picture of `count` rows and columns."""
    side = max(4.2, 0.38 * min(count, MOST_LABELS))
    return side, 0.85 * side


def confusion_matrix(counts: np.ndarray, names: Sequence[Any], title: str, caption: str) -> Axes:
    """Draws counts, true class by predicted, as percentages of each true class."""
    with np.errstate(invalid="ignore"):
        values = 100 * counts / counts.sum(axis=1, keepdims=True)
    axes = new_axes(title, caption, square(len(names)))
    cells = [[f"{value:.0f}" if value > 0.5 else "" for value in row] for row in values]
    heat_map(axes, values, cells, names, names)
    axes.set(xlabel="Predicted", ylabel="True")
    return axes


def save(axes: Axes, *paths: Path) -> None:
    """Writes a picture in the format of each path's suffix."""
    figure: Any = axes.figure
    # Journals refuse the Type 3 fonts that are Matplotlib's default.
    with matplotlib.rc_context({"pdf.fonttype": 42}):
        figure.draw_without_rendering()
        frame = figure.get_tightbbox().padded(0.08)
        for path in paths:
            with replacing(path) as partial:
                figure.savefig(partial, dpi=200, bbox_inches=frame)
