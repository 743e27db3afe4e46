"""The arguments of `tscil learn`, `predict`, `evaluate`, `info` and `export`."""

import argparse
from pathlib import Path
from typing import Any

from tscil_jax.classifier import DEFAULT_BACKBONE, DEFAULT_METHOD
lazy from tscil_jax.cli import actions
lazy from tscil_jax.cli.info import info

_FILES = """\
files:
  wide CSV      a row per series:     label,t0,t1,t2   or   label,x_0,x_1,y_0,y_1
  long CSV      a row per time step:  id,label,time,x,y,z
  a recording   a row per time step:  time,x,y,z,label   with --window
  .parquet      any of those three
  .npz          X of shape (samples, channels, time), y, and optionally channels
  .ts, .arff    and .tsv, as in the UCR and UEA archives

  Series may differ in length. An empty cell or NaN is a missing value.
"""


def add_commands(commands: Any) -> None:
    """Adds the five commands to a parser's subparsers."""

    def command(name: str, summary: str, more: str, *examples: str) -> argparse.ArgumentParser:
        reads = name in ("learn", "predict", "evaluate")
        listed = "".join(f"  tscil {name} {example}\n" for example in examples)
        parser = commands.add_parser(
            name,
            help=summary,
            description=f"{summary[0].upper()}{summary[1:]}.\n{more}",
            epilog=f"{_FILES}\n" * reads + f"examples:\n{listed}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        parser.set_defaults(action=name)
        parser.add_argument("model", metavar="MODEL_DIR", type=Path, help="the model's folder")
        if name != "info":
            new = (
                f"for a new model a hub id, a folder or cnn (default: {DEFAULT_BACKBONE}); later, "
            )
            parser.add_argument(
                "--backbone", help=new * (name == "learn") + "where its weights have moved to"
            )
        if reads:
            _add_reading(parser.add_argument_group("reading files").add_argument)
        return parser

    add = command(
        "learn",
        "create a model from labelled files, or add their classes to it",
        "The model keeps no series, and what it has learned before is not counted again.",
        "model walk.csv run.csv",
        "model recordings/ --window 2.5s --stride 1s",
    ).add_argument
    add("files", nargs="+", metavar="FILE", type=Path, help="a file, or a folder of them")
    add(
        "--method",
        help=f"for a new model (default: {DEFAULT_METHOD}); analytic_fast is quicker and smaller, "
        "and downloads nothing",
    )
    add(
        "--option",
        action="append",
        metavar="PART.OPTION=VALUE",
        help="for a new model, an option of its method; may be repeated",
    )
    add("--pooling", choices=("concat", "mean"), help="for a new model, over channels")
    add("--seed", type=int, help="for a new model (default: 0)")

    add = command(
        "predict",
        "label each series of a file",
        "Writes CSV to standard output: id, label and confidence, and for windows start and end.",
        "model new.csv > labels.csv",
    ).add_argument
    add("file", metavar="FILE", type=Path, help="any labels in it are ignored")
    add("--probabilities", action="store_true", help="add a column for each class")

    add = command(
        "evaluate",
        "show a model's accuracy on labelled files, class by class",
        "Use recordings that it has not learned.",
        "model test.csv --confusion confusion.png",
    ).add_argument
    add("files", nargs="+", metavar="FILE", type=Path, help="a file, or a folder of them")
    add("--confusion", type=Path, metavar="PICTURE", help="draw the matrix, as .png, .pdf or .svg")

    command("info", "show what a model takes, and what it learned when", "", "model")
    command(
        "export",
        "write a copy of a model that only predicts",
        "It holds the backbone's weights, so it needs no network, and leaves out the rest.",
        "model deploy",
    ).add_argument("out", metavar="OUT_DIR", type=Path, help="the copy's folder")


def _add_reading(add: Any) -> None:
    add("--window", help="cut recordings into series of so many steps, or of a duration like 2.5s")
    add("--stride", help="from one window's start to the next (default: the model's, or a window)")
    add("--rate", type=float, metavar="HZ", help="steps per second, if the file does not tell")
    for role, what in (("label", "labels"), ("id", "series' ids"), ("time", "times")):
        add(f"--{role}", default="", metavar="COLUMN", help=f"the column of {what}")
    add("--ignore", default="", metavar="COLUMN,...", help="columns to leave out")
    add("--layout", default="", choices=("wide", "long"), help="a row per series, or per step")
    add("--decimal", default="", metavar="MARK", help="the decimal mark: . or ,")


def execute(arguments: argparse.Namespace) -> None:
    """Runs the one that was chosen. Only `info` can do without JAX."""
    if arguments.action == "info":
        info(arguments.model)
    else:
        getattr(actions, arguments.action)(arguments)
