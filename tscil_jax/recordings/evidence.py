"""How each column behaves, from a bounded sample of the rows of all files that share a header."""

import collections
import functools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float

from tscil_jax.recordings.table import Coded, Column, Kind, Table

_ROWS, _STRETCH = 2**16, 256
_ENOUGH = 15
"""With fewer steps than this, a measurement could look like anything by chance."""


class Evidence:
    """Stretches of rows from all over some tables, as if they were one.

    Attributes:
        file: The table that each row is from.
        same_file: Whether each row but the first is from the table of the one before.
        follows: Whether it also comes straight after that one.
    """

    def __init__(self, tables: Sequence[Table]) -> None:
        self._tables, self._traces = tables, dict[int, Trace]()
        self._picks = [_pick(table, max(_ROWS // len(tables), _STRETCH)) for table in tables]
        self.file = np.repeat(np.arange(len(tables)), [*map(len, self._picks)])
        self.same_file = np.diff(self.file) == 0
        self.follows = self.same_file & (np.diff(np.concatenate(self._picks)) == 1)
        self.enough = self.follows.sum() >= _ENOUGH

    def kind(self, at: int) -> Kind:
        """Says what a column holds in most of the files where it holds anything."""
        kinds = collections.Counter(table.columns[at].kind for table in self._tables)
        return max(kinds, key=lambda kind: (kind != "empty", kinds[kind]))

    def __getitem__(self, at: int) -> Trace:
        if at not in self._traces:
            self._traces[at] = Trace(self, *self._values(at))
        return self._traces[at]

    def _values(self, at: int) -> tuple[np.ndarray, list[str]]:
        """Returns numbers, or for other cells their places among the different texts."""
        values, texts = np.full(len(self.file), np.nan), {"": -1}
        codes, start = np.full(len(self.file), -1), 0
        for table, rows in zip(self._tables, self._picks, strict=True):
            column, own = table.columns[at], slice(start, start := start + len(rows))
            if isinstance(column.data, np.ndarray):
                values[own] = column.data[rows]
            else:
                codes[own] = [texts.setdefault(t, len(texts) - 1) for t in column.cells(rows)]
        coded = Coded([*texts][1:], codes)
        if self.kind(at) != "number":
            return np.where(codes < 0, np.nan, codes), coded.texts
        if coded.texts:
            numbers = Column("", coded, marks=self._tables[0].columns[at].marks).numbers
            values = np.where(codes < 0, values, numbers)
        return np.where(np.isinf(values), np.nan, values), coded.texts


def _pick(table: Table, most: int) -> np.ndarray:
    if table.rows <= most:
        return np.arange(table.rows)
    starts = np.linspace(0, table.rows - _STRETCH, max(most // _STRETCH, 2)).astype(int)
    rows = np.unique(starts[:, None] + np.arange(_STRETCH))
    # Where a column seldom changes, the stretches may miss every change.
    changes = [rows]
    for column in table.columns[:64]:
        data = column.data.codes if isinstance(column.data, Coded) else column.data
        if isinstance(data, np.ndarray) and np.mean(data[rows[1:]] != data[rows[:-1]]) < 0.01:
            found = np.flatnonzero(data[1:] != data[:-1])
            found = found[:: len(found) // _STRETCH + 1]
            changes += [found, found + 1]
    return np.unique(np.concatenate(changes))


class Trace:
    """One column's sample.

    Attributes:
        values: Its numbers, or the numbers of its texts. NaN is an empty cell.
        texts: Those texts.
        jumps: The change from each sampled row to the next, and NaN across files.
        steps: The changes between rows that follow each other.
    """

    def __init__(self, evidence: Evidence, values: Float[np.ndarray, "rows"], texts: list[str]):
        self.values, self.texts = values, texts
        self.jumps = np.where(evidence.same_file, np.diff(values), np.nan)
        self.steps = self.jumps[evidence.follows & ~np.isnan(self.jumps)]
        self._moves = self.steps[self.steps != 0]

    @functools.cached_property
    def distinct(self) -> np.ndarray:
        """Its different values, sorted."""
        return np.unique(self.values[~np.isnan(self.values)])

    @property
    def whole(self) -> bool:
        """Whether all are whole numbers."""
        return bool((self.distinct % 1 == 0).all())

    @property
    def moving(self) -> float:
        """The share of steps at which it changes."""
        return len(self._moves) / max(len(self.steps), 1)

    @property
    def changed(self) -> Bool[np.ndarray, "pairs"]:
        """Where it differs from the row sampled before."""
        return np.abs(self.jumps) > 0

    @property
    def rising(self) -> float:
        """The share of its changes that go up."""
        return float(np.mean(self._moves > 0)) if len(self._moves) else 0.0

    @property
    def by_one(self) -> bool:
        """Whether it mostly goes up by exactly one."""
        return bool(len(self.steps) and np.mean(self.steps == 1) >= 0.6)

    def is_steady(self, direction: int = 1) -> bool:
        """Says whether it moves one way at a constant pace, but for jitter, losses and restarts."""
        at = np.flatnonzero(self.steps)
        moves = direction * self.steps[at]
        if len(moves) < 7 or np.mean(moves > 0) < 0.75:
            return False
        # A wave also turns round, but gently.
        back = -moves[moves < 0]
        if len(back) > 0.02 * len(moves) and np.median(back) < 2 * np.median(moves[moves > 0]):
            return False
        paces = (moves[1:] / np.diff(at))[moves[1:] > 0]
        off = paces / np.median(paces) - 1
        # Jitter is rough, where a measurement's pace changes smoothly.
        near = off[np.abs(off) < 0.55]
        rough = len(near) > 0.6 * len(off) and np.abs(np.diff(near)).mean() > np.abs(near).mean()
        return bool(np.mean(np.abs(off) < 0.01) >= 0.5 or (rough and self.moving > 0.1))

    def is_shuffled_grid(self) -> bool:
        """Says whether its values are evenly spaced, and each as common as the others."""
        values, counts = np.unique(self.values[~np.isnan(self.values)], return_counts=True)
        if len(values) < 4 or counts.max() > np.median(counts):
            return False
        return bool(np.mean(np.abs(np.diff(values) / np.median(np.diff(values)) - 1) < 0.01) > 0.9)

    def restarts(self) -> Bool[np.ndarray, "pairs"]:
        """Marks where, as a clock, it goes back or leaps."""
        forward = self._moves[self._moves > 0]
        return (self.jumps < 0) | (self.jumps > 20 * np.median(forward) if len(forward) else False)

    def is_determined_by(self, codes: Float[np.ndarray, "rows"]) -> bool:
        """Says whether it has one value for each of the codes, and not the same for all."""
        known = ~np.isnan(codes) & ~np.isnan(self.values)
        _, first, places = np.unique(codes[known], return_index=True, return_inverse=True)
        values = self.values[known]
        repeated = len(values) >= 2 * len(first) > 0
        return bool(repeated and (values == values[first][places]).all() and np.ptp(values) > 0)
