"""Keeps the linear algebra of NumPy and SciPy to sizes at which its threads are safe."""

import contextlib

import threadpoolctl

THREADED_ROWS = 8192
"""OpenBLAS's threads crash the process on symmetric matrices of about twice as many rows."""


def safe_threads(rows: int) -> contextlib.AbstractContextManager[object]:
    """Returns the context in which to build or factor a symmetric matrix of so many rows."""
    if rows <= THREADED_ROWS:
        return contextlib.nullcontext()
    return threadpoolctl.threadpool_limits(1, "blas")
