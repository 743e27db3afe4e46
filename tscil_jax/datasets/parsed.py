"""Keeps the arrays that a reader made, so that the same files are parsed once."""

import contextlib
import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from tscil_jax.storage import DAMAGED, cache_folder, digest_files, replacing
from tscil_jax.version import __version__


def cached(
    paths: Sequence[Path], recipe: object, parse: Callable[[], Sequence[np.ndarray | str]]
) -> list[np.ndarray]:
    """Returns what `parse` gives, from the cache if it has met these contents and `recipe`."""
    key = hashlib.sha256(repr((__version__, recipe, digest_files(*paths))).encode()).hexdigest()
    entry = cache_folder() / "parsed" / f"{key}.npz"
    with (
        contextlib.suppress(*DAMAGED),
        entry.open("rb") as file,
    ):
        return list(np.load(file, allow_pickle=False).values())
    arrays = [np.asarray(array) for array in parse()]
    with replacing(entry) as partial:
        np.savez(partial, *arrays)
    return arrays
