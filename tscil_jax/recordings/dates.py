"""Reads dates and times of day, in any spelling, as seconds."""

import contextlib
import re
import warnings
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
lazy import pandas as pd
lazy from pandas.tseries.api import guess_datetime_format

from tscil_jax.errors import InputError

REMEDY = "Write times as seconds or as 2024-03-31 14:05:00.25, or leave all out with --ignore."
A_TIME = f"a time. Correct or remove that row. {REMEDY}"
DAY = 86_400.0

_MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_TIME = re.compile(
    rf"\d:\d\d|\d{{4}}[-/.]\d\d?[-/.]\d|\d[-/.]\d\d?[-/.]\d\d|({_MONTHS})[a-z]*[-. /]+\d", re.I
)
_WORDS = re.compile(rf"({_MONTHS}|mon|tue|wed|thu|fri|sat|sun)[a-z]*|[ap]m|utc|gmt|[tz]", re.I)
_OF_DAY = r"\d+(:\d\d){1,2}"


def is_time(cell: str) -> bool:
    """Says whether a cell holds a date or a time of day, and no more."""
    return bool(_TIME.search(cell) and re.fullmatch(r'[\d\s"\-+:/.,_]+', _WORDS.sub("", cell)))


def as_seconds(texts: pa.Array | pa.ChunkedArray, place: Callable[[int], str]) -> np.ndarray:
    """Returns seconds since 1970, or since midnight for times of day, and NaN for an empty cell.

    Args:
        texts: The cells.
        place: Names one of them in a message.
    """
    texts = pc.utf8_trim(texts, ' \t"')
    empty = pc.equal(texts, "")
    first = texts[max(pc.index(empty, False).as_py(), 0)].as_py()
    if re.search(r"\d:\d\d:\d\d[:_]\d", first):
        # After a third colon stand milliseconds, which need not have their leading zeros.
        for digits, zeros in ((r"\d", "00"), (r"\d\d", "0"), (r"\d{3,}", "")):
            pattern = rf"(\d:\d\d:\d\d)[:_]({digits})\b"
            texts = pc.replace_substring_regex(texts, pattern, rf"\1.{zeros}\2")
    of_day = re.fullmatch(r"\d\d:\d\d:\d\d([.:_]\d+)?", first)
    quick = pc.binary_join_element_wise("1970-01-01 ", texts, "") if of_day else texts
    quick = pc.if_else(empty, None, quick) if pc.any(empty).as_py() else quick
    for zone in (None, "UTC"):
        with contextlib.suppress(pa.ArrowInvalid):
            nanoseconds = quick.cast(pa.timestamp("ns", zone)).cast(pa.int64())
            return np.asarray(nanoseconds.cast(pa.float64(), safe=False)) / 1e9
    filled = np.flatnonzero(~np.asarray(empty))
    seconds = np.full(len(texts), np.nan)
    if len(filled):
        seconds[filled] = _slowly(texts.take(filled).to_pylist(), place(int(filled[0])))
    if len(bad := filled[np.isnan(seconds[filled])]):
        at = int(bad[0])
        raise InputError(f"{place(at)}: {texts[at].as_py()[:40]!r} is not {A_TIME}")
    return seconds


def _slowly(texts: list[str], place: str) -> np.ndarray:
    """Returns NaN for what is not spelled as the first is."""

    def parse(cells: pd.Series, form: str | None) -> np.ndarray:
        moments = pd.to_datetime(cells, format=form, errors="coerce", utc=True)
        return (moments - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy()

    cells = pd.Series(texts)
    if re.fullmatch(r"\d{4}-\d\d-\d\d([T ]\d\d:[\d:.]+ ?(Z|[-+][\d:]+)?)?", texts[0]):
        return parse(cells, "ISO8601")
    # Whole seconds are often written without a fraction, which no one format allows for.
    fraction = r"(:\d\d)[.,](\d+)"
    shares = ("0." + cells.str.extract(fraction)[1].fillna("0")).astype(float).to_numpy()
    cells = cells.str.replace(fraction, r"\1", regex=True)
    if re.fullmatch(_OF_DAY, cells[0]):
        # A spreadsheet writes minutes and seconds as 05:00.25, and hours and minutes as 14:05.
        before, after = ("0:", "") if shares.any() else ("", ":00")
        cells = cells if cells[0].count(":") == 2 else before + cells + after
        return pd.to_timedelta(cells, errors="coerce").dt.total_seconds().to_numpy() + shares
    if re.fullmatch(rf"(?i){_OF_DAY} ?[ap]m", cells[0]):
        cells = "1970-01-01 " + cells
    orders = [False] if re.match(r"\d{4}", cells[0]) else [True, False]
    with warnings.catch_warnings(action="ignore"):
        forms = [guess_datetime_format(cells[0], dayfirst=order) for order in orders]
        readings = [parse(cells, form or "mixed") + shares for form in forms]
    whole = [seconds for seconds in readings if np.isfinite(seconds).all()]
    if len(whole) == 2 and not np.array_equal(*whole) and not re.match(r"\d+\.\d+\.", cells[0]):
        # Across midnight only one reading goes on without a jump.
        steps = [np.diff(seconds) for seconds in whole]
        jumps = [np.count_nonzero(np.abs(own) > 5 * DAY) for own in steps]
        if jumps[0] != jumps[1]:
            return whole[int(np.argmin(jumps))]
        if np.mean(np.abs(steps[0] - steps[1]) > 1) > 0.1:
            raise InputError(f"{place}: {texts[0]!r} may start with the day or the month. {REMEDY}")
    return min(readings, key=lambda seconds: np.isnan(seconds).sum())
