"""Groups series of any lengths into a few shapes, since each shape is compiled anew."""

from collections.abc import Iterator, Sequence

import numpy as np

from tscil_jax.compute.batching import bucket
from tscil_jax.recordings.collection import Series

_SHORTEST = 64
_WORTH_COMPILING = 2**19
"""Embedding about this many values takes as long as compiling for another length."""


def padded_length(length: int, usual: int) -> int:
    """Returns the steps that a series is padded to: a power of two, or else the `usual` length."""
    power = bucket(max(length, _SHORTEST))
    return usual if length <= usual < power else power


def by_length(
    series: Sequence[Series], usual: int, most_rows: int, *, share: bool = True
) -> Iterator[tuple[int, np.ndarray]]:
    """Yields a padded length with the numbers of some series that fit it, until all have come.

    With `share`, a few short series join longer ones, if that is quicker than compiling for them.
    """
    lengths, places = np.unique([one.shape[1] for one in series], return_inverse=True)
    times = np.array([padded_length(int(length), usual) for length in lengths])[places]
    channels, longer = len(series[0]), int(times.max())
    for time in np.unique(times)[::-1].tolist():
        own = times == time
        if share and own.sum() * channels * (longer - time) < _WORTH_COMPILING:
            times[own] = longer
        else:
            longer = time
    for time in np.unique(times).tolist():
        rows, step = np.flatnonzero(times == time), bucket(2**23 // (channels * time) + 1) // 2
        step = max(min(step, most_rows), 1)
        for start in range(0, len(rows), step):
            yield time, rows[start : start + step]
