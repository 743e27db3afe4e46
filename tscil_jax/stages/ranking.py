"""Choosing rows without changing any shape, as compiled code must."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int


def rank_within_class(y: Int[Array, "rows"], score: Float[Array, "rows"]) -> Int[Array, "rows"]:
    """Returns each row's place in its class from 0, lowest score first."""
    order = jnp.lexsort((score, y))
    ranks = jnp.arange(len(y)) - jnp.searchsorted(y[order], y[order])
    return jnp.zeros_like(ranks).at[order].set(ranks)


def first_rows(
    score: Float[Array, "rows"], allowed: Bool[Array, "rows"], count: int
) -> tuple[Int[Array, "count"], Bool[Array, "count"]]:
    """Returns up to `count` rows, allowed ones first by rising score, and which are allowed."""
    index = jnp.lexsort((score, ~allowed))[:count]
    return index, allowed[index]
