"""Gradient descent on a sum of losses, which every training stage is made of."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, PyTree

from tscil_jax.errors import InputError, check_choice, check_number
from tscil_jax.parts import Part, configurable
from tscil_jax.stages.contract import WHEN, Stage, applies, union
from tscil_jax.state import Batch, Context, Slots, Task


@dataclasses.dataclass(frozen=True)
class Examples:
    """A batch as losses see it: features, classes, and the rows they came from."""

    features: Float[Array, "batch features"]
    y: Int[Array, "batch"]
    index: Int[Array, "batch"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Feed:
    """Where a training stage's examples come from.

    Attributes:
        function: `(context, index, key)` to the examples of those rows. Gradients pass through it.
        reads: The slots it needs.
        rows: The number of rows in an epoch.
        passes: Trips through the backbone per row, as for `Stage`.
        prepare: Work to do once for all steps, as for `Stage`.
    """

    function: Callable[[Context, Array, Array], Examples]
    reads: tuple[str, ...]
    rows: Callable[[Task], Any] = lambda task: task.size
    passes: int = 0
    prepare: Callable[[Context], PyTree] | None = None


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Loss(Part):
    """One term of a training stage's objective.

    Attributes:
        function: `(context, examples)` to one value per example. The stage takes their mean.
        reads: The slots it needs.
        later_reads: Slots it also needs from the second task on.
        trains_scratch: Scratch slots that the stage trains for this loss's sake.
        when: `always`, or only on the `first` task, or only on `later` ones.
    """

    function: Callable[[Context, Examples], Float[Array, "batch"]]
    reads: tuple[str, ...] = ()
    later_reads: tuple[str, ...] = ()
    trains_scratch: tuple[str, ...] = ()
    when: str = "always"

    def __post_init__(self) -> None:
        check_choice("when", self.when, WHEN)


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


def one_cycle_sgd(learning_rate: float, momentum: float) -> optax.GradientTransformationExtraArgs:
    """SGD with constant momentum, whose rate peaks at `learning_rate`."""
    check_number("learning_rate", learning_rate, positive=True)
    check_number("momentum", momentum, below=1)
    trace = optax.trace(momentum)

    def update(gradients: Any, state: Any, params: Any = None, **position: Any) -> Any:
        direction, state = trace.update(gradients, state)
        rate = learning_rate * one_cycle(position["step"], position["steps"])
        return jax.tree.map(lambda leaf: -rate * leaf, direction), state

    return optax.GradientTransformationExtraArgs(trace.init, update)


@configurable
def train(
    name: str,
    *losses: Loss,
    feed: Feed,
    trains: tuple[str, ...],
    optimiser: optax.GradientTransformation,
    epochs: int = 10,
    batch_size: int = 16,
) -> Stage:
    """Makes a stage that minimises the sum of `losses`, with a new optimiser state for each task.

    Args:
        name: The stage's name.
        *losses: The terms. The stage is skipped on tasks where none of them applies.
        feed: The source of examples.
        trains: The kept slots to train. Nothing else gets a gradient, bar `Loss.trains_scratch`.
        optimiser: Any Optax transformation. It gets `step` and `steps` as extra arguments.
        epochs: Passes over the rows.
        batch_size: Rows per step.
    """
    if not losses or not all(isinstance(loss, Loss) for loss in losses):
        raise InputError(f"it needs one or more losses, such as cosine_margin(), not {losses!r}.")
    optimiser = optax.with_extra_args_support(optimiser)

    def active(first: bool) -> list[Loss]:
        return [loss for loss in losses if applies(loss.when, first)]

    def trained(first: bool) -> tuple[str, ...]:
        return union(trains, *(loss.trains_scratch for loss in active(first)))

    def needs(first: bool) -> tuple[str, ...]:
        return union(feed.reads, trained(first), *(loss.reads for loss in active(first)))

    def init(context: Context, key: Array) -> PyTree:
        slots = {slot: context[slot] for slot in trained(context.task.first)}
        return slots, optimiser.init(slots)

    def objective(slots: Slots, context: Context, batch: Batch, key: Array) -> Array:
        context = context.replace(slots=context.slots | slots)
        examples = feed.function(context, batch.index, key)
        total = sum(loss.function(context, examples) for loss in active(context.task.first))
        return jnp.sum(total * batch.weight) / batch.weight.sum()

    def step(context: Context, carry: PyTree, batch: Batch, key: Array) -> tuple[PyTree, Array]:
        slots, moments = carry
        loss, gradients = jax.value_and_grad(objective)(slots, context, batch, key)
        updates, moments = optimiser.update(
            gradients, moments, slots, step=batch.step, steps=batch.steps
        )
        return (optax.apply_updates(slots, updates), moments), loss

    whens = {loss.when for loss in losses}
    return Stage(
        name,
        prepare=feed.prepare,
        init=init,
        step=step,
        finish=lambda context, carry: carry[0],
        reads=needs(first=True),
        later_reads=union(needs(first=False), *(loss.later_reads for loss in active(first=False))),
        writes=trains,
        scratch=union(*(loss.trains_scratch for loss in losses)),
        when=whens.pop() if len(whens) == 1 else "always",
        epochs=epochs,
        batch_size=batch_size,
        rows=feed.rows,
        passes=feed.passes,
    )
