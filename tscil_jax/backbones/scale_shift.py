"""Scaling and shifting features, or SSF (Lian et al. 2022): `scale * x + shift` after a layer."""

from typing import Any

import flax.linen as nn
import jax
from flax import traverse_util
from jaxtyping import Array, Float

SCALE_SHIFT = "scale_shift"
"""The variable collection of the pairs. Each is filed under the layer whose output it changes."""


def modulate(layer: nn.Module, x: Float[Array, "*rows width"]) -> Float[Array, "*rows width"]:
    """Applies the layer's pair, if it was given one."""
    if not layer.has_variable(SCALE_SHIFT, "scale"):
        return x
    pair = layer.variables[SCALE_SHIFT]
    scale, shift = (jax.lax.broadcast_to_rank(pair[name], x.ndim) for name in ("scale", "shift"))
    return x * scale + shift


def initial_pairs(encoder: dict[str, Any], width: int, key: Array) -> dict[str, Any]:
    """Returns a pair near the identity for the encoder's input and each of its norms and matrices.

    Args:
        encoder: The encoder's parameters.
        width: The size of its input tokens.
        key: The source of noise.
    """
    sizes = {(): width} | {
        path[:-1]: array.shape[-1]
        for path, array in sorted(traverse_util.flatten_dict(encoder).items())
        if path[-1] in ("kernel", "scale")
    }
    noise = 0.02 * jax.random.normal(key, (len(sizes), 2, max(sizes.values())))
    pairs = {}
    for row, (path, size) in enumerate(sizes.items()):
        pairs[*path, "scale"], pairs[*path, "shift"] = (
            1 + noise[row, 0, :size],
            noise[row, 1, :size],
        )
    return traverse_util.unflatten_dict(pairs)
