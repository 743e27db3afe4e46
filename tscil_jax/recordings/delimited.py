"""Parses a text file of separated values into a table, in blocks and on all cores.

Arrow converts a block straight to numbers if it can. The first block, and any that holds something
else, is read as text and goes through `Numerals`, which knows more spellings and names a fault.
"""

import collections
import contextlib
import csv
import io
import itertools
import os
import re
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tscil_jax.errors import InputError
from tscil_jax.recordings import names
from tscil_jax.recordings.description import Doubt
from tscil_jax.recordings.dialect import Dialect, sniff
from tscil_jax.recordings.numerals import MISSING, Numerals, is_number
from tscil_jax.recordings.options import Reading
from tscil_jax.recordings.sources import NoRecordingError, Source
from tscil_jax.recordings.table import Column, Table, encode, kind_of

MAX_LINE = 2**26

_BLOCK, _HEAD_LINES, _HEAD_BYTES, _ROWS_SEEN = 2**22, 400, 2**18, 32
_CODED = pa.dictionary(pa.int32(), pa.string())
_NULLS = sorted({spelled for word in MISSING for spelled in (word, word.upper(), word.title())})
_NOT_UTF_8 = (
    "it is not UTF-8 text. Name its encoding, as in --encoding cp1252 or --encoding utf-16."
)


def read_delimited(
    source: Source, reading: Reading, as_text: Collection[str] | None, known: Collection[str] = ()
) -> Table:
    """Reads a file.

    Args:
        source: The file.
        reading: What the user says about it.
        as_text: Columns to keep as written, besides the usual labels and keys. None is all.
        known: Names for its columns if it has none, which it may lack the label of.
    """
    with source.open() as file:
        blocks = _blocks(source, file, "" if source.converted else reading.encoding)
        lines, rest = _head(blocks)
        texts = [line.decode(errors="replace").rstrip("\r\n") for line in lines]
        if nulls := [n for n, text in enumerate(texts) if "\0" in text][:1]:
            raise InputError(f"{source.path}, line {nulls[0] + 1}: {_NOT_UTF_8}")
        if (dialect := sniff(texts)) is None:
            cause = "has no rows" if lines else "is empty"
            raise NoRecordingError(f"{source.path} {cause}. Save the recordings again.")
        if source.found and source.format != ".csv" and not _is_numeric(dialect):
            raise NoRecordingError(f"{source.path} holds no table of numbers.")
        header, origin = _header(source, dialect, reading, known)
        repeated = lines[dialect.header_line].strip() if dialect.header else b""
        parser = _Parser(source, dialect, header, _types(dialect, header, as_text), reading.decimal)
        first = b"".join(lines[dialect.start :])
        table = parser.read(itertools.chain([first, rest], blocks), repeated)
    table.header = origin
    # The names may be unreadable while the rows are fine, and then other doubts can be told too.
    if unreadable := [n for n, text in enumerate(texts[: dialect.start]) if "\ufffd" in text][:1]:
        table.doubts.append(Doubt(f"{source.path}, line {unreadable[0] + 1}: {_NOT_UTF_8}"))
    return table


def _blocks(source: Source, file: IO[bytes], encoding: str) -> Iterator[bytes]:
    """Yields the file as UTF-8, in pieces that end with a row."""
    text = io.TextIOWrapper(file, encoding, newline="") if encoding else None
    rest, size = b"", _HEAD_BYTES
    while True:
        try:
            more = text.read(size).encode() if text else file.read(size)
        except UnicodeError as error:
            raise InputError(
                f"{source.path} is not {encoding} text. Correct --encoding."
            ) from error
        if not more:
            break
        end = more.rfind(b"\n") + 1 or more.rfind(b"\r", 0, -1) + 1
        quote = more.rfind(b'"', 0, end)
        # A quoted cell may hold a line's end. A stray quote must not join all that follows.
        if quote >= 0 and (rest.count(b'"') + more.count(b'"', 0, end)) % 2:
            opened = more.rfind(b"\n", 0, quote) + 1
            end = opened if end - opened < 2**16 and opened else end
        if end:
            yield b"".join([rest, memoryview(more)[:end]])
        rest, size = more[end:] if end else rest + more, _BLOCK
        if len(rest) >= MAX_LINE:
            raise InputError(
                f"{source.path} has a line past the limit of {MAX_LINE // 2**20} MiB. Save long "
                "series with a row per time step."
            )
    if rest:
        yield rest


def _head(blocks: Iterator[bytes]) -> tuple[list[bytes], bytes]:
    """Returns enough lines to hold the header and some rows, and the rest of their block."""
    lines: list[bytes] = []
    for block in blocks:
        lines += block.splitlines(keepends=True)
        if len(lines) >= 12:
            break
    if lines:
        lines[0] = lines[0].removeprefix(b"\xef\xbb\xbf")
    end = _HEAD_LINES
    if sum(line.count(b'"') for line in lines[:end]) % 2:
        end = next((n + 1 for n in range(end, len(lines)) if b'"' in lines[n]), end)
    return lines[:end], b"".join(lines[end:])


def _is_numeric(dialect: Dialect) -> bool:
    rows = dialect.body[-_ROWS_SEEN:]
    cells = [cell for row in rows for cell in row[:64] if cell.strip()]
    steady = 2 * sum(len(row) == dialect.width for row in rows) > len(rows)
    return steady and 3 * sum(map(is_number, cells)) > len(cells)


def _header(
    source: Source, dialect: Dialect, reading: Reading, known: Collection[str]
) -> tuple[list[str], Any]:
    """Returns a name for each column, and where the names come from."""
    if dialect.header and not reading.columns:
        return dialect.header, "file"
    rows = [row for row in dialect.body[:_ROWS_SEEN] if len(row) == dialect.width]
    used = max((at + 1 for row in rows for at, c in enumerate(row) if c.strip()), default=0)
    unlabelled = [name for name in known if names.usual_role(name)[0] != "label"]
    for given in [reading.columns] if reading.columns else [known, unlabelled]:
        if given and used <= len(given) <= dialect.width:
            return [*given, *[""] * (dialect.width - len(given))], "user"
    if reading.columns:
        raise InputError(
            f"{source.path} has {used} columns, and --columns names {len(reading.columns)}. Give "
            "each a name."
        )
    return [f"column {at + 1}" * (at < used) for at in range(dialect.width)], "none"


def _types(dialect: Dialect, header: list[str], as_text: Collection[str] | None) -> list[Any]:
    """Chooses how to keep each column. float32 would blur a clock, and float64 nanoseconds."""
    if as_text is None:
        return [_CODED] * len(header)
    rows = [row for row in dialect.body if len(row) == len(header)]
    rows = rows[:: len(rows) // (_ROWS_SEEN if len(header) < 1000 else 4) + 1]
    kept = {at for name in as_text for at in names.find(name, header)}
    types = []
    for at, name in enumerate(header):
        cells, role = [row[at].strip() for row in rows], names.usual_role(name)[0]
        kind = kind_of(cells)
        # The later steps of a wide table may be empty in its first rows.
        kind = "number" if kind == "empty" and len(header) > 64 and at > 32 else kind
        keyed = at in kept or role in ("label", "id", "part", "group") or (at and not name)
        may_be_labels = at == 0 and not dialect.header and len(header) > 12
        if keyed or may_be_labels or kind in ("text", "empty"):
            types.append(_CODED)
        elif kind == "time":
            types.append(pa.string())
        else:
            timely = len(header) < 1000 and (names.hints_at("time", name) or _rise(cells))
            types.append(_number_type(cells, timely=bool(role or timely or not name)))
    return types


def _number_type(cells: list[str], *, timely: bool) -> pa.DataType:
    digits = max((len(cell) - len(cell.lstrip("0123456789")) for cell in cells), default=0)
    if all(map(str.isdecimal, cells)) and 0 < digits < 20 and (timely or digits > 7):
        return pa.int64()
    return pa.float64() if timely or digits > 6 else pa.float32()


def _rise(cells: list[str]) -> bool:
    with contextlib.suppress(ValueError):
        steps = np.diff([float(cell.replace(",", ".")) for cell in cells])
        return bool((steps > 0).sum() > 3 * (steps < 0).sum())
    return False


class _Block(NamedTuple):
    """Some rows: the float32 columns as a matrix, the others by place, and the blank lines."""

    matrix: np.ndarray
    others: dict[int, Any]
    blank: np.ndarray


class _Parser:
    def __init__(
        self, source: Source, dialect: Dialect, header: list[str], types: list[Any], decimal: str
    ) -> None:
        self._path, self._dialect, self._header, self._types = source.path, dialect, header, types
        self._format = "a sheet" if source.converted else str(dialect)
        self._keys, self._decimal = [*map(str, range(len(header)))], decimal
        self._numeric = [at for at, t in enumerate(types) if t not in (_CODED, pa.string())]
        self._narrow = [at for at in self._numeric if types[at] == pa.float32()]
        self._others = [at for at, t in enumerate(types) if t != pa.float32()]
        self._numerals = Numerals(dialect.separator, decimal)
        self._faults: dict[int, tuple[int, str]] = {}
        self._blanks: list[np.ndarray] = [np.zeros(0, int)]
        self._rows = self._lines = 0
        self._notes: list[str] = []

    def read(self, blocks: Iterator[bytes], header_line: bytes) -> Table:
        done: collections.deque[_Block] = collections.deque()

        def take(text: bytes, block: _Block | None) -> None:
            block = block or self._carefully(text, header_line)
            self._blanks.append(self._rows + block.blank - np.arange(len(block.blank)))
            self._rows += block.matrix.shape[1]
            self._lines += block.matrix.shape[1] + len(block.blank)
            done.append(block)

        blocks = (block for block in blocks if block)
        for text in itertools.islice(blocks, 1):
            take(text, None)
        cores, waiting = os.process_cpu_count() or 1, collections.deque[tuple[bytes, Future]]()
        with ThreadPoolExecutor(min(cores, 8)) as pool:
            for text in blocks:
                waiting.append((text, pool.submit(self._quickly, text, self._numerals.mark)))
                while waiting and (len(waiting) > min(cores, 8) + 1 or waiting[0][1].done()):
                    take(waiting[0][0], waiting.popleft()[1].result())
            for text, result in waiting:
                take(text, result.result())
        if not self._rows:
            cause = "below its header" if self._dialect.header else "that can be read"
            raise NoRecordingError(f"{self._path} has no rows {cause}. Save the recordings again.")
        return self._assemble(done)

    def _parse(self, text: bytes, types: list[Any], mark: str = ".") -> pa.Table:
        if ending := self._dialect.ending.encode():
            text = re.sub(ending + rb"[ \t]*(?=[\r\n]|\Z)", b"", text)
        if self._dialect.separator == " ":
            text = b"\n".join(b" ".join(line.split()) for line in text.splitlines()) + b"\n"
        # Without a column of text, a row of missing values could not be told from a blank one.
        nulls = _NULLS if len(self._numeric) < len(types) else [""]
        return pyarrow.csv.read_csv(
            pa.BufferReader(text or b"\n"),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(text) + 1, column_names=self._keys
            ),
            pyarrow.csv.ParseOptions(delimiter=self._dialect.separator, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(
                column_types=dict(zip(self._keys, types, strict=True)),
                null_values=nulls,
                decimal_point=mark,
            ),
        )

    def _quickly(self, text: bytes, mark: str | None) -> _Block | None:
        """Returns None for a block that needs care."""
        if mark is None:
            return None
        types = [pa.float64() if t == pa.float32() else t for t in self._types]
        try:
            table, blank = _without_blank_rows(self._parse(text, types, mark))
        except pa.ArrowInvalid:
            return None
        matrix = np.empty((len(self._narrow), len(table)), np.float32)
        with np.errstate(over="ignore"):
            for row, at in zip(matrix, self._narrow, strict=True):
                row[:] = table.column(at).to_numpy()
        return _Block(matrix, {at: _keep(table.column(at)) for at in self._others}, blank)

    def _carefully(self, text: bytes, header_line: bytes) -> _Block:
        types = [t if t == _CODED else pa.string() for t in self._types]
        if header_line in text and header_line:  # A recorder that restarts writes it again.
            text = re.sub(rb"(?m)^%s[ \t]*(?=\r?$)" % re.escape(header_line), b"", text)
        try:
            parsed = self._parse(text, types)
        except pa.ArrowInvalid:
            parsed = self._parse_mended(text, types)
        table, blank = _without_blank_rows(parsed)
        rows, lines = len(table), np.delete(np.arange(len(parsed)), blank) + self._first_line

        def place(at: int) -> str:
            name = self._header[self._numeric[at // rows]]
            return f"{self._path}, line {lines[at % rows]}, column {name!r}"

        chunks = [chunk for at in self._numeric for chunk in table.column(at).chunks]
        cells = pa.concat_arrays(chunks) if chunks else pa.array([], pa.string())
        values, bad = self._numerals(cells, place)
        for column, at in zip(*np.unique(bad // max(rows, 1), return_index=True), strict=True):
            fault = self._rows + int(bad[at]) % rows, cells[int(bad[at])].as_py()
            self._faults.setdefault(self._numeric[column], fault)
        numbers = dict(zip(self._numeric, values.reshape(len(self._numeric), rows), strict=True))
        others = {
            at: numbers[at].copy() if at in numbers else _keep(table[at]) for at in self._others
        }
        for at in self._others:
            if self._types[at] == pa.int64():
                with contextlib.suppress(pa.ArrowInvalid):
                    others[at] = _keep(pc.utf8_trim_whitespace(table[at]).cast(pa.int64()))
        with np.errstate(over="ignore"):
            matrix = np.array([numbers[at] for at in self._narrow], np.float32)
        return _Block(matrix.reshape(len(self._narrow), rows), others, blank)

    @property
    def _first_line(self) -> int:
        return self._dialect.start + self._lines + 1

    def _parse_mended(self, text: bytes, types: list[Any]) -> pa.Table:
        """Evens out separators at the ends of rows, or else names the line that is at fault."""
        separator, ending, width = self._dialect.separator, self._dialect.ending, len(types)
        try:
            lines = [line.decode() for line in text.splitlines()]
        except UnicodeDecodeError as error:
            line = self._first_line + text.splitlines().index(error.object)
            raise InputError(f"{self._path}, line {line}: {_NOT_UTF_8}") from None
        lines = [line.rstrip().removesuffix(ending) if ending else line for line in lines]
        lines = [" ".join(line.split()) for line in lines] if separator == " " else lines
        reader = csv.reader((f"{line}\n" for line in lines), delimiter=separator)
        writer = csv.writer(mended := io.StringIO(), delimiter=separator, lineterminator="\n")
        try:
            for row in reader:
                if not "".join(row).strip():
                    writer.writerow([])
                elif not "".join([*row[width:], *self._header[len(row) :]]).strip():
                    writer.writerow([*row, *[""] * width][:width])
                elif reader.line_num == len(lines) and len(row) < width and text[-1] not in b"\r\n":
                    self._notes.append("The last row is cut short, and left out")
                else:
                    raise csv.Error(
                        f"it has {len(row)} cells, but the "
                        f"{'header has' if self._dialect.header else 'other rows have'} {width}. "
                        "Give each row a cell for every column, empty where it has no value, and "
                        "quote any that holds the separator"
                    )
            return self._parse(mended.getvalue().encode(), types)
        except (csv.Error, pa.ArrowInvalid) as error:
            line = self._first_line + reader.line_num - 1
            raise InputError(f"{self._path}, line {line}: {error}.") from None

    def _assemble(self, blocks: collections.deque[_Block]) -> Table:
        # Each block is dropped once it is copied, so there are never two copies of the whole.
        matrix, row = np.empty((len(self._narrow), self._rows), np.float32), 0
        parts: dict[int, list[Any]] = {at: [] for at in self._others}
        while blocks:
            block = blocks.popleft()
            matrix[:, row : (row := row + block.matrix.shape[1])] = block.matrix
            for at, part in block.others.items():
                parts[at] += [part] * bool(block.matrix.shape[1])
        data: dict[int, Any] = dict(zip(self._narrow, matrix, strict=True))
        for at in self._others:
            own = parts.pop(at)
            if self._types[at] == _CODED:
                data[at] = encode(*zip(*own, strict=True))
            else:
                data[at] = (pa.chunked_array if self._types[at] == pa.string() else np.hstack)(own)
        units, marks = (
            dict(enumerate(self._dialect.units)),
            (self._dialect.separator, self._decimal),
        )
        columns = [
            Column(name, data[at], units.get(at, ""), self._faults.get(at), marks)
            for at, name in enumerate(self._header)
        ]
        blanks = np.concatenate(self._blanks)
        table = Table(str(self._path), self._format, columns, row, self._placer(blanks))
        table.blanks, table.rate, table.matrix = np.unique(blanks), self._dialect.rate, matrix
        table.doubts, table.notes = [Doubt(d) for d in [self._numerals.doubt()] if d], self._notes
        return table

    def _placer(self, blanks: np.ndarray) -> Callable[[int], str]:
        path, first = self._path, self._dialect.start + 1
        return lambda row: f"{path}, line {first + row + np.searchsorted(blanks, row, 'right')}"


def _keep(column: pa.ChunkedArray) -> Any:
    """Returns a block's column in the form in which it waits for the others."""
    array = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if array.type == _CODED:
        kind = np.min_scalar_type(len(array.dictionary))
        return array.dictionary.to_pylist(), array.indices.to_numpy().astype(kind)
    return array if array.type == pa.string() else np.array(array)


def _without_blank_rows(table: pa.Table) -> tuple[pa.Table, np.ndarray]:
    """Also returns the places that they had."""

    def is_blank(column: pa.ChunkedArray) -> np.ndarray:
        if column.type in (_CODED, pa.string()):
            return np.asarray(pc.equal(pc.utf8_trim_whitespace(column.cast(pa.string())), ""))
        return np.asarray(column.is_null())

    numbers = [column for column in table.columns if column.type not in (_CODED, pa.string())]
    if any(not column.null_count for column in numbers):
        return table, np.zeros(0, int)
    blank = np.ones(len(table), bool)
    for column in table.columns:
        if not (blank := blank & is_blank(column)).any():
            return table, np.zeros(0, int)
    return table.filter(~blank), np.flatnonzero(blank)
