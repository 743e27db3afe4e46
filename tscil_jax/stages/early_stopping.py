"""Holds out a tenth of a task, and ends training when the loss on it has stopped falling."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from tscil_jax.core.stage import Stage
from tscil_jax.core.state import Batch, Context, Slots, Task
from tscil_jax.stages.heads import seen_class_loss
from tscil_jax.stages.ranking import rank_within_class


class _Watch(NamedTuple):
    inner: PyTree
    order: Int[Array, "rows"]
    """The rows that train, then those held out, then padding."""
    training: Int[Array, ""]
    best: Slots
    least: Float[Array, ""]
    waited: Int[Array, ""]


def _nine_tenths(counts: Any) -> Any:
    """A class's only sample trains."""
    return 9 * counts // 10 + (counts == 1)


def _training_rows(task: Task) -> int:
    return _nine_tenths(np.bincount(np.asarray(task.y)[np.asarray(task.weight) > 0])).sum()


def stop_early(stage: Stage, patience: int) -> Stage:
    """Makes a stage that trains `params` and `head` stop early, and keep its best epoch's.

    The criterion is cross-entropy over all seen classes, on a random tenth of each class of the
    task, which is not trained on. A tie counts as an improvement.

    Args:
        stage: A stage whose rows are the task's samples.
        patience: How many epochs without an improvement end it.
    """

    def kept(context: Context, inner: PyTree) -> Slots:
        written = stage.finish(context, inner)
        return {slot: written[slot] for slot in stage.writes}

    def init(context: Context, key: Array) -> _Watch:
        task, (inner_key, split_key) = context.task, jax.random.split(key)
        real = task.weight > 0
        y = jnp.where(real, task.y, -1)
        rank = rank_within_class(y, jax.random.uniform(split_key, y.shape))
        counts = jnp.zeros(len(task.old), jnp.int32).at[task.y].add(real)
        trains = real & (rank < _nine_tenths(counts)[task.y])
        order = jnp.argsort(jnp.where(trains, 0, 2 - real))
        inner = stage.init(context, inner_key)
        best = kept(context, inner)
        return _Watch(inner, order, trains.sum(), best, jnp.float32(3e38), jnp.int32(0))

    def step(context: Context, watch: _Watch, batch: Batch, key: Array) -> tuple[_Watch, Array]:
        batch = batch.replace(index=watch.order[batch.index])
        inner, loss = stage.step(context, watch.inner, batch, key)  # type: ignore[misc]
        return watch._replace(inner=inner), loss

    def end_epoch(context: Context, watch: _Watch) -> _Watch:
        task, now = context.task, kept(context, watch.inner)
        context = context.replace(slots=context.slots | now)
        index, count = jnp.roll(watch.order, -watch.training), task.size - watch.training
        features = context.model.features_of(context["params"], task.x, index, count)
        losses = seen_class_loss(context, features, task.y[index])
        loss = jnp.where(jnp.arange(len(index)) < count, losses, 0.0).sum()
        better = loss <= watch.least
        return watch._replace(
            best=jax.tree.map(lambda new, old: jnp.where(better, new, old), now, watch.best),
            least=jnp.where(better, loss, watch.least),
            waited=jnp.where(better, 0, watch.waited + 1),
        )

    return dataclasses.replace(
        stage,
        init=init,
        step=step,
        end_epoch=end_epoch,
        until=lambda context, watch: watch.waited >= patience,
        finish=lambda context, watch: stage.finish(context, watch.inner) | watch.best,
        rows=_training_rows,
    )
