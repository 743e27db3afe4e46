"""Streams the columns of a Parquet file."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet

from tscil_jax.data.recordings import MAX_BYTES
from tscil_jax.errors import InputError


class Parquet:
    """A Parquet file, with the members of `Delimited`."""

    separator, named = "", True

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._opened() as file:
            fields, self._rows = list(file.schema_arrow), file.metadata.num_rows
        for field in fields:
            if pa.types.is_nested(field.type):
                raise InputError(
                    f"{path}: the column {field.name!r} holds {field.type}. Give each time step a "
                    "row and each channel a column."
                )
        if 4 * self._rows * len(fields) > MAX_BYTES:
            raise InputError(f"{path} unpacks to over {MAX_BYTES // 2**30} GiB. Split it.")
        self.header = [field.name for field in fields]

    def batches(self) -> Iterator[list[pa.Array]]:
        """Yields the columns of some rows at a time."""
        with self._opened() as file:
            for batch in file.iter_batches(max(2**20 // max(len(self.header), 1), 256)):
                yield batch.columns

    def place(self, row: int) -> str:
        """Names a row."""
        return f"{self.path}, row {row + 1}"

    @contextlib.contextmanager
    def _opened(self) -> Iterator[pyarrow.parquet.ParquetFile]:
        try:
            with pyarrow.parquet.ParquetFile(self.path) as file:
                yield file
        except (pa.ArrowException, OSError) as error:
            raise InputError(
                f"{self.path} cannot be read as Parquet: {str(error).rstrip('.')}. Save it again."
            ) from error
