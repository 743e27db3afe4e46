"""Several processes that do one run together, usually one on each host.

All of them run the same code on the same data. Whatever depends on a clock is decided by the first,
and the first alone writes. In a process that has not joined others, nothing here does anything.
"""

import functools
import re
from collections.abc import Callable

import numpy as np
lazy import jax
lazy from jax.experimental import multihost_utils

from tscil_jax.errors import InputError, check_count

# Kept here, so that reports can use this module without importing JAX.
_count, _number = 1, 0
_inside_write = False


def join_hosts(coordinator: str, processes: int, process: int) -> None:
    """Waits for the other processes, so that `run` splits batches across all their devices.

    Call it before anything else uses JAX. The connection is not authenticated.

    Args:
        coordinator: An address and free port of process 0, as `host:port`. It listens only there.
        processes: How many there are.
        process: This one's number, from 0.
    """
    global _count, _number
    if not re.fullmatch(r"\S+:\d{1,5}", str(coordinator)):
        raise InputError(f"The coordinator must be given as HOST:PORT, not {coordinator!r}.")
    check_count("processes", processes, most=65_536)
    check_count("process", process, least=0, most=processes - 1)
    jax.distributed.initialize(
        coordinator,
        processes,
        process,
        # Left to itself, JAX asks cloud services where it is, and listens on every interface.
        cluster_detection_method="deactivate",
        coordinator_bind_address=coordinator,
    )
    _count, _number = processes, process


def count() -> int:
    """Returns how many processes share the run."""
    return _count


def is_first() -> bool:
    """Says whether this is the process that writes and reports."""
    return _number == 0


def agree[Number: (int, bool)](value: Number) -> Number:
    """Returns the first process's value. All must call it, and it waits for all."""
    if count() == 1:
        return value
    return type(value)(multihost_utils.process_allgather(np.int32(value))[0])


def by_the_first[**Arguments](write: Callable[Arguments, object]) -> Callable[Arguments, None]:
    """Makes only the first process call a function that writes, while none of the others reads."""

    @functools.wraps(write)
    def once(*args: Arguments.args, **kwargs: Arguments.kwargs) -> None:
        global _inside_write
        if count() == 1 or _inside_write:
            write(*args, **kwargs)
            return
        written = agree(False)
        try:
            if _inside_write := is_first():
                write(*args, **kwargs)
                written = True
        finally:
            _inside_write, written = False, agree(written)
        if not written:
            raise InputError("Process 0 has stopped. Its output says why.")

    return once
