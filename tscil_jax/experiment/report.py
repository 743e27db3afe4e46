"""Shows a run's results as tables and as a picture."""

from pathlib import Path
from typing import Any

import numpy as np
from rich import box, filesize
from rich.console import Console
from rich.table import Table

from tscil_jax.backbones.source import CNN
from tscil_jax.experiment.metrics import average_accuracies, headline, interval
from tscil_jax.files import replacing

_COLUMNS = {
    "final_accuracy": ("A_T", ".1f"),
    "forgetting": ("F_T", ".1f"),
    "learning_accuracy": ("A_cur", ".1f"),
    "prototype_distance": ("prototype distance", ".3g"),
}
_MOST_MATRIX_COLUMNS = 12


def print_results(results: dict[str, Any]) -> None:
    """Prints the accuracy matrix and the headline figures, with 95% intervals over the seeds."""
    console = Console(markup=False, highlight=False, emoji=False)
    for line in _caption(results):
        console.print(line, soft_wrap=True)
    runs = results["runs"]
    tasks = len(runs[0]["accuracy"][-1])
    if tasks <= _MOST_MATRIX_COLUMNS:
        matrix = _table("after", *(f"task {task + 1}" for task in range(tasks)))
        for rows in zip(*(run["accuracy"] for run in runs), strict=True):
            cells = (_spread(interval(cell), ".1f") for cell in zip(*rows, strict=True))
            matrix.add_row(f"task {len(rows[0])}", *cells)
        # Wider than the terminal is better than digits cut off.
        console.width = max(console.width, 16 * (tasks + 1))
        console.print("\nAccuracy on each task, in percent", matrix)
    else:
        console.print(f"\nThe accuracy matrix of all {tasks} tasks is in results.json.")
    summary = _table("seed", *(title for title, _ in _COLUMNS.values()))
    for run in runs:
        figures = headline(run)
        row = (_spread({"mean": figures[k]}, form) for k, (_, form) in _COLUMNS.items())
        summary.add_row(str(run["seed"]), *row, end_section=run is runs[-1])
    if len(runs) > 1:
        summary.add_row("mean ± 95%", *summary_cells(results["summary"]))
    console.width = max(console.width, 80)
    console.print(summary)
    if storage := results.get("storage"):
        samples = "stores samples" if storage["stores_samples"] else "stores no samples"
        size = filesize.decimal(storage["carried_bytes"])
        console.print(f"The method {samples}, and carries {size} between tasks.")


def summary_cells(summary: dict[str, Any]) -> list[str]:
    """Writes out A_T, F_T, A_cur and the prototype distance, each with its interval."""
    return [_spread(summary[name], form) for name, (_, form) in _COLUMNS.items()]


def draw_accuracy(results: dict[str, Any], path: Path) -> None:
    """Draws the average accuracy after each task: every seed, their mean and its 95% interval."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    curves = [average_accuracies(run["accuracy"]) for run in results["runs"]]
    points = [interval(values) for values in zip(*curves, strict=True)]
    tasks = [len(row) for row in results["runs"][0]["accuracy"]]
    means, half_widths = np.array([(p["mean"], p["ci95"]) for p in points], float).T
    figure = Figure(figsize=(6.4, 4.2), layout="constrained")
    axes = figure.subplots()
    axes.plot(tasks, means, "o-", color="C0", label="mean", zorder=3, clip_on=False)
    if len(curves) > 1:
        for number, curve in enumerate(curves):
            axes.plot(
                tasks, curve, color="0.6", linewidth=0.8, label=None if number else "each seed"
            )
        low, high = means - half_widths, means + half_widths
        # Only its outline can show the interval of a single point.
        outline = 0 if len(tasks) > 1 else 8
        axes.fill_between(
            tasks, low, high, color="C0", alpha=0.15, linewidth=outline, label="95% interval"
        )
        axes.legend(frameon=False)
    axes.set(xlabel="Tasks learned", ylabel="Average accuracy (%)")
    axes.set_ylim(max(axes.get_ylim()[0], 0), min(axes.get_ylim()[1], 100))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.3)
    # Names come from users, and a dollar sign in one must not start a formula.
    axes.set_title("\n".join(_caption(results)), fontsize=9, loc="left", parse_math=False)
    with replacing(path) as partial:
        figure.savefig(partial, dpi=150, bbox_inches="tight")


def _caption(results: dict[str, Any]) -> list[str]:
    config, environment = results["config"], results["environment"]
    without = f" without {', '.join(config['without'])}" if config["without"] else ""
    pooling = "" if config["backbone"] == CNN else f"{config['pooling']} pooling; "
    return [
        f"{config['method']}{without} on {results['data']['name']}, backbone {config['backbone']}",
        f"seeds {', '.join(map(str, config['seeds']))}; {pooling}"
        f"{environment['precision']} on {environment['device']}",
    ]


def _table(*headers: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD)
    for header in headers:
        table.add_column(header, justify="right", no_wrap=True)
    return table


def _spread(figure: dict[str, Any], form: str) -> str:
    if figure["mean"] is None:
        return "-"
    spread = "" if figure.get("ci95") is None else f" ± {figure['ci95']:{form}}"
    return f"{figure['mean']:{form}}{spread}"
