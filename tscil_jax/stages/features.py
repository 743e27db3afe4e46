"""Stages that embed the task once, so that later stages need no pass through the backbone."""

import dataclasses

import jax.numpy as jnp
from jaxtyping import Array

from tscil_jax.errors import InputError, check_number
from tscil_jax.parts import configurable
from tscil_jax.stages.contract import Stage, copy_slot
from tscil_jax.state import Batch, Context, Slots


def _embedding(name: str, params: str, into: str, batch_size: int) -> Stage:
    def init(context: Context, key: Array) -> Array:
        x = context.task.x
        return jnp.zeros((len(x), context.model.width(context[params], x)))

    def step(context: Context, rows: Array, batch: Batch, key: Array) -> tuple[Array, float]:
        features = context.model.features(context[params], context.task.x[batch.index])
        index = jnp.where(batch.weight > 0, batch.index, len(rows))
        return rows.at[index].set(features, mode="drop"), 0.0

    return Stage(
        name,
        init=init,
        step=step,
        finish=lambda context, rows: {into: rows},
        reads=(params,),
        scratch=(into,),
        batch_size=batch_size,
        passes=1,
    )


@configurable
def embed_task(*, batch_size: int = 16) -> Stage:
    """Writes the current model's view of the task to the scratch slot `features`."""
    return _embedding("embed_task", "params", "features", batch_size)


@configurable
def embed_before_training(*, batch_size: int = 16) -> Stage:
    """Writes the current model's view of a later task to the scratch slot `old_features`."""
    stage = _embedding("embed_before_training", "params", "old_features", batch_size)
    return dataclasses.replace(stage, when="later")


@configurable
def remember_old_model() -> Stage:
    """Copies `params`, as the previous task left them, to `old_params`."""
    return copy_slot("remember_old_model", "params", "old_params", when="later")


@configurable
def remember_old_features(
    *, batch_size: int = 16, least_energy: float = 4.0, most_energy: float = 64.0
) -> Stage:
    """Writes the previous model's view of the task to the scratch slot `old_features`.

    It also writes `distance_scale`, which multiplies the squared distances of Eq. 3 and 5. Their
    gradients grow with the features' energy (their mean squared length): SGD diverges when that is
    large and stalls when it is small. The scale is 1, as in the paper, for an energy within the
    limits, and otherwise measures distances as if the energy lay at the nearer limit.

    Args:
        batch_size: Samples per step.
        least_energy: The lower limit.
        most_energy: The upper limit.
    """
    check_number("least_energy", least_energy)
    check_number("most_energy", most_energy, positive=True)
    if least_energy > most_energy:
        raise InputError(
            f"least_energy, {least_energy}, must not exceed most_energy, {most_energy}."
        )

    def finish(context: Context, rows: Array) -> Slots:
        energy = jnp.maximum(jnp.square(rows).sum() / context.task.weight.sum(), 1e-30)
        scale = jnp.clip(energy, least_energy, most_energy) / energy
        return {"old_features": rows, "distance_scale": scale}

    return dataclasses.replace(
        _embedding("remember_old_features", "old_params", "old_features", batch_size),
        finish=finish,
        scratch=("old_features", "distance_scale"),
        when="later",
    )
