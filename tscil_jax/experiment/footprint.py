"""What a method carries from one task to the next."""

from typing import Any

import numpy as np
from jaxtyping import Float

from tscil_jax.compute.trees import count_bytes
from tscil_jax.core.state import State, holds_series
from tscil_jax.methods import Method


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
