"""A recording's sample rate and gaps, from the times of its steps, and how to change that rate."""

import fractions
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
lazy from scipy.signal import resample_poly

from tscil_jax.data.recordings import Series
from tscil_jax.errors import InputError

_BLOCK = 128
_MOST_FILLING = 20
"""How many times longer a series may become when its gaps are filled."""


class Pace(NamedTuple):
    """How a recording's steps follow each other.

    Attributes:
        rate: Steps per second between the gaps, if that can be told.
        order: What puts the steps in order of time.
        gaps: The steps, in that order, that come after a gap.
        missing: How many steps would fit in each gap.
        repeated: A step whose time another has too, if many do.
    """

    rate: float | None
    order: Any = slice(None)
    gaps: Sequence[int] = ()
    missing: Sequence[int] = ()
    repeated: int | None = None


def find_pace(seconds: Float[np.ndarray, "time"]) -> Pace:
    """Measures a clock. A gap is a step that takes longer than its unevenness explains."""
    steps = seconds[1:] - seconds[:-1]
    if not len(steps):
        return Pace(None)
    if 0 < steps.max() < 1.4 * steps.min():
        return Pace(len(steps) / (seconds[-1] - seconds[0]))
    order: Any = slice(None)
    if steps.min() < 0:
        order = np.argsort(seconds, kind="stable")
        steps = np.diff(seconds[order])
    repeated = None
    if (steps == 0).mean() >= 0.25:
        repeated = int(np.arange(len(seconds))[order][(steps == 0).argmax() + 1])
    if not (steps > 0).any():
        return Pace(None, order, repeated=repeated)
    usual = np.quantile(steps[steps > 0], 0.5, method="lower")
    near = steps[(steps > 0) & (steps <= 3.25 * usual)]
    exact = np.abs(near / usual - np.rint(near / usual)).max() < 0.01
    # Steps of 1, 1, 1, 2, 1, 1, 1, 2 are those of a steady clock that was rounded.
    drift = np.abs(np.cumsum(near - near.mean())).max()
    rounded = (
        len(near) >= _BLOCK / 4 and drift <= 1.01 * usual and (near > 1.5 * usual).mean() > 0.1
    )
    uneven = 0 if exact and not rounded else np.quantile(near, 0.9)
    is_gap = steps > 1.5 * max(usual, uneven)
    step = steps[~is_gap].mean()
    missing = np.maximum(np.rint(steps[is_gap] / step) - 1, 0).astype(int)
    return Pace(1 / step, order, (np.flatnonzero(is_gap) + 1).tolist(), missing.tolist(), repeated)


def find_paces(seconds: Float[np.ndarray, "time"]) -> list[Pace]:
    """Measures each part of a continuous recording, which may restart, pause or change its rate.

    Each `order` picks the part's own steps. Rows that are reversed or in no order are sorted.
    """
    rows = np.arange(len(seconds))
    if np.count_nonzero(np.diff(seconds) < 0) > len(seconds) / 4:
        rows = np.argsort(seconds, kind="stable")
    steps = np.diff(seconds[rows])
    usual = np.median(steps[steps > 0]) if (steps > 0).any() else 0
    paces = []
    for run in np.split(rows, np.flatnonzero((steps < 0) | (steps > 20 * usual)) + 1):
        for part in np.split(run, _changes_of_rate(np.diff(seconds[run]))):
            pace = find_pace(seconds[part])
            repeated = None if pace.repeated is None else int(part[pace.repeated])
            paces.append(pace._replace(order=part, repeated=repeated))
    # A short part is too little evidence of a rate of its own.
    rate = max(paces, key=lambda pace: len(pace.order)).rate
    return [p if len(p.order) >= _BLOCK / 4 else p._replace(rate=rate) for p in paces]


def _changes_of_rate(steps: np.ndarray) -> list[int]:
    """Returns where a block of steps begins that is clearly quicker or slower than those before."""
    blocks = steps[: len(steps) // _BLOCK * _BLOCK].reshape(-1, _BLOCK)
    if len(blocks) < 2:
        return []
    near = blocks <= 3.25 * np.quantile(blocks, 0.75, axis=1, keepdims=True)
    means, changes = np.mean(blocks, axis=1, where=near).tolist(), [0]
    for number, mean in enumerate(means):
        if abs(mean - means[changes[-1]]) > 0.15 * mean > 0:
            changes.append(number)
    return [_BLOCK * number for number in changes[1:]]


def with_gaps(values: Series, pace: Pace) -> Series:
    """Returns a series with NaN for the steps that its clock skipped."""
    if not pace.gaps:
        return values
    if sum(pace.missing) > _MOST_FILLING * values.shape[1]:
        raise InputError(
            f"it has {values.shape[1]} steps, and gaps in time with room for {sum(pace.missing):,} "
            "more. Give each stretch an id of its own, or cut recordings with --window."
        )
    return np.insert(values, np.repeat(pace.gaps, pace.missing), np.nan, axis=1)


def resample(values: Series, ratio: float) -> Series:
    """Returns one step for every `ratio`, without the frequencies that those cannot hold."""
    if ratio == 1 or values.shape[1] < 2:
        return values
    down, up = fractions.Fraction(ratio).limit_denominator(100).as_integer_ratio()
    steps = np.arange(values.shape[1])
    nearest = np.rint(np.arange(int(steps[-1] * up / down) + 1) * down / up).astype(int)
    result = np.full((len(values), len(nearest)), np.nan, np.float32)
    for channel, row in zip(result, values, strict=True):
        if (observed := ~np.isnan(row)).any():
            bridged = np.interp(steps, steps[observed], row[observed])
            # Taking out the level keeps the filter's ripple off it, and a constant constant.
            level = np.median(bridged)
            filtered = resample_poly(bridged - level, up, down, padtype="antireflect") + level
            channel[:] = np.where(observed[nearest], filtered[: len(nearest)], np.nan)
    return result
