"""Writes losses and accuracies for TensorBoard, if the `tensorboard` extra is installed."""

import contextlib
import functools
import importlib.util
from collections.abc import Callable, Iterator
from pathlib import Path

lazy from tensorboardX import SummaryWriter

from tscil_jax.compute import hosts

type Log = Callable[[str, float, int], None]
"""Takes a curve's name, a value and its step."""


def no_log(name: str, value: float, step: int) -> None:
    """Drops a point."""


@contextlib.contextmanager
def curves(folder: Path) -> Iterator[Log]:
    """Yields a function that adds a point in `folder`, or does nothing."""
    if importlib.util.find_spec("tensorboardX") is None or not hosts.is_first():
        yield no_log
        return
    with contextlib.ExitStack() as stack:
        # Opened at the first point, so that a finished seed leaves no empty file.
        @functools.cache
        def writer() -> SummaryWriter:
            return stack.enter_context(SummaryWriter(str(folder.absolute()), flush_secs=10))

        yield lambda name, value, step: writer().add_scalar(name, value, step)
