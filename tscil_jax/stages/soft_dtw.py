"""Soft dynamic time warping (Cuturi and Blondel 2017)."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from tscil_jax.compute.geometry import squared_distances

# Stands for infinity, whose differences would make gradients NaN.
_FAR = 1e30


def soft_dtw(
    a: Float[Array, "tokens features"],
    b: Float[Array, "tokens features"],
    attended: Bool[Array, "tokens"],
    gamma: float = 1.0,
) -> Float[Array, ""]:
    """Returns the soft minimum, over all alignments, of the summed squared distances.

    It is neither divided by the length nor debiased, so it can be negative.

    Args:
        a: One sequence.
        b: Another of the same length.
        attended: The places that count, in both. The others are skipped.
        gamma: How soft the minimum is.
    """
    tokens, order = len(a), jnp.argsort(~attended)
    cost = squared_distances(a, b)[order][:, order]
    # Cells of one anti-diagonal do not depend on each other. Shearing makes each a row: entry i of
    # row d is cell (i, d - i).
    sheared = jnp.pad(cost, [(0, 0), (0, tokens)], constant_values=_FAR).ravel()
    diagonals = sheared[:-tokens].reshape(tokens, -1).T

    def down(diagonal: Array) -> Array:
        return jnp.pad(diagonal[:-1], (1, 0), constant_values=_FAR)

    def advance(carry: tuple[Array, Array], costs: Array) -> tuple[tuple[Array, Array], Array]:
        corner, last = carry
        before = jnp.stack([corner, last, down(last)])
        least = jax.lax.stop_gradient(before.min(axis=0))
        soft = least - gamma * jnp.log(jnp.exp((least[None] - before) / gamma).sum(axis=0))
        totals = jnp.minimum(costs + soft, _FAR)
        return (down(last), totals), totals

    far = jnp.full(tokens, _FAR, cost.dtype)
    _, totals = jax.lax.scan(advance, (far.at[0].set(0), far), diagonals)
    end = jnp.maximum(attended.sum() - 1, 0)
    return totals[2 * end, end]
