"""Semantic drift compensation, or SDC (Yu et al. 2020), as SSIAT uses it."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from tscil_jax.compute.geometry import squared_distances
from tscil_jax.core.parts import configurable
from tscil_jax.core.stage import Stage, one_shot
from tscil_jax.core.state import Context, Slots
from tscil_jax.errors import check_number


def semantic_drift(
    means: Float[Array, "classes features"],
    before: Float[Array, "rows features"],
    after: Float[Array, "rows features"],
    weight: Float[Array, "rows"],
    width: float,
) -> Float[Array, "classes features"]:
    """Returns each mean's shift: the rows' own shifts, averaged under a Gaussian around it."""
    squared = squared_distances(means, before)
    nearness = (jnp.exp(-squared / (2 * width**2)) + 1e-5) * weight[None]
    return nearness @ (after - before) / nearness.sum(axis=1, keepdims=True)


@configurable
def compensate_drift(*, width: float = 4.0) -> Stage:
    """Moves each old class's mean as the task's samples near it moved in training.

    Args:
        width: The deviation of the Gaussian that says what is near, in the features' own units.
    """
    check_number("width", width, positive=True)

    def move(context: Context, key: Array) -> Slots:
        task = context.task
        prototypes = jax.tree.map(task.make_room, context["prototypes"])
        means = prototypes["mean"]
        shift = semantic_drift(
            means, context["old_features"], context["features"], task.weight, width
        )
        moved = jnp.where(task.old[:, None], means + shift, means)
        return {"prototypes": prototypes | {"mean": moved}}

    return one_shot(
        "compensate_drift",
        move,
        reads=("prototypes", "old_features", "features"),
        writes=("prototypes",),
        when="later",
    )
