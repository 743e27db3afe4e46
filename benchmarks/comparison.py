"""Compares the methods on UWave, after choosing each one's learning rate on validation data.

    python -m benchmarks.comparison amazon/chronos-bolt-tiny
    python -m benchmarks.comparison cnn --methods lwf dt2w

Seed 0 learns two thirds of the training file at each of three rates, and is scored on the rest.
The best rate, or the lowest of equals, then runs on the whole file with seeds 0, 1 and 2. Only
those runs see the test file. Every run has a workdir of its own, so the same command resumes.
"""

import argparse
from pathlib import Path

import numpy as np
from rich import filesize

import tscil_jax
from benchmarks.tables import print_table
from tscil_jax.datasets.archive import load_archived
from tscil_jax.experiment.grids import standard_grid
from tscil_jax.experiment.settings import resolve_method
from tscil_jax.methods import METHODS
from tscil_jax.reports.labels import summary_cells
from tscil_jax.storage import replacing

NAMES = list(METHODS)[:12]
UNTUNED = ("ptms_tscil", "simplecil")
"""The first keeps the paper's rate, and the second has none."""


def split_training_file(folder):
    """Writes the two parts, and returns the overrides that name them."""
    x, y = load_archived("uwave").train
    order = np.random.default_rng(0).permutation(len(y))
    parts = {"train": order[len(y) // 3 :], "test": order[: len(y) // 3]}
    folder.mkdir(parents=True, exist_ok=True)
    paths = {name: folder / f"validation_{name}.npz" for name in parts}
    for name, rows in parts.items():
        with replacing(paths[name]) as partial:
            np.savez(partial, X=x[rows], y=y[rows])
    return {f"data.{name}": str(path) for name, path in paths.items()}


def run(config, overrides, rate, folder):
    """Returns the results of one method at one rate, or at its own if that is None."""
    if rate is not None:
        overrides = overrides | {"options.fine_tune.learning_rate": str(rate)}
    workdir = folder / f"{overrides['method']}-{config}-{rate}"
    return tscil_jax.run(tscil_jax.load_config(config, overrides), workdir)


def validate(overrides, rate, folder):
    """Returns seed 0's final accuracy on the validation part, or NaN if training diverges."""
    try:
        results = run("custom", overrides | {"seeds": "0"}, rate, folder)
    except tscil_jax.NonFiniteError:
        return np.nan
    return results["summary"]["final_accuracy"]["mean"]


def main():
    """Prints the validation scores and then the table."""
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("backbone", help="a hub id, a folder or cnn")
    parser.add_argument("--methods", nargs="+", default=NAMES, choices=NAMES)
    parser.add_argument("--validate-only", action="store_true", help="leave the test file alone")
    parser.add_argument("--out", type=Path, default=Path("runs/comparison"))
    arguments = parser.parse_args()

    folder = arguments.out / Path(arguments.backbone).name
    files = split_training_file(folder)
    tried, rows = [], []
    for name in arguments.methods:
        overrides, rate = {"backbone": arguments.backbone, "method": name}, None
        if name not in UNTUNED:
            method = resolve_method(tscil_jax.load_config("uwave", overrides))
            rates = standard_grid(method)["fine_tune"]["learning_rate"]
            scores = [validate(overrides | files, rate, folder) for rate in rates]
            rate = rates[np.nanargmax(scores)]
            tried.append((name, *map("{}: {:.1f}".format, rates, scores, strict=True)))
        if not arguments.validate_only:
            results = run("uwave", overrides, rate, folder)
            carried = filesize.decimal(results["storage"]["carried_bytes"])
            rows.append((name, rate or "-", *summary_cells(results["summary"])[:3], carried))
    print_table(("Method", "Low rate: A_T", "Middle", "High"), tried)
    print_table(("Method", "Rate", "A_T", "F_T", "A_cur", "Carried"), rows)


if __name__ == "__main__":
    main()
