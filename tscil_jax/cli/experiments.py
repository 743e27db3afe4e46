"""`tscil run` and `tscil report`."""

import argparse
import shlex
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tscil_jax.cli.absl_flags import apply_flags
from tscil_jax.errors import InputError
lazy from tscil_jax.backbones.source import BackboneError
lazy from tscil_jax.compute.hosts import join_hosts
lazy from tscil_jax.experiment.cells import plan
lazy from tscil_jax.experiment.config import default_config, default_workdir, leaves, load_config
lazy from tscil_jax.experiment.runner import run
lazy from tscil_jax.experiment.settings import config_grid, resolve_method
lazy from tscil_jax.experiment.sweeps import sweep
lazy from tscil_jax.reports.formats import print_tables
lazy from tscil_jax.reports.grouping import gather
lazy from tscil_jax.reports.report import PAGE, as_text, write_report
lazy from tscil_jax.reports.single import print_results
lazy from tscil_jax.reports.tables import make_tables
lazy from tscil_jax.results.workdir import Workdir
lazy from tscil_jax.text import spell

_PREFIX, _NEGATED = "--config.", "--noconfig."
_OVERRIDES = """\
overrides:
  --config.KEY=VALUE sets a key of the config, for example

  --config.backbone=amazon/chronos-bolt-tiny    a hub id, a folder or cnn
  --config.method=analytic                      the most accurate; or analytic_fast, ptms_tscil,
                                                ptms_plus, joint, finetune, lwf, dt2w, aser, clops,
                                                slca, simplecil, adam_ssf, adam_adapter, ssiat, or
                                                an ablation such as ptms_base
  --config.seeds=0,1,2
  --config.epochs=10
  --config.pooling=mean                         or concat
  --config.precision=float32                    or bfloat16, auto
  --config.data.train=train.npz                 with --config=custom; likewise data.test
  --config.data.window=2.5s                     or another way to read them: tscil learn --help
  --config.data.name=GunPoint                   a benchmark, or any UCR or UEA set
  --config.data.split=subject                   test on people who were not trained on
  --config.options.distill.weight=1             any option that --show lists
  --config.grid.distill.weight=0.1,1            tune an option on validation data
  --config.tune                                 tune over the method's standard grid
  --config.sweep.method=simplecil,ssiat         run each value of any key, and compare them

absl's flags work too, such as --flagfile, --verbosity and --log_dir, and JAX's, such as
--jax_platforms=cpu.

configs:
  quickstart, custom, uwave, uci_har, pamap2, dsa and wisdm are single runs. The sweeps table4,
  table5, table6, table7, figure4, figure5 and figure6 follow the paper; moment_check is a quick
  test of MOMENT's weights.

Running the same command again resumes it, or prints its results if it has finished.
"""


def add_commands(commands: Any, program: str) -> None:
    """Adds both commands to a parser's subparsers."""
    _add_run(commands, program)
    _add_report(commands)


def execute(arguments: argparse.Namespace, rest: Sequence[str], program: str) -> None:
    """Runs the one that was chosen. `rest` holds the config's overrides."""
    if arguments.command == "run":
        overrides, others = _overrides(rest)
        apply_flags(others)
        _run(arguments, overrides, program)
    else:
        _report(arguments.workdirs, arguments.out, arguments.format)


def _add_run(commands: Any, program: str) -> None:
    add = commands.add_parser(
        "run",
        prog=program,
        help="learn a dataset task by task and report what is remembered",
        description="Learns a dataset task by task and reports what is remembered.",
        epilog=_OVERRIDES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    ).add_argument
    add("--config", required=True, help="one of the configs below, or a Python FILE[:ARGUMENT]")
    add("--workdir", help="by default under runs/, named after config and overrides")
    add("--fresh", action="store_true", help="delete the workdir's run and start over")
    add("--show", action="store_true", help="print the stages, or a sweep's cells, and stop")
    add("--index", type=int, help="run only this cell of a sweep, counted from 0")
    add("--jobs", type=int, help="with --index, run every JOBS-th cell from there on")
    add(
        "--coordinator",
        metavar="HOST:PORT",
        help="for one run on several hosts: the first's address",
    )
    add("--processes", type=int, help="with --coordinator, how many take part")
    add("--process", type=int, help="with --coordinator, this one's number, from 0")


def _add_report(commands: Any) -> None:
    add = commands.add_parser(
        "report",
        help="compare finished runs in tables, figures and a page",
        description="Compares finished runs with each other and with the paper. Seeds are pooled "
        "only where data, weights and settings are the same.",
        allow_abbrev=False,
    ).add_argument
    add("workdirs", nargs="+", metavar="WORKDIR", help="a run, a sweep, or a folder above some")
    add("--out", type=Path, help="a folder for Markdown, CSV, LaTeX, figures and an HTML page")
    add(
        "--format",
        choices=("terminal", "markdown", "csv", "latex"),
        default="terminal",
        help="how the tables go to standard output",
    )


def _overrides(arguments: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    """Returns the config's overrides, and the arguments that are none."""
    overrides, others, remaining = {}, [], [*arguments]
    while remaining:
        flag, equals, value = (argument := remaining.pop(0)).partition("=")
        if not flag.startswith((_PREFIX, _NEGATED)):
            others.append(argument)
            continue
        key = flag.partition(".")[2]
        if flag.startswith(_NEGATED):
            if equals:
                raise InputError(f"{flag} takes no value.")
            value = "false"
        elif not equals and remaining and not remaining[0].startswith("--"):
            value = remaining.pop(0)
        elif not equals:
            # Whether an option is a flag is for its part to say.
            if (
                not key.startswith("options.")
                and dict(leaves(default_config())).get(key) is not False
            ):
                raise InputError(f"{flag} needs a value, as in {flag}=VALUE.")
            value = "true"
        overrides[key] = value
    return overrides, others


def _run(arguments: argparse.Namespace, overrides: Mapping[str, str], program: str) -> None:
    config = load_config(arguments.config, overrides)
    if (joining := (arguments.coordinator, arguments.processes, arguments.process)) != (None,) * 3:
        if config.sweep or None in joining:
            raise InputError(
                "--coordinator, --processes and --process go together, and are for a single run. "
                "Share out a sweep with --index and --jobs."
            )
        if not arguments.show:
            join_hosts(*joining)
    if config.sweep:
        _sweep(config, arguments, default_workdir(arguments.config, overrides).name)
        return
    if arguments.index is not None or arguments.jobs is not None:
        raise InputError(
            "--index and --jobs share out a sweep, and this config has none. Leave them out, or "
            "add one, as in --config.sweep.seeds=0,1,2."
        )
    if arguments.show:
        print(method := resolve_method(config))
        if grid := config_grid(config, method):
            print(f"tuned over {spell(grid)}")
        return
    workdir = Workdir(Path(arguments.workdir or default_workdir(arguments.config, overrides)))
    try:
        results = run(config, workdir.path, fresh=arguments.fresh)
    except BackboneError as error:
        kept = (
            f"{_PREFIX}{k}={v}" for k, v in overrides.items() if k not in ("backbone", "patching")
        )
        command = f"{program} {shlex.join([f'--config={arguments.config}', *kept])}"
        raise BackboneError(error.source, error.cause, command) from error
    print_results(results)
    print(f"Saved in {workdir.results} and {workdir.picture}")


def _sweep(config: Any, arguments: argparse.Namespace, name: str) -> None:
    if arguments.show:
        print(*(f"{cell.index:4d}  {cell.label}" for cell in plan(config)), sep="\n")
        return
    # Cells are named after their own configs, so overrides need no other workdir.
    workdir = Path(arguments.workdir or default_workdir(arguments.config, {}))
    outcomes = sweep(
        config, workdir, index=arguments.index, jobs=arguments.jobs, fresh=arguments.fresh
    )
    if arguments.index is not None:
        print(f"When all jobs have ended: tscil report {shlex.quote(str(workdir))} --out=FOLDER")
    elif any(outcome.results for outcome in outcomes):
        # A cell may fail because the results in its folder are of other data or weights.
        left_out = [f"Failed: {o.label}: {o.error}" for o in outcomes if o.error]
        sources = [outcome.workdir for outcome in outcomes if not outcome.error]
        _report(sources, workdir / "reports" / name, "terminal", left_out)
    if failed := [outcome for outcome in outcomes if outcome.error]:
        listed = "".join(f"\n  {outcome.index}: {outcome.label}" for outcome in failed)
        sys.exit(
            f"Error: {len(failed)} of {len(outcomes)} cells failed, for the reasons above:{listed}"
            "\nThe same command tries them again, and skips the finished ones."
        )


def _report(
    workdirs: Sequence[Path], out: Path | None, form: str, left_out: Sequence[str] = ()
) -> None:
    findings = gather(workdirs)
    findings.missing += left_out
    if not findings.comparisons:
        raise InputError("\n  ".join(["No run there has finished:", *findings.missing]))
    if out is not None:  # First, since a reader such as `head` may close standard output.
        write_report(findings, out.expanduser())
    if form == "terminal":
        print_tables(make_tables(findings))
    else:
        print(as_text(findings, form), end="")
    if form == "csv":  # It has no place for them.
        sys.stderr.writelines(f"{line}\n" for line in [*findings.missing, *findings.notes])
    if out is not None:
        print(f"Saved tables, figures and {out / PAGE}", file=sys.stderr)
