"""Checks series that come as arrays."""

import contextlib
from typing import Any

import numpy as np
from jaxtyping import Float

from tscil_jax.errors import InputError
from tscil_jax.recordings.collection import (
    ARRAYS,
    MAX_CHANNELS,
    TRANSPOSE,
    Recordings,
    Sensor,
    Series,
    check_series,
)
from tscil_jax.recordings.labels import as_labels
from tscil_jax.recordings.names import name_key
from tscil_jax.series import as_series


def from_arrays(
    x: Any,
    y: Any = None,
    *,
    source: str = "",
    names: tuple[str, ...] | None = None,
    check_axes: bool = False,
) -> Recordings:
    """Checks arrays.

    Args:
        x: A (samples, channels, time) array, a (samples, time) one, or a list of series that are
            each (channels, time) or (time,).
        y: One label per sample.
        source: The file that they come from.
        names: The channels' names.
        check_axes: Whether to refuse an array that looks like (samples, time, channels).
    """
    prefix = f"{source}: " if source else ""
    if isinstance(x, list | tuple) or (isinstance(x, np.ndarray) and x.dtype == object):
        series: Any = _from_list(list(x), f"{prefix}X")
    else:
        array = _as_array(x)
        series = as_series(array[:, None] if array.ndim == 2 else array, f"{prefix}X")
        if check_axes and not names and series.shape[1] <= MAX_CHANNELS and _transposed(series):
            raise InputError(
                f"{prefix}X has the shape {series.shape}, and seems to be (samples, time, "
                f"channels). {TRANSPOSE} If it does have {series.shape[1]} channels, "
                + ("name them in an array called channels." if source else "pass list(X).")
            )
    labels = None if y is None else as_labels(y, len(series), f"{prefix}y")
    if names and len({*map(name_key, names)}) != len(series[0]):
        raise InputError(f"{prefix}channels must hold {len(series[0])} different names.")
    return Recordings(source or ARRAYS, series, Sensor(len(series[0]), names), labels)


def _from_list(given: list[Any], name: str) -> list[Series]:
    if not given:
        raise InputError(f"{name} is empty. Give it at least one series.")
    series = []
    for number, one in enumerate(given):
        try:
            with np.errstate(over="ignore"):
                array = _as_array(one)
                if array.dtype.kind not in "fiubO":
                    raise ValueError(f"its type is {array.dtype}")
                array = array.astype(np.float32, copy=False)
        except (ValueError, TypeError) as error:
            raise InputError(f"{name}[{number}] must be an array of numbers: {error}.") from error
        if array.ndim not in (1, 2):
            raise InputError(
                f"{name} must be a list of series, each (channels, time) or (time,), but "
                f"{name}[{number}] has the shape {array.shape}. For one series, pass [x]."
            )
        series.append(np.atleast_2d(array))
        if len(series[-1]) != len(series[0]):
            raise InputError(
                f"{name}[{number}] has the shape {array.shape} and the first series "
                f"{series[0].shape}. Each must be (channels, time), with the same channels."
            )
        check_series(series[-1], f"{name}[{number}]")
    return series


def _transposed(x: Float[np.ndarray, "samples channels time"]) -> bool:
    """Says whether the channels far outnumber the steps, or neighbour each other as steps do."""
    _, channels, time = x.shape
    if channels > time == 1:
        return True
    if channels <= max(time, 16):
        return False
    some = np.nan_to_num(x[:: -(-len(x) // 64)]).astype(float)
    near, far = (np.square(some - np.roll(some, lag, axis=1)).mean() for lag in (1, channels // 3))
    along_time = np.square(np.diff(some, axis=2)).sum() / some.size
    return (channels >= 64 and channels >= 8 * time) or near < 0.5 * min(far, along_time or far)


def _as_array(x: Any) -> np.ndarray:
    """Masked values, and those that pandas calls NA, become NaN."""
    if hasattr(x, "toarray"):
        raise InputError("A sparse matrix cannot hold series. Pass X.toarray().")
    if np.ma.isMaskedArray(x) and x.dtype.kind in "fiub":
        return np.ma.filled(x.astype(np.promote_types(x.dtype, np.float32)), np.nan)
    array = np.asarray(x)
    if array.dtype == object and hasattr(x, "isna"):
        with contextlib.suppress(ValueError, TypeError):
            return x.to_numpy(float, na_value=np.nan)
    return array
