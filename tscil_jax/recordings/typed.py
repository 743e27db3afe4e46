"""Makes tables of what comes with types of its own: Parquet, pandas frames and JSON."""

import io
import json
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
lazy import pandas as pd
lazy import pyarrow.parquet

from tscil_jax.errors import InputError
from tscil_jax.recordings.collection import MAX_BYTES
from tscil_jax.recordings.names import tidy
from tscil_jax.recordings.options import RATES
from tscil_jax.recordings.sources import NoRecordingError, Source
from tscil_jax.recordings.table import Column, Table, encode

_MAX_JSON_BYTES = 2**30


def read_parquet(source: Source) -> Table:
    """Reads a Parquet file."""
    with source.open() as stream:
        try:
            file = pyarrow.parquet.ParquetFile(
                stream if stream.seekable() else io.BytesIO(stream.read())
            )
            if 4 * file.metadata.num_rows * file.metadata.num_columns > MAX_BYTES:
                raise InputError(
                    f"{source.path} unpacks to over {MAX_BYTES // 2**30} GiB. Split it."
                )
            table = file.read()
        except (pa.ArrowException, OSError) as error:
            raise InputError(
                f"{source.path} cannot be read as Parquet: {str(error).rstrip('.')}. Save it again."
            ) from error
    return _table(str(source.path), "Parquet", table.column_names, table.columns)


def from_frame(frame: pd.DataFrame, name: str) -> Table:
    """Takes a frame's columns, and its index if that has a name or holds times."""
    timed = isinstance(frame.index, pd.DatetimeIndex | pd.TimedeltaIndex)
    levels = enumerate(frame.index.names)
    columns = [
        (level or "time", frame.index.get_level_values(at))
        for at, level in levels
        if (level or timed) and level not in frame.columns
    ]
    columns += frame.items()

    def convert(values: Any) -> pa.Array:
        try:
            return pa.array(values, from_pandas=True)
        except pa.ArrowException:  # Objects of several types.
            return pa.array(values.astype("string"), from_pandas=True)

    header = [" ".join(map(str, key)) if isinstance(key, tuple) else str(key) for key, _ in columns]
    arrays = (
        pa.chunked_array([a]) if isinstance(a := convert(v), pa.Array) else a for _, v in columns
    )
    return _table(name, "a frame", header, arrays)


def read_json(source: Source) -> Table:
    """Reads Edge Impulse's format, whose payload has `interval_ms`, `sensors` and `values`."""
    with source.open() as file:
        text = file.read(_MAX_JSON_BYTES + 1)
    if len(text) > _MAX_JSON_BYTES:
        raise InputError(f"{source.path} is past the limit of 1 GiB for JSON. Save it as CSV.")
    try:
        payload = json.loads(text)["payload"]
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{source.path} cannot be read as JSON: {error}. Save it again."
        ) from error
    except KeyError, TypeError:
        raise NoRecordingError(
            f"{source.path} has no payload, so it is not Edge Impulse's JSON. Save it as CSV."
        ) from None
    try:
        header = [str(sensor["name"]) for sensor in payload["sensors"]]
        values = np.array(payload["values"], float).reshape(len(payload["values"]), len(header))
        interval = float(payload.get("interval_ms") or 0)
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise InputError(
            f"{source.path}: its payload must have `sensors` with names, and `values` with a "
            f"number for each of them at each step ({error})."
        ) from error
    arrays = (pa.chunked_array([column]) for column in values.T)
    table = _table(str(source.path), "Edge Impulse's JSON", header, arrays)
    table.header = "user"
    table.rate = 1000 / interval if interval and RATES[0] <= 1000 / interval <= RATES[1] else None
    return table


def _table(
    name: str, dialect: str, header: Sequence[str], arrays: Iterable[pa.ChunkedArray]
) -> Table:
    arrays = list(arrays)
    if not arrays or not len(arrays[0]):
        raise NoRecordingError(f"{name} has no rows. Save the recordings again.")
    columns = [_column(name, tidy(n), array) for n, array in zip(header, arrays, strict=True)]
    return Table(name, dialect, columns, len(arrays[0]), lambda row: f"{name}, row {row + 1}")


def _column(source: str, name: str, array: pa.ChunkedArray) -> Column:
    if pa.types.is_dictionary(array.type):
        array = array.cast(array.type.value_type)
    kind = array.type
    if pa.types.is_nested(kind):
        raise InputError(
            f"{source}: the column {name!r} holds {kind}. Give each time step a row and each "
            "channel a column."
        )
    if pa.types.is_duration(kind):
        nanoseconds = array.cast(pa.duration("ns")).cast(pa.int64())
        return Column(name, nanoseconds.cast(pa.float64(), safe=False).to_numpy() / 1e9, "s")
    if pa.types.is_floating(kind) or (pa.types.is_integer(kind) and not array.null_count):
        numbers = array.to_numpy()
        return Column(name, numbers if numbers.dtype.kind == "f" else numbers.astype(np.int64))
    try:
        texts = pc.fill_null(array.cast(pa.string()), "")
    except pa.ArrowException as error:
        raise InputError(f"{source}: the column {name!r} holds {kind}. Leave it out.") from error
    if pa.types.is_temporal(kind):
        return Column(name, texts)
    coded = texts.combine_chunks().dictionary_encode()
    return Column(name, encode([coded.dictionary.to_pylist()], [np.asarray(coded.indices)]))
