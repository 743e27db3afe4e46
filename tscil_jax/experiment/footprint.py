"""What a method carries from one task to the next."""

from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from tscil_jax.compute.trees import count_bytes
from tscil_jax.core.state import Slots, State
from tscil_jax.methods import Method


def holds_series(slots: Slots, x: Float[np.ndarray, "samples channels time"]) -> bool:
    """Says whether some array in `slots` is made of series, one of which is a copy from `x`."""
    stored = {
        series.tobytes()
        for leaf in jax.tree.leaves(slots)
        if np.shape(leaf)[-2:] == x.shape[1:]
        for series in np.asarray(leaf, np.float32).reshape(-1, *x.shape[1:])
        if series.any()
    }
    return bool(stored) and any(series.tobytes() in stored for series in x)


def describe_storage(
    method: Method, state: State, x: Float[np.ndarray, "samples channels time"]
) -> dict[str, Any]:
    """Returns `stores_samples` and `carried_bytes` after a last task, given the training series.

    The bytes are those of the kept slots, so they leave out frozen weights. A joint fit needs all
    of `x` at once, and is charged for it.
    """
    return {
        "stores_samples": method.stores_samples or holds_series(state.kept, x),
        "carried_bytes": count_bytes(state.kept) + (x.nbytes if method.joint else 0),
    }
