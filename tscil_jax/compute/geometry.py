"""Angles and distances between rows."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


def unit(rows: Float[Array, "rows features"]) -> Float[Array, "rows features"]:
    """Scales each row to length 1. A row of zeros stays so, and has a finite gradient."""
    return rows * jax.lax.rsqrt(jnp.square(rows).sum(axis=-1, keepdims=True) + 1e-12)


def cosines(
    features: Float[Array, "samples features"], rows: Float[Array, "classes features"]
) -> Float[Array, "samples classes"]:
    """Returns the cosine between each sample and each row."""
    return unit(features) @ unit(rows).T


def squared_distances(
    a: Float[Array, "rows features"], b: Float[Array, "others features"]
) -> Float[Array, "rows others"]:
    """Returns the squared distance between each row of `a` and each of `b`, by one product."""
    # Measuring from one of the rows keeps what all of them share from swamping their differences.
    origin = jax.lax.stop_gradient(b[:1])
    a, b = a - origin, b - origin
    return jnp.square(a).sum(axis=1)[:, None] - 2 * a @ b.T + jnp.square(b).sum(axis=1)[None]
