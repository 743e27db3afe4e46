"""The training stage of the comparison methods."""

import dataclasses

import jax.numpy as jnp
import optax
from jaxtyping import Array

from tscil_jax.core.parts import configurable
from tscil_jax.core.stage import Stage
from tscil_jax.core.state import Context
from tscil_jax.core.training import Examples, Loss, check_losses, train
from tscil_jax.errors import InputError, check_choice, check_count, check_number
from tscil_jax.stages import optimisers
from tscil_jax.stages.adapter_tuning import through_backbone
from tscil_jax.stages.early_stopping import stop_early


def _weighted_by_task(loss: Loss) -> Loss:
    def function(context: Context, examples: Examples) -> Array:
        new = 1 / (context.task.number + 1)
        return (1 - new if loss.when == "later" else new) * loss.function(context, examples)

    return dataclasses.replace(loss, function=function)


@configurable
def fine_tune(
    *losses: Loss,
    trains: tuple[str, ...] = ("params", "head"),
    epochs: int = 10,
    batch_size: int = 16,
    learning_rate: float = 0.005,
    optimiser: str = "sgd",
    momentum: float = 0.9,
    weight_decay: float = 0.0,
    params_share: float = 1.0,
    clip: float = 1.0,
    drop_after: int = 0,
    patience: int = 0,
    adaptive: bool = False,
) -> Stage:
    """Trains through the backbone on the sum of `losses`. The features say what `params` are.

    Args:
        *losses: The terms.
        trains: The kept slots to train.
        epochs: Passes over the task.
        batch_size: Samples per step.
        learning_rate: The peak rate.
        optimiser: `sgd` or `adam`.
        momentum: SGD's momentum, or Adam's first beta.
        weight_decay: Applies to `params` alone.
        params_share: The share of the rate that `params` get.
        clip: The most that the gradient's norm may be, or 0 for no limit.
        drop_after: The epoch after which the rate falls to a tenth, or 0 for one cycle.
        patience: The epochs without improvement, on a held-out tenth of the task, that end
            training and bring back the best weights. With 0 all samples train for all epochs.
        adaptive: Whether on task t the losses that apply to later tasks alone weigh 1 - 1/t, and
            the others 1/t.
    """
    check_losses(losses)
    check_choice("optimiser", optimiser, ("sgd", "adam"))
    check_number("params_share", params_share)
    check_number("clip", clip)
    check_count("drop_after", drop_after, least=0)
    check_count("patience", patience, least=0)
    if patience and "head" not in trains:
        raise InputError("patience judges the head, which this stage does not train. Set it to 0.")
    sgd = optimisers.with_momentum(momentum)
    direction = optax.chain(
        optax.clip_by_global_norm(clip) if clip else optax.identity(),
        optimisers.decay(weight_decay, "params"),
        sgd if optimiser == "sgd" else optax.scale_by_adam(momentum),
        optax.masked(optax.scale(params_share), lambda slots: {k: k == "params" for k in slots}),
    )
    dropping = optimisers.by_epoch(lambda epoch: jnp.where(epoch < drop_after, 1.0, 0.1), epochs)
    stage = train(
        "fine_tune",
        *(map(_weighted_by_task, losses) if adaptive else losses),
        feed=through_backbone,
        trains=trains,
        optimiser=optimisers.scheduled(
            direction, learning_rate, dropping if drop_after else optimisers.one_cycle
        ),
        epochs=epochs,
        batch_size=batch_size,
    )
    return stop_early(stage, patience) if patience else stage
