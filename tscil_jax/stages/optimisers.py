"""Optimisers whose rate follows a stage's progress, so that one compilation serves any length."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int

from tscil_jax.core.model import DRAWS
from tscil_jax.errors import check_number

type Schedule = Callable[[Int[Array, ""], Int[Array, ""]], Float[Array, ""]]
"""From a step's number and the number of steps, to the share of the peak rate."""


def one_cycle(step: Int[Array, ""], steps: Int[Array, ""]) -> Float[Array, ""]:
    """Returns the share of the peak rate at `step`, on the curve of PyTorch's `OneCycleLR`.

    It rises from 1/25 over the first 30% of the steps, then falls to 1/250,000. Optax's schedule
    is a step later and needs `steps` at compile time.
    """

    def anneal(start: float, end: float, share: Array) -> Array:
        return end + (start - end) * (1 + jnp.cos(jnp.pi * share)) / 2

    at, last = jnp.float32(step), jnp.float32(steps) - 1
    peak = 0.3 * (last + 1) - 1
    rising = anneal(1 / 25, 1, at / peak)
    return jnp.where(at <= peak, rising, anneal(1, 1 / 250_000, (at - peak) / (last - peak)))


def by_epoch(share: Callable[[Array], Array], epochs: int) -> Schedule:
    """Makes a schedule of a function of the epoch's number, counted from 0."""
    return lambda step, steps: share(jnp.float32(step // (steps // epochs)))


def _descend(direction: Any, rate: Array, gradients: Any, state: Any, params: Any) -> Any:
    ascent, state = direction.update(gradients, state, params)
    return jax.tree.map(lambda leaf: -rate * leaf, ascent), state


def scheduled(
    direction: optax.GradientTransformation, learning_rate: float, schedule: Schedule
) -> optax.GradientTransformationExtraArgs:
    """Descends along what `direction` makes of the gradients, at a rate that follows `schedule`."""
    check_number("learning_rate", learning_rate, positive=True)

    def update(gradients: Any, state: Any, params: Any = None, *, step: Array, steps: Array) -> Any:
        return _descend(direction, learning_rate * schedule(step, steps), gradients, state, params)

    return optax.GradientTransformationExtraArgs(direction.init, update)


def with_momentum(momentum: float) -> optax.GradientTransformation:
    """SGD's direction, as in PyTorch."""
    check_number("momentum", momentum, below=1)
    return optax.trace(momentum)


def decay(weight_decay: float, slot: str) -> optax.GradientTransformation:
    """Adds a multiple of one slot to its gradient, bar the fixed draws in it."""
    check_number("weight_decay", weight_decay)

    def decays(path: Any, _: Any) -> bool:
        return path[0].key == slot and jax.tree_util.DictKey(DRAWS) not in path

    return optax.add_decayed_weights(
        weight_decay, functools.partial(jax.tree.map_with_path, decays)
    )


def one_cycle_sgd(learning_rate: float, momentum: float) -> optax.GradientTransformationExtraArgs:
    """SGD with constant momentum, whose rate peaks at `learning_rate`."""
    check_number("learning_rate", learning_rate, positive=True)
    trace = with_momentum(momentum)

    # Stored runs know this optimiser by the name and the closure of this function.
    def update(
        gradients: Any, state: Any, params: Any = None, *, step: Array, steps: Array, **_: Any
    ) -> Any:
        return _descend(trace, learning_rate * one_cycle(step, steps), gradients, state, params)

    return optax.GradientTransformationExtraArgs(trace.init, update)
