"""Classifier alignment, from SLCA (Zhang et al. 2023) and SSIAT (Tan et al. 2024)."""

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int

from tscil_jax.core.parts import configurable
from tscil_jax.core.stage import Stage, copy_slot
from tscil_jax.core.state import Context
from tscil_jax.core.training import Examples, Loss, train
from tscil_jax.errors import check_count, check_number
from tscil_jax.stages import optimisers
from tscil_jax.stages.heads import masked_cross_entropy
from tscil_jax.stages.prototypes import gaussian_feed


@configurable
def keep_unaligned_head() -> Stage:
    """Copies `head` to `unaligned_head`, before `align_head` changes it."""
    return copy_slot("keep_unaligned_head", "head", "unaligned_head")


@configurable
def restore_unaligned_head() -> Stage:
    """Copies `unaligned_head` back to `head`, so that alignment serves prediction alone."""
    return copy_slot("restore_unaligned_head", "unaligned_head", "head", when="later")


def mean_task_norm(
    logits: Float[Array, "batch classes"], arrivals: Int[Array, "classes"]
) -> Float[Array, "batch"]:
    """Returns the mean, over the tasks so far, of the length of that task's logits."""
    members = jax.nn.one_hot(arrivals - 1, len(arrivals))
    norms = jnp.sqrt(jnp.square(logits) @ members + 1e-14) + 1e-7
    return jnp.mean(norms, axis=1, where=members.any(axis=0)[None])


@configurable
def align_head(
    *,
    samples_per_class: int = 256,
    epochs: int = 5,
    batch_size: int = 256,
    learning_rate: float = 0.01,
    momentum: float = 0.9,
    weight_decay: float = 5e-4,
    jitter: float = 1e-4,
    logit_norm: float = 0.1,
) -> Stage:
    """From the second task on, trains the whole head on features drawn from the prototypes.

    On task t, the mean of a class from task c is first multiplied by 0.9 + 0.1 c / t.

    Args:
        samples_per_class: Draws in each epoch.
        epochs: How many times they are drawn.
        batch_size: Draws per step.
        learning_rate: The first epoch's rate, from which it falls along a cosine.
        momentum: SGD's momentum.
        weight_decay: Applies to the head.
        jitter: What is added to each feature's variance.
        logit_norm: Logits are divided by this times `mean_task_norm`. With 0 they are not.
    """
    check_count("epochs", epochs, least=0)
    check_number("jitter", jitter)
    check_number("logit_norm", logit_norm)

    def widened(context: Context) -> dict[str, Array]:
        prototypes = context["prototypes"]
        shrink = 0.9 + 0.1 * context["arrivals"] / (context.task.number + 1)
        rest = jnp.sqrt(jnp.square(prototypes["rest"]) + jitter)
        return prototypes | {"mean": shrink[:, None] * prototypes["mean"], "rest": rest}

    def function(context: Context, examples: Examples) -> Array:
        logits = context.model.logits(context["head"], examples.features)
        if logit_norm:
            logits /= logit_norm * mean_task_norm(logits, context["arrivals"])[:, None]
        return masked_cross_entropy(logits, examples.y, context.task.seen)

    return train(
        "align_head",
        Loss("cross_entropy", function=function, reads=("head", "arrivals"), when="later"),
        feed=gaussian_feed(samples_per_class, widened),
        trains=("head",),
        optimiser=optimisers.scheduled(
            optax.chain(optimisers.decay(weight_decay, "head"), optimisers.with_momentum(momentum)),
            learning_rate,
            optimisers.by_epoch(lambda epoch: (1 + jnp.cos(jnp.pi * epoch / epochs)) / 2, epochs),
        ),
        epochs=epochs,
        batch_size=batch_size,
    )
