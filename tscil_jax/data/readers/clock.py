"""Reads a time column of numbers, dates or times of day as seconds."""

import re
import warnings
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
lazy import pandas as pd
lazy from pandas.tseries.api import guess_datetime_format

from tscil_jax.data.readers.columns import time_unit
from tscil_jax.data.readers.numerals import Numerals, is_number
from tscil_jax.errors import InputError

_REMEDY = "Write times as seconds or as 2024-03-31 14:05:00.25, or leave them out with --ignore."


def as_seconds(
    texts: pa.Array, name: str, numerals: Numerals, place: Callable[[int], str]
) -> tuple[np.ndarray, bool]:
    """Returns the seconds from some origin, and whether they are seconds and not a count of steps.

    Args:
        texts: The column's different cells.
        name: The column's name. Numbers are seconds unless it has a unit, or look like dates.
        numerals: What reads numbers.
        place: Names one of `texts` in a message.
    """
    texts = pc.utf8_trim(texts, ' \t"')
    numeric = is_number(first := texts[0].as_py()) or not first
    values = numerals(texts, place) if numeric else _from_dates(texts.to_pylist(), place)
    if not np.isfinite(values).all():
        at = int(np.isfinite(values).argmin())
        raise InputError(f"{place(at)}: {texts[at].as_py()[:40]!r} is not a time. {_REMEDY}")
    unit = time_unit(name) or _likely_unit(values) if numeric else 1.0
    return (values - values.min()) * (unit or 1), unit is not None


def _likely_unit(values: np.ndarray) -> float | None:
    """Returns the seconds in the unit of a column that names none, or None if it counts steps."""
    if len(values) < 2:
        return None
    for unit in (1.0, 1e-3, 1e-6, 1e-9):
        if 9e8 < values[0] * unit < 4.2e9:  # A Unix time from 1998 to 2103.
            return unit
    step = np.median(np.diff(np.sort(values)))
    if 36_000 < values[0] < 74_000 and step < 9e-4:  # A spreadsheet's days, for the same years.
        return 86_400.0
    return None if step == 1 and (values % 1 == 0).all() else 1.0


def _from_dates(texts: list[str], place: Callable[[int], str]) -> np.ndarray:
    """Returns NaN for what is not spelled as the first is."""

    def parse(cells: pd.Series, form: str | None) -> np.ndarray:
        moments = pd.to_datetime(cells, format=form, errors="coerce", utc=True)
        return (moments - moments.min()).dt.total_seconds().to_numpy()

    cells = pd.Series(texts)
    if re.fullmatch(r"\d{4}-\d\d-\d\d([T ]\d\d:[\d:.]+ ?(Z|[-+][\d:]+)?)?", texts[0]):
        return parse(cells, "ISO8601")
    # Whole seconds are often written without a fraction, which no one format allows for.
    fraction = r"(:\d\d)[.,](\d+)"
    shares = ("0." + cells.str.extract(fraction)[1].fillna("0")).astype(float).to_numpy()
    cells = cells.str.replace(fraction, r"\1", regex=True)
    if re.fullmatch(r"\d+(:\d\d){1,2}", cells[0]):
        # A spreadsheet writes minutes and seconds as 05:00.25, and hours and minutes as 14:05.
        before, after = ("0:", "") if shares.any() else ("", ":00")
        cells = cells if cells[0].count(":") == 2 else before + cells + after
        return pd.to_timedelta(cells, errors="coerce").dt.total_seconds().to_numpy() + shares
    if re.fullmatch(r"(?i)\d+(:\d\d){1,2} ?[ap]m", cells[0]):
        cells = "2000-01-01 " + cells
    orders = [False] if re.match(r"\d{4}", cells[0]) else [True, False]
    with warnings.catch_warnings(action="ignore"):
        forms = [guess_datetime_format(cells[0], dayfirst=order) for order in orders]
        readings = [parse(cells, form or "mixed") + shares for form in forms]
    whole = [seconds for seconds in readings if np.isfinite(seconds).all()]
    if len(whole) == 2 and not np.array_equal(*whole) and not re.match(r"\d+\.\d+\.", cells[0]):
        # Across midnight only one reading goes on without a jump.
        jumps = [np.count_nonzero(np.abs(np.diff(seconds)) > 5 * 86_400) for seconds in whole]
        if jumps[0] != jumps[1]:
            return whole[int(np.argmin(jumps))]
        steps = [np.diff(seconds) for seconds in whole]
        if np.mean(steps[0] != steps[1]) > 0.1:
            raise InputError(
                f"{place(0)}: {texts[0]!r} may start with the day or the month. {_REMEDY}"
            )
    return min(readings, key=lambda seconds: np.isnan(seconds).sum())
