"""Fixed shapes for inputs of any size, so that a function compiles once per bucket."""

from collections.abc import Callable

import jax
import numpy as np


def bucket(size: int) -> int:
    """Returns the smallest power of two that is at least `size`."""
    return 1 << max(size - 1, 0).bit_length()


def pad_rows(array: np.ndarray, rows: int) -> np.ndarray:
    """Appends rows of zeros up to `rows`."""
    return np.pad(array, [(0, rows - len(array))] + [(0, 0)] * (array.ndim - 1))


def map_batches(
    function: Callable[[np.ndarray], jax.Array | np.ndarray],
    x: np.ndarray,
    batch_size: int,
) -> np.ndarray:
    """Applies a row-wise function to `x` in batches of one shape.

    Args:
        function: Maps a batch to one result per row.
        x: The rows.
        batch_size: Rows per call. The last batch is padded with zeros.
    """
    results = []
    for start in range(0, len(x), batch_size):
        rows = x[start : start + batch_size]
        results.append(np.asarray(function(pad_rows(rows, batch_size)))[: len(rows)])
    return np.concatenate(results)
