"""Reads a table with a row per series (wide) or per time step (long)."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from tscil_jax.data.labels import from_text, spelled_like
from tscil_jax.data.readers.clock import as_seconds
from tscil_jax.data.readers.columns import Columns, Roles, are_channels, as_steps
from tscil_jax.data.readers.delimited import Delimited
from tscil_jax.data.readers.numerals import Numerals, is_number
from tscil_jax.data.readers.reading import Reading
from tscil_jax.data.readers.sheet import Sheet, read_sheet
from tscil_jax.data.readers.tracks import Steps, Tracks
from tscil_jax.data.recordings import MAX_CHANNELS, Recordings, Sensor, name_key
from tscil_jax.errors import InputError
from tscil_jax.series import check_size
lazy from tscil_jax.data.readers.parquet import Parquet

_NO_LABEL = ("nan", "NaN", "NA", "n/a", "N/A", "#N/A", "null", "NULL")
_MANY_STEPS = 32
"""More numbered columns than this are taken for time steps sooner than for channels."""


def read_table(path: Path, reading: Reading, like: Sensor | None, labelled: bool) -> Tracks:
    """Reads a text file of separated values, or a Parquet file."""
    roles = Roles(reading)
    file: Any = Parquet(path) if path.suffix.lower() == ".parquet" else Delimited(path, roles)
    columns = roles.assign(file.header, path)
    shown = ", ".join(map(repr, file.header[:8])) + ", ..." * (len(file.header) > 8)
    # A model's later files may do without the names that it remembers.
    if like is None and (absent := roles.absent(file.header)):
        raise InputError(f"{path} has no column for {absent[0]}; its header is {shown}.")
    if labelled and columns.label is None:
        raise InputError(
            f"{path} has no column called {roles.name('label')!r}; its header is {shown}. Add "
            "one, or name it with --label."
        )
    if not columns.values:
        raise InputError(f"{path} has no column of values; its header is {shown}.")
    label = columns.label if labelled or not file.named else None
    naming = columns.row_numbers if columns.id is None else None
    wanted = (label, columns.id, columns.time, naming, *columns.groups)
    sheet = read_sheet(file, columns, wanted, reading.decimal)
    classes, codes = (None, None) if label is None else _labels(sheet, label, file)
    if not labelled:
        classes = codes = None
    steps = as_steps(sheet.names)
    if _is_wide(path, sheet, columns, steps, reading, like):
        if isinstance(steps, str):
            raise InputError(
                f"{path} is not a table with a row per series: {steps}. Leave that out with "
                "--ignore. If each row is a time step, give the file an id column, or cut it into "
                "series with --window."
            )
        return Tracks(_wide(path, sheet, columns, steps, classes, codes))
    if columns.id is not None and len(sheet.texts[columns.id].distinct) == len(sheet.values) > 1:
        columns = dataclasses.replace(columns, id=None)  # It numbers the rows.
    return _long(file, sheet, columns, reading, classes, codes)


def _labels(sheet: Sheet, column: int, file: Any) -> tuple[np.ndarray, np.ndarray]:
    texts, codes = sheet.texts[column].tidied(missing=_NO_LABEL)
    if file.separator != "," and all(map(is_number, texts)):
        texts = [text.replace(",", ".") for text in texts]
    if not file.named and all(map(is_number, texts)):
        fractions = sum(float(text.replace("\u2212", "-")) % 1 != 0 for text in texts)
        if 2 * fractions > len(codes):
            raise InputError(
                f"{file.path} has no header, so its first column must hold labels, but that looks "
                "like a time step. Add a header, such as t0, t1, t2."
            )
    return spelled_like(from_text(texts, str(file.path)), np.zeros(0), str(file.path)), codes


def _is_wide(
    path: Path, sheet: Sheet, columns: Columns, steps: Any, reading: Reading, like: Sensor | None
) -> bool:
    if reading.layout:
        return reading.layout == "wide"
    if like and {*map(name_key, like.names or ())} & {*map(name_key, sheet.names)}:
        return False
    rows = len(sheet.values)
    repeats = columns.id is not None and len(sheet.texts[columns.id].distinct) < rows
    windowed = reading.window or (like and like.window)
    if isinstance(steps, str):
        return not (repeats or windowed or columns.time is not None)
    length = len(next(iter(steps.values())))
    if length > _MANY_STEPS and not are_channels(steps):
        if not repeats and not (reading.window and columns.id is None):
            return True
    elif repeats or windowed:
        return False
    elif columns.time is None and (columns.id is not None or not are_channels(steps)):
        return True
    elif columns.id is None and columns.time is not None:
        return False
    raise InputError(
        f"{path}: the columns {sheet.names[0]!r} to {sheet.names[-1]!r} may be time steps or "
        "channels. Give --layout wide if each row is a series. If each is a time step, give "
        "--layout long, and --window unless an id column tells the series apart."
    )


def _wide(
    path: Path,
    sheet: Sheet,
    columns: Columns,
    steps: dict[str, list[int]],
    classes: Any,
    codes: np.ndarray | None,
) -> Recordings:
    order = np.array(list(steps.values()))
    check_size(order.size, str(path))
    in_order = (order.ravel() == np.arange(order.size)).all()
    x = sheet.values.reshape(-1, *order.shape) if in_order else sheet.values[:, order]
    if (empty := np.isnan(x).all(axis=(1, 2))).any():
        raise InputError(f"{sheet.place(int(empty.argmax()))}: it has no value. Remove that row.")
    if codes is not None and codes.min() < 0:
        raise InputError(f"{sheet.place(int(codes.argmin()))}: it has no label. Add one.")
    ids = []
    if (naming := columns.row_numbers if columns.id is None else columns.id) is not None:
        texts, numbers = sheet.texts[naming].tidied()
        ids = np.array([*texts, ""], object)[numbers].tolist()
    sensor = Sensor(len(steps), tuple(steps) if len(steps) > 1 else None)
    return Recordings(str(path), x, sensor, None if codes is None else classes[codes], ids)


def _long(
    file: Any, sheet: Sheet, columns: Columns, reading: Reading, classes: Any, codes: Any
) -> Tracks:
    if len(sheet.names) > MAX_CHANNELS:
        raise InputError(
            f"{file.path} has {len(sheet.names):,} channels; the limit is {MAX_CHANNELS:,}. If "
            "each row is a series, give --layout wide."
        )
    ids, order, borders = _grouped(sheet, columns)
    values = sheet.values[order]
    series = [part.T for part in np.split(values, borders)]
    whole = Recordings(str(file.path), series, Sensor(len(sheet.names), (*sheet.names,)), ids=ids)
    seconds, timed, stamps, ticks = None, False, None, None
    if columns.time is not None:
        stamps, first = sheet.texts[columns.time]
        name = file.header[columns.time]

        def place(at: int) -> str:
            return f"{sheet.place(int((first == at).argmax()))}, column {name!r}"

        numerals = Numerals(file.separator, reading.decimal)
        seconds, timed = as_seconds(stamps, name, numerals, place)
        ticks = np.split(first[order], borders)
    starts = np.concatenate([[0], borders])

    def locate(track: int, step: int) -> str:
        row = starts[track] + step
        return sheet.place(int(row if isinstance(order, slice) else order[row]))

    labels = None if codes is None else np.split(codes[order], borders)
    steps = Steps(columns.id is not None, locate, classes, labels, ticks, stamps, seconds, timed)
    return Tracks(whole, steps)


def _grouped(sheet: Sheet, columns: Columns) -> tuple[list[str], Any, np.ndarray]:
    """Returns the recordings' ids, an order that brings each one's rows together, and its borders.

    One id under two subjects or sessions is two recordings.
    """
    keys = [sheet.texts[at].tidied() for at in (columns.id, *columns.groups) if at is not None]
    if not keys:
        return [""], slice(None), np.zeros(0, int)
    if columns.id is not None and keys[0][1].min() < 0:
        raise InputError(f"{sheet.place(int(keys[0][1].argmin()))}: it has no id. Add one.")
    numbers = keys[0][1]
    for texts, codes in keys[1:]:
        pairs = numbers.astype(np.int64) * (len(texts) + 1) + codes
        _, first, numbers = np.unique(pairs, return_index=True, return_inverse=True)
        numbers = first[numbers]
    order: Any = slice(None)
    if (numbers[1:] < numbers[:-1]).any():
        order = np.argsort(numbers, kind="stable")
    numbers = numbers[order]
    borders = np.flatnonzero(numbers[1:] != numbers[:-1]) + 1
    firsts = np.concatenate([[0], borders])
    firsts = firsts if isinstance(order, slice) else order[firsts]
    names = [np.array([*texts, ""], object)[codes[firsts]] for texts, codes in keys]
    if columns.id is not None and len(keys[0][0]) == len(firsts):
        names = names[:1]
    return [*map("/".join, zip(*names, strict=True))], order, borders
