"""A table in memory: its values as one float32 matrix, and its other columns as numbered texts."""

import dataclasses
import functools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Float, Int

from tscil_jax.data.readers.columns import Columns, tidy
from tscil_jax.data.readers.numerals import Numerals
from tscil_jax.errors import InputError


class Texts(NamedTuple):
    """A column's different texts, in order of first appearance, and which one each row has."""

    distinct: pa.Array
    codes: Int[np.ndarray, "rows"]

    def tidied(self, missing: Iterable[str] = ()) -> tuple[list[str], Int[np.ndarray, "rows"]]:
        """Returns the same for the texts after `tidy`, with -1 for an empty or `missing` one."""
        numbers = dict.fromkeys(("", *missing), -1)
        absent = len(numbers)
        texts = map(tidy, self.distinct.to_pylist())
        merged = [numbers.setdefault(text, len(numbers) - absent) for text in texts]
        if merged == [*range(len(merged))]:
            return list(numbers)[absent:], self.codes
        return list(numbers)[absent:], _narrow(np.array(merged))[self.codes]


@dataclasses.dataclass(frozen=True)
class Sheet:
    """A table's rows, without the blank ones.

    Attributes:
        names: Those of the columns of values.
        values: Their cells.
        texts: Other columns, by their place in the header.
        place: Names a row in a message.
    """

    names: list[str]
    values: Float[np.ndarray, "rows columns"]
    texts: dict[int, Texts]
    place: Callable[[int], str]


def read_sheet(file: Any, columns: Columns, texts: Iterable[int | None], decimal: str) -> Sheet:
    """Reads the columns of values of a `Delimited` or `Parquet` file, and those in `texts`."""
    names = [tidy(file.header[at]) for at in columns.values]
    # A bytearray grows in place, so there is never a second copy of the whole.
    numerals, numbers, done = Numerals(file.separator, decimal), bytearray(), 0
    collectors = {at: _Collector() for at in texts if at is not None}

    def cell(start: int, rows: int, at: int) -> str:
        return f"{file.place(start + at % rows)}, column {names[at // rows]!r}"

    for batch in file.batches():
        batch = _without_blank_rows(batch)
        if not (rows := len(batch[0])):
            continue
        for at in columns.unnamed:
            if (row := pc.index(_blank(batch[at]), False).as_py()) >= 0:
                raise InputError(
                    f"{file.place(done + row)}: column {at + 1} has a value, but the header gives "
                    "it no name. Name every column."
                )
        place = functools.partial(cell, done, rows)
        with np.errstate(over="ignore"):
            values = numerals(_joined([batch[at] for at in columns.values]), place).astype("f4")
        if (infinite := np.isinf(values)).any():
            raise InputError(
                f"{place(int(infinite.argmax()))}: the value is infinite or too large for float32. "
                "Leave the cell empty if it is missing."
            )
        numbers += values.reshape(-1, rows).T.tobytes()
        for at, collector in collectors.items():
            collector.add(batch[at])
        done += rows
    numerals.check_marks()
    if not done:
        raise InputError(f"{file.path} has no rows below its header. Save the recordings again.")
    matrix = np.frombuffer(numbers, np.float32).reshape(done, -1)
    coded = {at: collector.finish() for at, collector in collectors.items()}
    pa.default_memory_pool().release_unused()
    return Sheet(names, matrix, coded, file.place)


class _Collector:
    """Numbers a column's texts batch by batch, and merges the numberings at the end."""

    def __init__(self) -> None:
        self._distinct: list[pa.Array] = []
        self._codes, self._count = bytearray(), 0

    def add(self, column: pa.Array) -> None:
        encoded = _as_text(column).dictionary_encode()
        self._codes += (encoded.indices.to_numpy() + np.int32(self._count)).data
        self._distinct.append(encoded.dictionary.cast(pa.large_string()))
        self._count += len(encoded.dictionary)

    def finish(self) -> Texts:
        merged = pa.concat_arrays(self._distinct).dictionary_encode()
        codes, self._codes = np.frombuffer(self._codes, np.int32), bytearray()
        return Texts(merged.dictionary, _narrow(merged.indices.to_numpy())[codes])


def _narrow(codes: np.ndarray) -> np.ndarray:
    return codes.astype(np.min_scalar_type(-2 - int(codes.max())))


def _blank(column: pa.Array) -> pa.Array:
    if not pa.types.is_string(column.type):
        return pa.repeat(False, len(column))
    return pc.fill_null(pc.equal(pc.binary_length(pc.utf8_trim_whitespace(column)), 0), False)


def _without_blank_rows(batch: list[pa.Array]) -> list[pa.Array]:
    blank = _blank(batch[0])
    for column in batch[1:]:
        if not blank.true_count:
            return batch
        blank = pc.and_(blank, _blank(column))
    return [column.filter(pc.invert(blank)) for column in batch]


def _joined(columns: list[pa.Array]) -> pa.Array:
    """Returns all the cells in one array, column after column."""
    numeric = (pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean, pa.types.is_null)
    if all(any(test(column.type) for test in numeric) for column in columns):
        return pa.concat_arrays([column.cast(pa.float64(), safe=False) for column in columns])
    if all(pa.types.is_string(column.type) and not column.null_count for column in columns):
        return pa.concat_arrays(columns)
    return pa.concat_arrays([*map(_as_text, columns)])


def _as_text(column: pa.Array) -> pa.Array:
    if pa.types.is_floating(column.type):
        # Arrow would write 1.0 as 1.
        distinct, places = np.unique(column.to_numpy(zero_copy_only=False), return_inverse=True)
        return pa.array(np.where(np.isnan(distinct), "", distinct.astype(str))).take(places)
    if pa.types.is_duration(column.type):
        column = column.cast(pa.duration("ns")).cast(pa.int64()).cast(pa.timestamp("ns"))
    return pc.fill_null(column.cast(pa.string()), "")
