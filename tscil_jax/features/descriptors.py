"""A few plain numbers for each channel, with nothing to train or to fit."""

from collections.abc import Callable

import jax.numpy as jnp
from jaxtyping import Array, Float

from tscil_jax.core.model import Features
from tscil_jax.core.parts import configurable
from tscil_jax.errors import check_count
from tscil_jax.features.signals import Signals, as_signals, interpolate

_QUANTILES = 9


def _describing(
    name: str, describe: Callable[[Signals], Float[Array, "samples channels numbers"]]
) -> Features:
    return Features(
        name,
        init=lambda backbone, key: {},
        apply=lambda backbone, params, x, pooling: describe(as_signals(x)).reshape(len(x), -1),
        passes=(1, 1),
        uses_backbone=False,
    )


@configurable
def levels() -> Features:
    """What a backbone's instance normalisation discards: each channel's level and scale.

    Every number is a ratio, which units do not change, or a logarithm, which they only shift.
    `expand` treats all shifts alike, so together they need no scaler fitted to the data.
    """

    def describe(signals: Signals) -> Array:
        normalised, mean, deviation, size, length = signals
        own = jnp.hypot(mean, deviation) + 1e-7
        spread = deviation + 1e-4 * own
        ordered = jnp.sort(jnp.where(signals.inside, signals.values, jnp.inf), stable=False)
        places = (length - 1).astype(float) * jnp.linspace(0, 1, _QUANTILES)[None, None]
        slope = signals.difference(normalised)
        roughness = [
            spread * (signals.average(measure(change)) ** power + 1e-3)
            for change in (slope, signals.difference(slope))
            for measure, power in ((jnp.abs, 1.0), (jnp.square, 0.5))
        ]
        scales = (jnp.ones_like(own), own, spread, *roughness)
        numbers = [
            interpolate(ordered, places),
            mean / own,
            *(signals.average(normalised * jnp.roll(normalised, k, axis=1)) for k in (1, 2)),
            *(jnp.log(size) + jnp.log(scale) for scale in scales),
            jnp.broadcast_to(jnp.log(length.astype(float)), own.shape),
        ]
        return jnp.concatenate(numbers, axis=2)

    return _describing("levels", describe)


@configurable
def outline(*, points: int = 32) -> Features:
    """Each normalised channel's means over equal shares of its length, for series that align.

    Args:
        points: How many shares.
    """
    check_count("points", points, most=4096)

    def describe(signals: Signals) -> Array:
        length = signals.length.astype(float)
        totals = jnp.cumulative_sum(signals.normalised, axis=2, include_initial=True)
        borders = length * jnp.linspace(0, 1, points + 1)[None, None]
        return jnp.diff(interpolate(totals, borders)) * points / length

    return _describing("outline", describe)
