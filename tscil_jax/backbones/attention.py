"""Attention's products and their gradients, laid out as XLA's CPU kernels like them.

Heads come before tokens, so that no product needs the width of a head transposed, and scores are
(key, query), so that the softmax sums over rows and not along them.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from tscil_jax.backbones.dense import as_it_lies, with_cpu_gradient

type Heads = Float[Array, "rows tokens heads width"]
type Scores = Float[Array, "rows heads key query"]


def _forward(query: Heads, key: Heads, value: Heads, bias: Scores) -> tuple[Heads, tuple]:
    query, key, value = (part.swapaxes(1, 2) for part in (query, key, value))
    weights = jax.nn.softmax(_pairs(key, query) + bias, axis=2)
    return _mix(weights.mT, value), (query, key, value, weights)


def _backward(saved: tuple, cotangent: Heads) -> tuple[Heads, Heads, Heads, Scores]:
    query, key, value, weights = saved
    cotangent = cotangent.swapaxes(1, 2)
    pull = _pairs(value, cotangent)
    scores = weights * (pull - (weights * pull).sum(axis=2, keepdims=True))
    return _mix(scores.mT, key), _mix(scores, query), _mix(weights, cotangent), scores


def _pairs(a: Array, b: Array) -> Scores:
    return as_it_lies(jnp.einsum("rhkd,rhqd->rhkq", *as_it_lies((a, b))))


def _mix(weights: Array, rows: Array) -> Heads:
    return as_it_lies(jnp.matmul(*as_it_lies((weights, rows)))).swapaxes(1, 2)


attend = with_cpu_gradient(_forward, _backward)
"""Takes queries, keys, values and a bias, and returns each query's mean of the values, weighed by
a softmax of unscaled products."""
