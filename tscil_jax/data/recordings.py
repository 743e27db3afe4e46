"""A user's series of any lengths, with what is known of the sensor that recorded them."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Shaped

from tscil_jax.data.labels import as_labels
from tscil_jax.errors import InputError
from tscil_jax.series import as_series, check_size

MAX_CHANNELS = 1024
MAX_SERIES = 10_000_000
MAX_BYTES = 2**34
"""The most that a file, or an array made of one, may take."""

RATE_TOLERANCE = 0.03
"""Clocks that differ by less than this share count as the same."""

_TRANSPOSE = "Swap the last two axes, as x.transpose(0, 2, 1) does."

type Series = Float[np.ndarray, "channels time"]


@dataclasses.dataclass(frozen=True)
class Sensor:
    """What series must have in common for one model to take them all.

    Attributes:
        channels: How many there are.
        names: What they are called, if they have names.
        rate: Steps per second, if that is known.
        window: The steps in a series, if series are cut from longer recordings.
        stride: The steps from the start of one window to that of the next.
    """

    channels: int
    names: tuple[str, ...] | None = None
    rate: float | None = None
    window: int | None = None
    stride: int | None = None

    def __str__(self) -> str:
        names = self.names or ()
        shown = ", ".join(names if len(names) <= 12 else (*names[:10], "...", names[-1]))
        count = f"{self.channels:,} channel{'s' * (self.channels != 1)}"
        return f"{count} ({shown})" if shown else count


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Recordings:
    """Checked series.

    Attributes:
        source: What messages call them.
        series: A float32 (samples, channels, time) array, or a list of (channels, time) ones.
        sensor: Their channels and clock.
        labels: One for each series, if they are labelled.
        ids: What each is called: by default its number, from 0.
        spans: For windows, the time or the number of each one's first and last step.
        columns: What the user said about the file's columns.
    """

    source: str
    series: Any
    sensor: Sensor
    labels: Shaped[np.ndarray, "samples"] | None = None
    ids: Sequence[Any] = ()
    spans: Sequence[tuple[Any, Any]] | None = None
    columns: dict[str, Any] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        for what, count, limit in (
            ("channels", self.sensor.channels, MAX_CHANNELS),
            ("series", len(self), MAX_SERIES),
        ):
            if count > limit:
                raise InputError(
                    f"{self.source} has {count:,} {what}; the limit is {limit:,}. Check that its "
                    "axes are (samples, channels, time), or take part of it."
                )
        if not self.ids:
            object.__setattr__(self, "ids", range(len(self)))

    def __len__(self) -> int:
        return len(self.series)

    def __repr__(self) -> str:
        lengths = sorted({one.shape[1] for one in self.series})
        steps = f"{lengths[0]:,}" + f" to {lengths[-1]:,}" * (len(lengths) > 1)
        rate = f" at {self.sensor.rate:.4g} Hz" if self.sensor.rate else ""
        kind = "windows" if self.spans else "series"
        return f"{self.source}: {len(self):,} {kind} of {steps} steps{rate}, {self.sensor}"

    @property
    def y(self) -> Shaped[np.ndarray, "samples"]:
        """The labels, where they are needed."""
        if self.labels is None:
            raise InputError(f"{self.source} has no labels. Give y, one for each series.")
        return self.labels

    def dense(self) -> Float[np.ndarray, "samples channels time"]:
        """Returns one array, in which shorter series end in NaN."""
        if isinstance(self.series, np.ndarray):
            return self.series
        return stack(self.series, max(one.shape[1] for one in self.series))

    def relabelled(self, labels: Shaped[np.ndarray, "samples"]) -> Recordings:
        """Returns these with other labels."""
        return dataclasses.replace(self, labels=labels)

    def with_channels_of(self, sensor: Sensor) -> Recordings:
        """Returns these with the channels in `sensor`'s order, by name where both have names."""
        ours, theirs = ([*map(name_key, s.names or ())] for s in (self.sensor, sensor))
        named = ours and theirs
        if self.sensor.channels != sensor.channels or (named and set(ours) != set(theirs)):
            remedy = "Give it the same channels."
            if named and set(ours) > set(theirs):
                extra = (n for n in self.sensor.names or () if name_key(n) not in theirs)
                remedy = f"Leave the others out, as with --ignore {','.join(extra)}."
            elif not ours and self.series[0].shape[1] == sensor.channels:
                remedy = f"It seems to be (samples, time, channels). {_TRANSPOSE}"
            elif not ours and (len(self), self.sensor.channels) == (sensor.channels, 1):
                remedy = "If that is one series, give it an axis for samples, as x[None] does."
            raise InputError(f"{self.source} has {self.sensor}, but must have {sensor}. {remedy}")
        if not named or ours == theirs:
            return self
        order = [ours.index(name) for name in theirs]
        dense = isinstance(self.series, np.ndarray)
        series = self.series[:, order] if dense else [one[order] for one in self.series]
        own = dataclasses.replace(self.sensor, names=sensor.names)
        return dataclasses.replace(self, series=series, sensor=own)


def name_key(name: str) -> str:
    """Returns what the spellings of one channel's name share, such as `acc_x` and `Acc X`."""
    return re.sub(r"[\s_]", "", name.casefold())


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
        array = np.asarray(x)
        series = as_series(array[:, None] if array.ndim == 2 else array, f"{prefix}X")
        if check_axes and not names and series.shape[1] <= MAX_CHANNELS and _transposed(series):
            raise InputError(
                f"{prefix}X has the shape {series.shape}, and seems to be (samples, time, "
                f"channels). {_TRANSPOSE} If it does have {series.shape[1]} channels, "
                + ("name them in an array called channels." if source else "pass list(X).")
            )
    labels = None if y is None else as_labels(y, len(series), f"{prefix}y")
    if names and len({*map(name_key, names)}) != len(series[0]):
        raise InputError(f"{prefix}channels must hold {len(series[0])} different names.")
    return Recordings(source or "X", series, Sensor(len(series[0]), names), labels)


def _from_list(given: list[Any], name: str) -> list[Series]:
    if not given:
        raise InputError(f"{name} is empty. Give it at least one series.")
    series = []
    for number, one in enumerate(given):
        try:
            with np.errstate(over="ignore"):
                array = np.asarray(one)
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


def check_series(series: Series, name: str) -> None:
    """Refuses a series that is too large, has an infinity, or has no value."""
    check_size(series.size, name)
    if not np.isfinite(series).all() or not series.size:
        if np.isinf(series).any():
            raise InputError(
                f"{name} has a value that is infinite or too large for float32. Mark a missing "
                "value as NaN."
            )
        if np.isnan(series).all():
            raise InputError(f"{name} has no value. Remove that series.")


def _transposed(x: Float[np.ndarray, "samples channels time"]) -> bool:
    """Says whether the channels far outnumber the steps, or neighbour each other as steps do."""
    _, channels, time = x.shape
    if channels <= max(time, 16):
        return False
    some = np.nan_to_num(x[:: -(-len(x) // 64)]).astype(float)
    near, far = (np.square(some - np.roll(some, lag, axis=1)).mean() for lag in (1, channels // 3))
    along_time = np.square(np.diff(some, axis=2)).sum() / some.size
    return (channels >= 64 and channels >= 8 * time) or near < 0.5 * min(far, along_time or far)


def stack(series: Sequence[Series], time: int) -> Float[np.ndarray, "samples channels time"]:
    """Joins series into one array of `time` steps, filled up with NaN."""
    shape = (len(series), len(series[0]), time)
    if 4 * np.prod(shape, dtype=float) > MAX_BYTES:
        raise InputError(
            f"Padded to one length, the series would be an array of shape {shape}, past the limit "
            f"of {MAX_BYTES // 2**30} GiB. Cut the long ones into windows."
        )
    x = np.full(shape, np.nan, np.float32)
    for row, one in zip(x, series, strict=True):
        row[:, : one.shape[1]] = one
    return x


def trimmed(series: Series) -> Series:
    """Returns a series without its padding: the steps at either end that no channel has."""
    if series[0, 0] == series[0, 0] and series[0, -1] == series[0, -1]:
        return series
    observed = np.flatnonzero(~np.isnan(series).all(axis=0))
    return series[:, observed[0] : observed[-1] + 1]
