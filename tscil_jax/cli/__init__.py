"""The `tscil` command. JAX is imported only once the arguments have been read."""

import argparse
import atexit
import contextlib
import gc
import logging
import os
import signal
import sys
import threading
import traceback
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tscil_jax.cli import experiments, models
from tscil_jax.cli.absl_flags import with_flag_files
from tscil_jax.errors import InputError, NonFiniteError


class Advice(NamedTuple):
    """What to tell a user after a failure that is not their input's."""

    disk: str
    memory: str
    interrupted: str


_FOR_RUNS = Advice(
    "--workdir moves a run's files, --out a report's, and TSCIL_CACHE the converted weights and "
    "parsed data.",
    "Lower --config.seeds_at_once, to 1 at least: the run then resumes. Or use a smaller backbone, "
    "--config.pooling=mean or a lower batch_size for the training stage, as in "
    "--config.options.tune_adapter.batch_size=4.",
    "Run the same command, without --fresh, to go on.",
)
_FOR_MODELS = Advice(
    "The model is as it was.",
    "Give it fewer files at a time, or start a model with --method analytic_fast.",
    "The model is whole, and the same command is safe to run again.",
)


def main(argv: Sequence[str] | None = None, program: str = "tscil run") -> None:
    """Runs the command line.

    Args:
        argv: The arguments, by default the process's.
        program: How the user starts a run, for help and messages.
    """
    given = [*(sys.argv[1:] if argv is None else argv)]
    on_a_model = given[:1] not in (["run"], ["report"])
    _spare_the_collector()
    # JAX would take three quarters of a GPU's memory at once, and leave none for a second command.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    with one_message(_FOR_MODELS if on_a_model else _FOR_RUNS):
        if sys.stdout is None:
            raise InputError("Standard output is closed. Send it to a file, or to /dev/null.")
        parser = argparse.ArgumentParser(
            prog="tscil", description="Class-incremental learning for time series."
        )
        commands = parser.add_subparsers(dest="command", required=True)
        models.add_commands(commands)
        experiments.add_commands(commands, program)
        try:
            arguments, rest = parser.parse_known_args(
                with_flag_files(given) if given[:1] == ["run"] else given
            )
            if rest and arguments.command != "run":
                raise InputError(f"Unknown argument {rest[0]!r}. See tscil {given[0]} --help.")
            if on_a_model:
                models.execute(arguments)
            else:
                experiments.execute(arguments, rest, program)
        finally:
            sys.stdout.flush()


def _spare_the_collector() -> None:
    """Importing and tracing make a million objects, which it would search again and again."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


@contextlib.contextmanager
def one_message(advice: Advice = _FOR_RUNS) -> Iterator[None]:
    """Shows our log on standard error, and ends the process with a message for a user's error."""
    log = logging.getLogger("tscil_jax")
    level, propagate, handlers = log.level, log.propagate, log.handlers
    log.handlers = [logging.StreamHandler()]
    log.setLevel(logging.INFO)
    log.propagate = False
    interrupted = f"\nInterrupted. {advice.interrupted}"

    def on_ctrl_c(number: int, frame: Any) -> None:
        # A library that is being imported would swallow the exception, or turn it into another.
        if any("importlib" in at.f_code.co_filename for at, _ in traceback.walk_stack(frame)):
            print(interrupted, file=sys.stderr, flush=True)
            os._exit(130)
        raise KeyboardInterrupt

    usual = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if usual := usual and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGINT, on_ctrl_c)
    try:
        yield
    except (InputError, NonFiniteError) as error:
        sys.exit(f"Error: {error}")
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except OSError as error:
        sys.exit(f"Error: {error}\nCheck the free space and permissions there. {advice.disk}")
    except (MemoryError, RuntimeError, ValueError) as error:  # JAX raises either of the last two.
        if not isinstance(error, MemoryError) and "RESOURCE_EXHAUSTED" not in str(error):
            raise
        sys.exit(f"Error: out of memory. {advice.memory}")
    except KeyboardInterrupt:
        print(interrupted, file=sys.stderr)
        sys.exit(130)
    finally:
        if usual:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        log.handlers = handlers
        log.setLevel(level)
        log.propagate = propagate
