"""Labels that stand in a second file: as spans of time, as marks, or as row numbers."""

import dataclasses
import json
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tscil_jax.errors import InputError
from tscil_jax.recordings import names
from tscil_jax.recordings.clock import Clock, read_ticks, unix_unit
from tscil_jax.recordings.delimited import read_delimited
from tscil_jax.recordings.description import Description, Role
from tscil_jax.recordings.options import Reading
from tscil_jax.recordings.sources import TEXT, Source, find_sources
from tscil_jax.recordings.table import Coded, Column, Table, encode, narrow

_WORDS = frozendict(
    start=r"start|begin|from|onset",
    end=r"end|stop|\bto\b|finish|offset",
    duration=r"duration|length",
    label=r"label|class|activity|text|name|event|annotation$|description|type",
    file=r"file|url|path|recording|source",
    rows=r"row|index|idx|sample|frame|line",
)
_FORMS = (
    "It needs a column of labels, and beside it `start` and `end`, or one column of times from "
    "which each label holds."
)


class _Axis(NamedTuple):
    """One thing that a label file's numbers may refer to, with its value at each row."""

    name: str
    values: np.ndarray
    absolute: bool = False


@dataclasses.dataclass(frozen=True)
class Spans:
    """A file of labels.

    Attributes:
        table: Its rows.
        starts: Where each label begins.
        ends: Where it ends, or None if each holds until the next.
        labels: The labels.
        files: The recording that each is for, if it says.
        key: The column of starts.
        whole_rows: Whether its format counts rows unless it is told of a clock.
    """

    table: Table
    starts: np.ndarray
    ends: np.ndarray | None
    labels: Coded
    files: Coded | None
    key: Column
    whole_rows: bool = False

    def label(
        self, table: Table, description: Description, clock: Clock | None, source: Source | None
    ) -> tuple[Coded, bool]:
        """Returns the label of each of a table's rows, and whether they are surely its own."""
        own = np.arange(len(self.starts))
        if self.files is not None and source is not None:
            meant = [n for n, text in enumerate(self.files.texts) if _names_file(text, source)]
            own = own[np.isin(self.files.codes, meant)]
        codes = narrow(np.full(table.rows, -1), len(self.labels.texts))
        if not len(own):
            return self.labels._replace(codes=codes), True
        own = own[np.argsort(self.starts[own], kind="stable")]
        starts = self.starts[own]
        ends = np.append(starts[1:], np.inf) if self.ends is None else self.ends[own]
        axis = self._axis(table, description, clock, starts, starts if self.ends is None else ends)
        order, reached, last = np.argsort(axis.values, kind="stable"), 0, -1
        values = axis.values[order]
        # Rounding must not move a border by a row.
        slack = 1e-3 * float(values[-1] - values[0]) / len(values)
        firsts = np.searchsorted(values, starts - slack).tolist()
        stops = np.searchsorted(values, ends + slack, "right").tolist()
        for first, stop, code in zip(firsts, stops, self.labels.codes[own].tolist(), strict=True):
            codes[order[first:stop]] = code
            # Spans may share the row at which they meet. Rows that two claim have no label.
            if reached > first + 1 and code != last and self.ends is not None:
                codes[order[first : min(reached, stop)]] = -1
            reached, last = max((reached, last), (stop, code))
        return self.labels._replace(codes=codes), axis.absolute or self.files is not None

    def _axis(
        self,
        table: Table,
        description: Description,
        clock: Clock | None,
        starts: np.ndarray,
        ends: np.ndarray,
    ) -> _Axis:
        name, clocks = self.key.name, description.places(Role.CLOCK, Role.OTHER_CLOCK)
        rows = _Axis(
            "row numbers", np.arange(table.rows) + (starts[0] > 0 < ends.max() == table.rows)
        )
        if re.search(_WORDS["rows"], name, re.IGNORECASE):
            return rows
        dated, unix = self.key.kind == "time", unix_unit(starts[0], 1e-3)
        if clock is not None and clock.unit and (dated or (unix and clock.absolute)):
            seconds = clock.seconds
            # These are times of day, or else minutes and seconds from the start.
            if dated and starts[0] < 1e8:
                of_day = seconds - seconds[0] // 86_400 * 86_400
                inside = starts[0] <= of_day.max() and ends.max() >= of_day.min()
                return _Axis("times", of_day if inside else seconds - seconds.min(), inside)
            return _Axis("times", seconds / (1 if dated else names.SECONDS[unix or "s"]), True)
        axes = [_Axis(f"values of {table.names[at]!r}", read_ticks(table, at)) for at in clocks]
        for axis, at in zip(axes, clocks, strict=True):
            if names.name_key(table.names[at]) == names.name_key(name):
                return axis
        if clock is not None and clock.unit:
            unit = names.time_unit(name)
            since = (clock.seconds - clock.seconds.min()) / names.SECONDS[unit or "s"]
            if unit:
                axes = [axis for axis in axes[:1] if clock.unit == names.SECONDS[unit]]
            axes.append(_Axis(f"{unit or 'seconds'} from the start", since))
        timed = clock is not None and clock.unit and names.time_unit(name)
        if (np.append(starts, ends) % 1 == 0).all() and not timed:
            axes.append(rows)
        return self._best_fit(table, axes, starts[0], ends.max(), rows)

    def _best_fit(
        self, table: Table, axes: list[_Axis], low: float, high: float, rows: _Axis
    ) -> _Axis:
        """Labels lie within a recording, and cover much of it."""
        fits = []
        for axis in axes:
            first, span = float(axis.values.min()), float(np.ptp(axis.values)) or 1.0
            if low >= first - 0.1 * span and (reach := (high - first) / span) <= 1.1:
                fits.append((reach, axis))
        if not fits:
            raise InputError(
                f"{self.table.name} has labels from {low:g} to {high:g}, which lie outside "
                f"{table.name}. Tried were {', '.join(a.name for a in [*axes] or [rows])}. "
                "Check that the two belong together."
            )
        reach, best = max(fits, key=lambda fit: fit[0])
        rivals = [axis for other, axis in fits if reach / 3 < other < 0.97 * reach]
        if rivals and self.whole_rows and any(axis is rows for _, axis in fits):
            return rows
        if rivals:
            raise InputError(
                f"{self.table.name} may count in {best.name} or in {rivals[0].name}. Say which in "
                "its header, as with start_s and end_s, or start_row and end_row."
            )
        return best


def _names_file(text: str, source: Source) -> bool:
    """Tools put folders or a hash in front of a name, and people leave its suffix out."""
    path = "/" + source.path.as_posix()
    own = text.replace("\\", "/")
    last = own.rpartition("/")[2]
    if any(
        re.fullmatch(rf"([0-9a-f]{{8}}-)?{re.escape(n)}", last)
        for n in (source.path.name, source.stem)
    ):
        return "/" not in own or own[0] == "/" or ":" in own or f"/{own}" in path
    return source.found and last == source.folders[-1]


def read_spans(path: Path, reading: Reading) -> Spans:
    """Reads a table of labels, which may also be Label Studio's export as CSV."""
    source, *_ = find_sources([path])
    if source.format not in TEXT:
        raise InputError(f"--labels must name a CSV file or a workbook, not {path}.")
    table = read_delimited(
        source, Reading(encoding=reading.encoding, decimal=reading.decimal), None
    )
    for doubt in table.doubts:
        raise InputError(doubt.text)
    texts = [at for at, column in enumerate(table.columns) if column.kind == "text"]
    times = [at for at, column in enumerate(table.columns) if column.kind in ("number", "time")]

    def called(what: str, places: list[int]) -> list[int]:
        words = ((at, " ".join(names.words(table.names[at]))) for at in places)
        found = [(match, at) for at, text in words if (match := re.search(_WORDS[what], text))]
        order = _WORDS[what].split("|")
        return [
            at
            for _, at in sorted(
                found, key=lambda f: order.index(f[0][0]) if f[0][0] in order else 9
            )
        ]

    naming = called("file", texts)[:1]
    files = table.columns[naming[0]].coded if naming else None
    for at in texts:
        if table.columns[at].coded.texts[0].startswith("[{"):
            return _from_json(table, table.columns[at].coded, files)
    texts = [at for at in texts if at not in naming]
    start, end, duration = (called(what, times) for what in ("start", "end", "duration"))
    rest = [at for at in times if at not in (*start, *end, *duration)]
    label = called("label", texts) or texts[:1] or called("label", rest) or rest[2:3]
    rest = [at for at in rest if at not in label]
    if table.header == "none":
        start, end = rest[:1], rest[1:2]
    elif not start:
        start = [at for at in rest if names.hints_at("time", table.names[at])] or rest
        end = []
    if not (label and start):
        raise InputError(f"{path} is no file of labels. {_FORMS}")
    for at in (*start[:1], *end[:1]):
        if (empty := table.columns[at].coded.codes < 0).any():
            raise InputError(f"{table.place(int(empty.argmax()))}: it has no time. Add one.")
    starts = read_ticks(table, start[0])
    ends = read_ticks(table, end[0]) if end else None
    if duration and not end:
        ends = starts + np.nan_to_num(table.checked(duration[0], "a number. Correct it."))
    if ends is not None and (backwards := ends < starts).any():
        raise InputError(f"{table.place(int(backwards.argmax()))}: it ends before it starts.")
    return Spans(table, starts, ends, table.columns[label[0]].coded, files, table.columns[start[0]])


def _from_json(table: Table, cells: Coded, files: Coded | None) -> Spans:
    found: list[tuple[Any, ...]] = []
    for row, text in enumerate(cells.at(np.arange(table.rows))):
        try:
            for span in json.loads(text or "[]"):
                (label,) = next(v for key, v in span.items() if key.lower().endswith("labels"))
                found.append((row, str(span["start"]), str(span["end"]), str(label)))
        except (
            ValueError,
            KeyError,
            TypeError,
            AttributeError,
            StopIteration,
            RecursionError,
        ) as error:
            raise InputError(
                f"{table.place(row)}: each span must have a start, an end and one label."
            ) from error
    rows, *parts = zip(*found, strict=True)
    start, end, labels = (Column("", encode([part], [np.arange(len(rows))])) for part in parts)
    own = Table(table.name, "", [start, end], len(rows), lambda at: table.place(rows[at]))
    files = files and files._replace(codes=files.codes[[*rows]])
    return Spans(own, read_ticks(own, 0), read_ticks(own, 1), labels.coded, files, start, True)
