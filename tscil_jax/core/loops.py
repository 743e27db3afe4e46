"""Many steps of a stage in one call: compiled, for several seeds at once, or on the host."""

import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from tscil_jax.core.model import Model
from tscil_jax.core.state import Batch, Context

type Outcome = tuple[PyTree, Any, Any]
"""The carry, the number of steps taken, and a row of losses that begins with theirs."""


def compiled_loop(
    step: Any, context: Context, carry: PyTree, batches: Batch, count: Array, key: Array
) -> Outcome:
    """Takes `count` steps, or fewer if a loss is not finite."""

    def unfinished(loop: Outcome) -> Array:
        _, done, losses = loop
        return (done < count) & jnp.isfinite(losses).all()

    def advance(loop: Outcome) -> Outcome:
        carry, done, losses = loop
        batch = jax.tree.map(operator.itemgetter(done), batches)
        carry, loss = step(context, carry, batch, jax.random.fold_in(key, batch.step))
        return carry, done + 1, losses.at[done].set(jnp.float32(loss))

    start = (carry, jnp.int32(0), jnp.zeros(len(batches.step), jnp.float32))
    return jax.lax.while_loop(unfinished, advance, start)


def batched_loop(step: Any, model: Model, calls: list[tuple[Any, ...]]) -> list[Outcome]:
    """Runs `compiled_loop` on several sets of arguments, whose contexts share one model."""

    def one(context: Context, *others: Any) -> Outcome:
        return compiled_loop(step, context.replace(model=model), *others)

    outcomes = jax.vmap(one)(*jax.tree.map(lambda *leaves: jnp.stack(leaves), *calls))
    return [jax.tree.map(operator.itemgetter(at), outcomes) for at in range(len(calls))]


def host_loop(
    step: Any, context: Context, carry: PyTree, batches: Batch, count: int, key: Array
) -> Outcome:
    """Does what `compiled_loop` does, uncompiled, on its own copy of the carry."""
    carry, losses = jax.tree.map(np.array, carry), list[float]()
    while len(losses) < count and np.isfinite(losses[-1:]).all():
        batch = jax.tree.map(operator.itemgetter(len(losses)), batches)
        carry, loss = step(context, carry, batch, jax.random.fold_in(key, batch.step))
        losses.append(float(loss))
    return carry, len(losses), np.array(losses)
