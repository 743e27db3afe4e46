"""What a model learned and when, in a form that tells a repeat without keeping any series.

Each class of each batch leaves one digest: the sum of its series' hashes. A sum does not depend on
their order, nor on the file's name or format, and a running sum finds them again in a longer file.
"""

import collections
import datetime
import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from tscil_jax.recordings.collection import Series


class Lesson(NamedTuple):
    """One batch or file.

    Attributes:
        when: The time, in ISO 8601.
        source: The file's name, without its folder.
        classes: The numbers of its classes.
        counts: How many series each had.
        digests: What identifies those series.
    """

    when: str
    source: str
    classes: list[int]
    counts: list[int]
    digests: list[int]


def hashes(series: Iterable[Series]) -> np.ndarray:
    """Returns 64 bits for each series, which must have no padding."""
    # There are many NaNs and two zeros. No checked series has an infinity.
    canonical = (np.fmin(one + np.float32(0), np.inf).astype("<f4").tobytes() for one in series)
    digests = (hashlib.sha256(data).digest()[:8] for data in canonical)
    return np.fromiter(map(int.from_bytes, digests), np.uint64)


def learned(history: Iterable[Lesson]) -> set[tuple[int, int]]:
    """Returns each pair of a class and a digest."""
    return {pair for entry in history for pair in zip(entry.classes, entry.digests, strict=True)}


def repeats(
    known: set[tuple[int, int]], own: np.ndarray, y: Int[np.ndarray, "samples"]
) -> Bool[np.ndarray, "samples"]:
    """Says which samples, given their hashes, begin their class with what was `learned`."""
    repeated = np.zeros(len(y), bool)
    for number, rows in _by_class(y).items():
        total = 0
        for count, row in enumerate(rows, 1):
            total = (total + int(own[row])) % 2**64
            if (number, total) in known:
                repeated[rows[:count]], total = True, 0
    return repeated


def lesson(source: str, own: np.ndarray, y: Int[np.ndarray, "samples"]) -> Lesson:
    """Returns the entry for samples that are learned now."""
    classes = dict(sorted(_by_class(y).items()))
    return Lesson(
        datetime.datetime.now().astimezone().isoformat(timespec="seconds"),
        Path(source).name,
        list(classes),
        [len(rows) for rows in classes.values()],
        [int(own[rows].sum()) for rows in classes.values()],
    )


def _by_class(y: np.ndarray) -> dict[int, list[int]]:
    rows = collections.defaultdict(list)
    for row, number in enumerate(y.tolist()):
        rows[number].append(row)
    return rows
