"""Turns recordings as a file has them into series: at one rate, and whole or cut into windows."""

import dataclasses
import itertools
import logging
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from tscil_jax.data.readers.pace import Pace, find_pace, find_paces, resample, with_gaps
from tscil_jax.data.readers.reading import Reading
from tscil_jax.data.recordings import (
    MAX_SERIES,
    RATE_TOLERANCE,
    Recordings,
    Sensor,
    Series,
    check_series,
)
from tscil_jax.errors import InputError
from tscil_jax.series import check_size

_RATIOS = (0.75, 16.0)
"""The rates that are resampled, over the wanted one. A slower one lacks detail that a model may
rely on, and a faster one is more likely a time column in another unit."""

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Steps:
    """What a table with a row per time step says about each step of each recording.

    Attributes:
        has_ids: Whether the table says which rows make a series.
        place: Names a recording's step in a message.
        classes: The different labels.
        labels: For each recording, each step's place in `classes`, or -1.
        ticks: For each recording, each step's place in `stamps`.
        stamps: The different cells of the time column, as an Arrow array.
        seconds: Their values.
        timed: Whether those are seconds, and not a count of steps.
    """

    has_ids: bool
    place: Callable[[int, int], str]
    classes: Any = None
    labels: list[np.ndarray] | None = None
    ticks: list[np.ndarray] | None = None
    stamps: Any = None
    seconds: Any = None
    timed: bool = False


@dataclasses.dataclass(frozen=True)
class Tracks:
    """A file's recordings before they are resampled or cut."""

    whole: Recordings
    steps: Steps | None = None


class _Part(NamedTuple):
    """Steps of one recording that share a rate, and that rate over the wanted one."""

    number: int
    pace: Pace
    ratio: float


def cut(tracks: Tracks, reading: Reading, like: Sensor | None) -> Recordings:
    """Returns the series at the rate and in the windows of `like`, or else of `reading`."""
    whole = tracks.whole
    windowed = bool(reading.window or (like and like.window))
    if tracks.steps is None and not (windowed or reading.rate or reading.stride):
        return whole
    steps = tracks.steps or _steps_of(whole)
    if not windowed and not steps.has_ids:
        remedy = "Cut it into series with --window, such as --window 128 or --window 2.5s"
        raise InputError(
            f"{whole.source} has a row per time step and no id column. "
            + ("The model was not learned from windows, so add one." if like else f"{remedy}.")
        )
    paces = [(n, pace) for n in range(len(whole)) for pace in _paces(steps, n, reading, windowed)]
    sensor = _sensor(whole, paces, reading, like)
    parts = [_Part(n, pace, _ratio(whole, steps, n, pace, sensor)) for n, pace in paces]
    if rates := sorted({round(part.pace.rate or 0, 1) for part in parts if part.ratio != 1}):
        others = f"{rates[0]:g}" + f" to {rates[-1]:g}" * (len(rates) > 1)
        _log.info("%s: resampling what is at %s Hz to %.4g Hz", whole.source, others, sensor.rate)
    whole = dataclasses.replace(whole, sensor=sensor)
    return (_windows if windowed else _wholes)(whole, steps, parts)


def _steps_of(whole: Recordings) -> Steps:
    def place(number: int, step: int) -> str:
        return f"{whole.source}, series {number}"

    if whole.labels is None:
        return Steps(True, place)
    labels = [np.broadcast_to(n, one.shape[1]) for n, one in enumerate(whole.series)]
    return Steps(True, place, whole.labels, labels)


def _paces(steps: Steps, number: int, reading: Reading, windowed: bool) -> Iterator[Pace]:
    if steps.ticks is None:
        yield Pace(reading.rate)
        return
    seconds = steps.seconds[steps.ticks[number]]
    for pace in find_paces(seconds) if windowed else [find_pace(seconds)]:
        if pace.repeated is not None and not reading.rate:
            raise InputError(
                f"{steps.place(number, pace.repeated)}: its time is that of another row, as are "
                "many. Give each recording an id of its own. For a coarse clock, give --rate."
            )
        yield pace._replace(rate=reading.rate or (pace.rate if steps.timed else None))


def _sensor(
    whole: Recordings, paces: list[tuple[int, Pace]], reading: Reading, like: Sensor | None
) -> Sensor:
    rate = like.rate if like else None
    if not like and (timed := [(n, pace) for n, pace in paces if pace.rate]):
        sizes = [len(whole.series[n][0, pace.order]) for n, pace in timed]
        rates = np.array([pace.rate for _, pace in timed])
        rate = float(f"{np.quantile(rates, 0.5, method='inverted_cdf', weights=sizes):.6g}")
    window, stride = (reading.steps(name, rate, whole.source) for name in ("window", "stride"))
    if like and like.window:
        if window not in (None, like.window):
            raise InputError(
                f"The model's windows have {like.window} steps, not {window}. Leave --window out."
            )
        window, stride = like.window, stride or like.stride
    if stride and not window:
        raise InputError("--stride needs --window.")
    check_size((window or 0) * whole.sensor.channels, "--window")
    return dataclasses.replace(whole.sensor, rate=rate, window=window, stride=stride or window)


def _ratio(whole: Recordings, steps: Steps, number: int, pace: Pace, sensor: Sensor) -> float:
    """Returns a recording's rate over the sensor's, or exactly 1 if it needs no resampling."""
    if sensor.rate is None:
        return 1
    if pace.rate is None:
        if sensor.window and whole.series[number].shape[1] > sensor.window:
            raise InputError(
                f"{whole.source} does not tell its sample rate, and windows are cut at "
                f"{sensor.rate:.4g} Hz. Give it a time column, or its rate, as in --rate "
                f"{sensor.rate:.4g}."
            )
        return 1
    ratio = pace.rate / sensor.rate
    if not _RATIOS[0] <= ratio <= _RATIOS[1]:
        first = np.arange(whole.series[number].shape[1])[pace.order][0]
        raise InputError(
            f"{steps.place(number, int(first))}: the steps from here on come at {pace.rate:.4g} "
            f"Hz, and only {_RATIOS[0] * sensor.rate:.4g} to {_RATIOS[1] * sensor.rate:.4g} Hz can "
            f"be resampled to the {sensor.rate:.4g} that is needed. Leave them out, or if the time "
            "is not in seconds, give --rate."
        )
    return 1 if abs(ratio - 1) <= RATE_TOLERANCE else ratio


def _wholes(whole: Recordings, steps: Steps, parts: list[_Part]) -> Recordings:
    series, labels = [], []
    for number, pace, ratio in parts:
        try:
            values = resample(with_gaps(whole.series[number][:, pace.order], pace), ratio)
            check_series(values, "it")
        except InputError as error:
            raise InputError(f"{steps.place(number, 0)}: a series starts here; {error}") from None
        series.append(values)
        if steps.labels is not None:
            own = steps.labels[number]
            labels.append(label := own[(own >= 0).argmax()])
            other = (own != label) & (own >= 0)
            if label < 0 or other.any():
                raise InputError(
                    f"{steps.place(number, int(other.argmax()))}: the series {whole.ids[number]!r} "
                    f"has {'no' if label < 0 else 'a second'} label. Give each series its own id "
                    "and one label, or cut recordings with --window."
                )
    return dataclasses.replace(
        whole, series=series, labels=steps.classes[labels] if labels else None
    )


def _windows(whole: Recordings, steps: Steps, parts: list[_Part]) -> Recordings:
    window, stride = whole.sensor.window, whole.sensor.stride
    assert window and stride
    if sum(one.shape[1] for one in whole.series) / stride > MAX_SERIES:
        raise InputError(f"{whole.source} would give over {MAX_SERIES:,} windows. Raise --stride.")
    found, longest, given = list[tuple[Any, ...]](), 0, set[int]()
    for number, pace, ratio in parts:
        for label, values, marks in _stretches(whole.series[number], steps, number, pace):
            values = resample(values, ratio)
            longest = max(longest, values.shape[1])
            given.add(label)
            observed = np.append(0, (~np.isnan(values).all(axis=0)).cumsum())
            for first in range(0, values.shape[1] - window + 1, stride):
                if observed[first + window] > observed[first]:
                    last = min(round((first + window - 1) * ratio), len(marks) - 1)
                    span = marks[round(first * ratio)], marks[last]
                    found.append((values[:, first : first + window], number, label, *span))
    if not found:
        raise InputError(
            f"{whole.source} gives no window of {window} steps: its longest "
            f"{'labelled ' * (steps.labels is not None)}stretch without a gap has {longest}. Use "
            "longer recordings, or a model with a shorter --window."
        )
    series, numbers, codes, *ends = map(list, zip(*found, strict=True))
    labels = None if steps.labels is None else steps.classes[codes]
    left_out = {"the id": {whole.ids[n] for n in set(range(len(whole))) - {*numbers}}}
    if labels is not None:
        left_out["the label"] = {*steps.classes[list(given)].tolist()} - {*labels.tolist()}
    for what, lost in left_out.items():
        if lost:
            more = f" and {len(lost) - 1} more" * (len(lost) > 1)
            _log.warning("%s: no window fits in %s %r%s", whole.source, what, min(lost), more)
    if steps.ticks is not None:
        ends = [[*map(str.strip, steps.stamps.take(marks).to_pylist())] for marks in ends]
    ids = () if whole.ids == [""] else [whole.ids[number] for number in numbers]
    spans = list(zip(*ends, strict=True))
    return dataclasses.replace(whole, series=series, labels=labels, ids=ids, spans=spans)


def _stretches(
    values: Series, steps: Steps, number: int, pace: Pace
) -> Iterator[tuple[int, Series, Any]]:
    """Yields the label, values and ticks of each part of a recording with no gap or change."""
    values = values[:, pace.order]
    time = values.shape[1]
    labels = np.zeros(time, np.int8) if steps.labels is None else steps.labels[number][pace.order]
    marks = range(time) if steps.ticks is None else steps.ticks[number][pace.order]
    changes = np.flatnonzero(labels[1:] != labels[:-1]) + 1
    for start, stop in itertools.pairwise(sorted({0, *pace.gaps, *changes.tolist(), time})):
        if labels[start] >= 0:
            yield int(labels[start]), values[:, start:stop], marks[start:stop]
