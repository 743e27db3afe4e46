"""The `tscil` command. JAX is imported only once the arguments have been read."""

import argparse
import contextlib
import logging
import shlex
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from tscil_jax.errors import InputError, NonFiniteError

_PREFIX = "--config."
_OVERRIDES = """\
overrides:
  --config.KEY=VALUE sets a key of the config, for example

  --config.backbone=amazon/chronos-bolt-tiny    a hub id, a folder or cnn
  --config.method=ssiat                         ptms_tscil, joint, finetune, lwf, dt2w, aser, clops,
                                                slca, simplecil, adam_ssf, adam_adapter, ssiat, or
                                                an ablation such as ptms_base
  --config.seeds=0,1,2
  --config.epochs=10
  --config.pooling=mean                         or concat
  --config.precision=float32                    or bfloat16, auto
  --config.data.train=train.npz                 with --config=custom; likewise data.test
  --config.options.distill.weight=1             any option that --show lists

Running the same command again resumes it, or prints its results if it has finished.
"""


def main(argv: Sequence[str] | None = None, program: str = "tscil run") -> None:
    """Runs the command line.

    Args:
        argv: The arguments, by default the process's.
        program: How the user starts a run, for help and messages.
    """
    parser = argparse.ArgumentParser(
        prog="tscil", description="Class-incremental learning for time series."
    )
    command = parser.add_subparsers(dest="command", required=True).add_parser(
        "run",
        prog=program,
        help="learn a dataset task by task and report what is remembered",
        description="Learns a dataset task by task and reports what is remembered.",
        epilog=_OVERRIDES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    command.add_argument(
        "--config", required=True, help="quickstart, uwave, custom, or a Python config file"
    )
    command.add_argument(
        "--workdir", help="by default under runs/, named after config and overrides"
    )
    command.add_argument(
        "--fresh", action="store_true", help="delete the workdir's run and start over"
    )
    command.add_argument(
        "--show", action="store_true", help="print the stages and options, and stop"
    )
    arguments, rest = parser.parse_known_args(argv)
    with one_message():
        _run(arguments, _overrides(rest), program)


@contextlib.contextmanager
def one_message() -> Iterator[None]:
    """Shows our log on standard error, and ends the process with a message for a user's error."""
    log, handler = logging.getLogger("tscil_jax"), logging.StreamHandler()
    level, propagate = log.level, log.propagate
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        yield
    except (InputError, NonFiniteError) as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        sys.exit(
            f"Error: {error}\nCheck the free space and permissions there. --workdir moves a run's "
            "files, and TSCIL_CACHE the converted weights and parsed data."
        )
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and "RESOURCE_EXHAUSTED" not in str(error):
            raise
        sys.exit(
            "Error: out of memory. Use a smaller backbone, --config.pooling=mean or a lower "
            "batch_size for the training stage, as in --config.options.tune_adapter.batch_size=4."
        )
    except KeyboardInterrupt:
        print("\nInterrupted. Run the same command, without --fresh, to go on.", file=sys.stderr)
        sys.exit(130)
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
        log.propagate = propagate


def _overrides(arguments: Sequence[str]) -> dict[str, str]:
    overrides, remaining = {}, iter(arguments)
    for argument in remaining:
        if not argument.startswith(_PREFIX):
            raise InputError(
                f"Unknown argument {argument!r}. Set a config key with {_PREFIX}KEY=VALUE; --help "
                "lists the rest."
            )
        key, equals, value = argument.removeprefix(_PREFIX).partition("=")
        overrides[key] = value if equals else next(remaining, "--")
        if not equals and overrides[key].startswith("--"):
            raise InputError(f"{argument} needs a value, as in {argument}=VALUE.")
    return overrides


def _run(arguments: argparse.Namespace, overrides: Mapping[str, str], program: str) -> None:
    from tscil_jax.backbones.source import BackboneError
    from tscil_jax.experiment.config import load_config
    from tscil_jax.experiment.report import print_results
    from tscil_jax.experiment.runner import run
    from tscil_jax.experiment.settings import resolve_method
    from tscil_jax.experiment.workdir import Workdir, default_workdir

    config = load_config(arguments.config, overrides)
    if arguments.show:
        print(resolve_method(config))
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
