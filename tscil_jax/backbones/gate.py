"""The gate of a feed-forward layer, whose inputs are the most that a backward pass has to keep."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

type Hidden = Float[Array, "tokens hidden"]


def gate(opening: Hidden, value: Hidden, *, rounded: bool) -> Hidden:
    """Returns `gelu(opening) * value`. If `rounded`, it is for a product in bfloat16."""
    if rounded and jax.default_backend() == "cpu":
        return _rounded_gate(opening, value)
    # Computing it again on the way back is quicker than keeping its parts.
    return jax.checkpoint(_gate)(opening, value)


def _gate(opening: Hidden, value: Hidden) -> Hidden:
    return jax.nn.gelu(opening) * value


def _forward(opening: Hidden, value: Hidden) -> tuple[Hidden, Any]:
    """Keeps only the two slopes, in bfloat16, which the products behind them round to anyway."""

    def with_slopes() -> Any:
        open_by, slope = jax.jvp(jax.nn.gelu, (opening,), (jnp.ones_like(opening),))
        return tuple(a.astype(jnp.bfloat16) for a in (open_by * value, slope * value, open_by))

    # XLA on a CPU would otherwise keep the inputs, and compute the slopes when they are used.
    # It moves nothing out of a branch.
    always = jax.lax.optimization_barrier(True)
    hidden, *slopes = jax.lax.cond(
        always, with_slopes, lambda: (jnp.zeros(value.shape, jnp.bfloat16),) * 3
    )
    return hidden.astype(value.dtype), slopes


def _backward(slopes: Any, cotangent: Hidden) -> tuple[Hidden, ...]:
    return tuple(cotangent * slope.astype(cotangent.dtype) for slope in slopes)


_rounded_gate = jax.custom_vjp(_gate)
_rounded_gate.defvjp(_forward, _backward)
