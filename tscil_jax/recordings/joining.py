"""Finds the files that are sensors of one recording, and joins them by time."""

import collections
import dataclasses
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tscil_jax.errors import InputError
from tscil_jax.recordings.description import Doubt
from tscil_jax.recordings.names import is_sensor, motion_sensors, name_key, shared_tokens, tokens
from tscil_jax.recordings.sample_rate import spread
from tscil_jax.recordings.sources import Source
from tscil_jax.recordings.tracks import Track

_MOST_SENSORS = 64


class Member(NamedTuple):
    """A file, with its track and the label that its name gives it, if any."""

    source: Source
    track: Track
    label: str

    def named(self, kind: str) -> tuple[str, ...]:
        """Returns the parts of its name of one kind: `sensor`, `other`, `letters` or `digits`."""
        tests: dict[str, Callable[[str], bool]] = {
            "sensor": is_sensor,
            "other": lambda token: not is_sensor(token),
            "letters": str.isalpha,
            "digits": str.isdigit,
        }
        return tuple(t.casefold() for t in tokens(self.source.stem) if tests[kind](t))


def find_recordings(members: Sequence[Member], join: str) -> Iterator[list[Member] | Doubt]:
    """Yields the files of each recording, and a doubt where that cannot be told.

    Sensors of one recording lie side by side, run at the same time and agree on their labels. They
    differ from takes of one sensor in their columns, or in being named after sensors.
    """
    alone = collections.defaultdict(list)
    for beside in _split(members, lambda m: (m.source.path.parent, m.label)):
        for cluster in _clusters(beside) if join != "no" else [[m] for m in beside]:
            verdict = len(cluster) > 1 and (join == "yes" or _are_sensors(cluster))
            if verdict is None:
                yield Doubt(
                    f"{cluster[0].track.name} and {cluster[1].track.name} cover the same time. "
                    "Give --join yes if they are sensors of one recording, and --join no if each "
                    "is a recording of its own."
                )
            if verdict:
                yield cluster
                continue
            for member in cluster:
                alone[motion_sensors(member.source.stem)].append(member.track.name)
                yield [member]
    kinds = [files[0] for kind, files in alone.items() if len(kind) == 1]
    if len(kinds) > 1 and join != "no":
        yield Doubt(
            f"{kinds[0]} and {kinds[1]} are named after different sensors, but cannot be joined: "
            "they lie in different folders, or do not cover the same time. Put each recording's "
            "files in one folder, name only one sensor's, or give --join no if they are alike."
        )


def _split(members: Sequence[Member], key: Callable[[Member], Hashable]) -> list[list[Member]]:
    parts = collections.defaultdict(list)
    for member in members:
        parts[key(member)].append(member)
    return [*parts.values()]


def _clusters(members: list[Member]) -> Iterator[list[Member]]:
    """Splits a folder that holds several recordings, as `walk_1_acc` and `walk_2_acc` show."""
    labelled = [m for m in members if m.track.labels is not None]
    parts = [members]
    if len(labelled) == len(members):
        parts = _split(members, lambda m: frozenset(m.track.labels.texts))  # type: ignore[union-attr]
    for part in parts:
        for kind, differ in (("other", "sensor"), ("digits", "letters")):
            takes = _split(part, lambda m, kind=kind: m.named(kind))  # type: ignore[misc]
            if sum(len({m.named(differ) for m in take}) > 1 for take in takes) > 1:
                yield from takes
                break
        else:
            yield part


def _extent(track: Track) -> tuple[float, float] | None:
    clock = track.clock
    if clock is None or not clock.unit:
        return None
    return float(clock.ticks.min()) * clock.unit, float(clock.ticks.max()) * clock.unit


def _are_sensors(cluster: list[Member]) -> bool | None:
    """Returns None if they may be sensors as well as takes."""
    if len(cluster) > _MOST_SENSORS:
        return False
    tracks, extents = [m.track for m in cluster], [_extent(m.track) for m in cluster]
    spans = np.array([extent for extent in extents if extent]).reshape(-1, 2)
    absolute = alike = False
    if len(spans) == len(cluster):
        lengths = spans[:, 1] - spans[:, 0]
        start, end = spans[lengths.argmax()]
        shared = np.minimum(spans[:, 1], end) - np.maximum(spans[:, 0], start)
        if (shared < 0.5 * lengths).any():
            return False
        absolute, alike = start > 10 * lengths.max(), lengths.min() > 0.9 * lengths.max()
    elif not (alike := len({track.rows for track in tracks}) == 1 and not len(spans)):
        return False
    columns = [name_key(name) for track in tracks for name in track.names or ("",)]
    sensors = [member.named("sensor") for member in cluster]
    spellings = {member.named("letters") for member in cluster}
    by_name = len({*sensors} - {()}) > 1 and len(spellings) == len(cluster)
    if by_name or (len({*columns}) == len(columns) and (absolute or alike)):
        return True
    takes = len(spellings) == 1 and not any(sensors)
    copies = any(np.array_equal(tracks[0].values, t.values, equal_nan=True) for t in tracks[1:])
    return None if absolute and not takes and not copies else False


def join(cluster: Sequence[Member]) -> Track:
    """Returns one track on the clock of the fastest sensor, with the others interpolated."""
    common = shared_tokens([member.source.stem for member in cluster])
    shared = {*map(str.casefold, common)}
    titles = {
        "_".join(t for t in tokens(m.source.stem) if t.casefold() not in shared): m.track
        for m in cluster
    }
    if len(titles) < len(cluster):
        titles = {member.source.path.name.replace(".", "_"): member.track for member in cluster}
    titles = dict(sorted(titles.items(), key=lambda item: item[0].casefold()))
    tracks = [*titles.values()]
    # Of sensors at about one rate, the first always leads.
    most = max(track.rows for track in tracks)
    base = next(track for track in tracks if track.rows >= 0.97 * most)
    names = [
        (title, name)
        for title, track in titles.items()
        for name in track.names or map(str, range(1, len(track.values) + 1))
    ]
    unique = len({name_key(name) for _, name in names}) == len(names)
    aligned = [_on_clock_of(base, track) for track in tracks]
    labels = base.labels
    for track, (_, nearest) in zip(tracks, aligned, strict=True):
        if labels is None and track.labels is not None:
            labels = track.labels._replace(codes=track.labels.codes[nearest])
    assert base.description is not None
    note = f"The files {', '.join(titles)} are joined by time, as sensors of one recording"
    folder = cluster[0].source.path.parent
    return dataclasses.replace(
        base,
        name=str(folder / "_".join(common)),
        values=np.vstack([values for values, _ in aligned]),
        names=tuple(name if unique else f"{title}.{name}" for title, name in names),
        labels=labels,
        description=dataclasses.replace(base.description, notes=(*base.description.notes, note)),
    )


def _on_clock_of(base: Track, track: Track) -> tuple[np.ndarray, np.ndarray]:
    """Returns a track's values at the other's rows, and for each of those its own nearest row."""
    ours, theirs = track.clock, base.clock
    timed = ours is not None and theirs is not None and ours.unit and theirs.unit
    if track.rows == base.rows and (not timed or np.array_equal(ours.ticks, theirs.ticks)):  # type: ignore[union-attr]
        return track.values, np.arange(track.rows)
    if not (timed and ours and theirs) or max(len(base.borders), len(track.borders)) > 2:
        raise InputError(
            f"{base.name} and {track.name} cannot be joined by time: each needs a clock, and one "
            "recording only. Give --join no if they are recordings of their own."
        )
    order = np.argsort(ours.ticks, kind="stable")
    own, wanted = spread(ours.seconds[order]), theirs.seconds
    wanted = spread(wanted) if (np.diff(wanted) >= 0).all() else wanted
    at = np.interp(wanted, own, np.arange(len(own)))
    before, nearest = at.astype(int), np.rint(at).astype(int)
    after, share = np.minimum(before + 1, len(own) - 1), (at % 1).astype(np.float32)
    values, step = (
        track.values[:, order],
        np.mean(np.diff(own).clip(max=np.quantile(np.diff(own), 0.9))),
    )
    result = values[:, before] * (1 - share) + values[:, after] * share
    # Nothing is made up for the time in which a sensor was silent.
    result[:, np.abs(own[nearest] - wanted) > 1.01 * step] = np.nan
    return result, order[nearest]
