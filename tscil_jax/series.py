"""What counts as a collection of series, for backbones and datasets alike."""

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from tscil_jax.errors import InputError

MAX_STEPS_PER_SAMPLE = 2**22
"""The most channels x time steps in one sample."""


def check_size(values: int, name: str) -> None:
    """Refuses a sample of more values than the limit."""
    if values > MAX_STEPS_PER_SAMPLE:
        raise InputError(
            f"{name} has {values:,} values per sample; the limit is {MAX_STEPS_PER_SAMPLE:,}. Cut "
            "the recordings into windows."
        )


def as_series(x: ArrayLike, name: str = "x") -> Float[np.ndarray, "samples channels time"]:
    """Returns `x` as float32 after checking that it can be embedded.

    Args:
        x: Series, in which NaN marks a missing value.
        name: What to call `x` in a message.

    Raises:
        InputError: For another rank, text, infinities, or a sample with no value at all.
    """
    try:
        array = np.asarray(x)
    except ValueError as error:
        raise InputError(
            f"{name} has series of unequal shape. Pad the shorter ones with NaN."
        ) from error
    if array.dtype.kind not in "fiub":
        hint = " Complex data not supported: give both parts as channels." * (
            array.dtype.kind == "c"
        )
        raise InputError(f"{name} must hold real numbers, but its type is {array.dtype}.{hint}")
    if array.ndim != 3 or 0 in array.shape:
        way = {1: "x[None, None] for one series", 2: "x[:, None] for one channel"}.get(array.ndim)
        raise InputError(
            f"{name} must be a non-empty (samples, channels, time) array, but its shape is "
            f"{array.shape}." + (f" Reshape your data, as with {way}." if way else "")
        )
    check_size(array[0].size, name)
    with np.errstate(over="ignore"):
        array = array.astype(np.float32, copy=False)
    # Reductions that skip NaN, and need no second array of this size.
    least, most = (extreme.reduce(array, axis=(1, 2)) for extreme in (np.fmin, np.fmax))
    if np.isinf([least, most]).any():
        sample, channel, step = np.unravel_index(np.isinf(array).argmax(), array.shape)
        raise InputError(
            f"{name}[{sample}, {channel}, {step}] is infinite or too large for float32. "
            "Use NaN for a missing value."
        )
    empty = np.isnan(least)
    if empty.any():
        raise InputError(f"{name}[{empty.argmax()}] holds only NaN. Remove that sample.")
    return array
