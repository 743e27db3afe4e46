"""Draws recordings as they are read: the channels over time, with labels and gaps."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from tscil_jax.recordings.collection import Recordings
from tscil_jax.recordings.options import Reading
from tscil_jax.recordings.tracks import Track
from tscil_jax.recordings.windows import find_runs, usual_rate
from tscil_jax.reports import canvas
from tscil_jax.text import printable

_MOST_RECORDINGS, _MOST_CHANNELS, _MOST_SERIES, _MOST_CLASSES, _POINTS = 4, 12, 24, 20, 1500
_GAP = "crimson"


def draw(found: Sequence[Track | Recordings], reading: Reading, path: Path) -> None:
    """Saves a picture of some of the recordings, spread over all, with a lane for each channel."""
    picks = np.unique(np.linspace(0, len(found) - 1, _MOST_RECORDINGS).round().astype(int))
    tracks = [_as_track(found[at]) for at in picks]
    lanes = [min(len(track.values), _MOST_CHANNELS) for track in tracks]
    figure = Figure(figsize=(10, sum(1 + 0.45 * count for count in lanes)), layout="constrained")
    panels = figure.subplots(len(tracks), squeeze=False, height_ratios=lanes)[:, 0]
    colours: dict[str, Any] = {}
    gaps = [
        _draw_track(a, track, reading, colours) for a, track in zip(panels, tracks, strict=True)
    ]
    keys = {
        name: Patch(color=colour, alpha=0.35) for name, colour in [*colours.items()][:_MOST_CLASSES]
    }
    handles = [*keys.values(), *[Patch(color=_GAP)] * any(gaps)]
    if handles:
        texts = [printable(name)[:30] for name in [*keys, *["gap in time"] * any(gaps)]]
        legend = figure.legend(handles, texts, loc="outside right upper", frameon=False, fontsize=8)
        for text in legend.get_texts():
            text.set_parse_math(False)
    if len(found) > len(tracks):
        figure.supxlabel(f"{len(tracks)} of {len(found):,} recordings", fontsize=8, color="0.35")
    canvas.save(panels[0], path)


def _as_track(item: Track | Recordings) -> Track:
    return item if isinstance(item, Track) else Track.of(item[:: -(-len(item) // _MOST_SERIES)])


def _draw_track(axes: Any, track: Track, reading: Reading, colours: dict[str, Any]) -> bool:
    """Returns whether it has gaps. A long pause is drawn short, so that it hides nothing."""
    runs = find_runs(track, reading, windowed=True)
    rate, order, times, gaps, now = usual_rate(runs), [], [], list[Any](), 0.0
    for run in runs:
        step = 1 / (run.pace.rate or rate) if rate else 1.0
        steps = np.ones(run.size)
        steps[run.pace.gaps] += run.pace.missing
        own = now + step * (steps.cumsum() - 1)
        gaps += zip(own[run.pace.gaps - 1] + step / 2, step * run.pace.missing, strict=True)
        order.append(run.rows(np.arange(run.size)))
        times.append(own)
        if now and run.recording == runs[len(times) - 2].recording:
            gaps.append((now - step, step))
        elif now and len(runs) < 200:
            axes.axvline(now - step / 2, color="0.5", linewidth=0.6)
        now = own[-1] + step
    rows, time = np.concatenate(order), np.concatenate(times)
    lanes = min(len(track.values), _MOST_CHANNELS)
    for lane, values in enumerate(track.values[:lanes]):
        _draw_lane(axes, time, values[rows], -lane)
    whole_height = {"transform": axes.get_xaxis_transform(), "linewidth": 0}
    if track.labels is not None:
        codes, edges = track.labels.codes[rows], np.append(time, now)
        starts = np.flatnonzero(np.diff(codes, prepend=-2))
        spans = np.stack([edges[starts], np.diff(edges[[*starts, -1]])], axis=1)
        for code in np.unique(codes[codes >= 0]):
            palette = matplotlib.colormaps["tab20"]
            shade = palette((2 * len(colours) + len(colours) // 10) % 20)
            colour = colours.setdefault(str(track.labels.texts[code]), shade)
            axes.broken_barh(
                spans[codes[starts] == code], (0, 1), color=colour, alpha=0.35, **whole_height
            )
    marks = [(start, max(width, now / 1000)) for start, width in gaps[:: len(gaps) // 5000 + 1]]
    axes.broken_barh(marks, (0, 0.04), color=_GAP, **whole_height)
    names = track.names or [f"channel {n + 1}" for n in range(lanes)]
    axes.set_yticks(-np.arange(lanes), [printable(n)[:28] for n in names[:lanes]], parse_math=False)
    axes.set(xlim=(0, now), ylim=(0.4 - lanes, 0.55))
    axes.set_xlabel("Seconds, without long pauses" if rate else "Steps", fontsize=8)
    title = track.name + f", {lanes} of {len(track.values)} channels" * (lanes < len(track.values))
    axes.set_title(printable(title)[-110:], fontsize=9, loc="left", parse_math=False)
    axes.tick_params(labelsize=8)
    axes.spines[["top", "right"]].set_visible(False)
    return bool(gaps)


def _draw_lane(axes: Any, time: np.ndarray, values: np.ndarray, level: float) -> None:
    """Scales a channel to its lane. Where points outnumber pixels, it keeps their extremes."""
    if len(values) > 2 * _POINTS:
        starts = np.linspace(0, len(values), _POINTS, endpoint=False).astype(int)
        extremes = [extreme.reduceat(values, starts) for extreme in (np.fmin, np.fmax)]
        time, values = time[starts].repeat(2), np.stack(extremes, axis=1).ravel()
    low, high = float(np.fmin.reduce(values)), float(np.fmax.reduce(values))
    scaled = 0.85 * (values.astype(float) - (low + high) / 2) / (high - low or 1)
    axes.plot(time, level + scaled, color="0.15", linewidth=0.6)
