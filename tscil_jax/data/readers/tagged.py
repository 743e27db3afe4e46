"""Reads `.ts` and `.arff` files, whose headers are tags that start with @. aeon parses the numbers.

aeon puts labels in lower case and names no line, so we take the labels off and find the line.
"""

import dataclasses
import itertools
import re
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
lazy from aeon.datasets import load_from_arff_file, load_from_ts_file

from tscil_jax.data.labels import from_text
from tscil_jax.data.recordings import Recordings, Sensor, Series, check_series
from tscil_jax.data.table import first_bad_row
from tscil_jax.errors import InputError

_ROWS_AT_ONCE = 512
_ATTRIBUTE = re.compile(r"""@attribute\s+('[^']*'|"[^"]*"|[^\s{]+)\s*(.*)""", re.IGNORECASE)
_QUOTED_LAST = re.compile(r"""(.*),\s*('[^']*'|"[^"]*")""")


@dataclasses.dataclass(frozen=True)
class _Header:
    """What a header promises of each row, and the header that aeon gets in its place."""

    for_aeon: str
    labelled: bool
    classes: list[str] | None = None
    channels: int | None = None
    steps: int | None = None


def read_tagged(path: Path, labelled: bool = True) -> Recordings:
    """Reads a file, whose series may differ in length and have `?` for a missing value."""
    arff = path.suffix.lower() == ".arff"
    series: list[Series] = []
    labels = []
    # Some of the archives' files have Latin-1 in their comments.
    with path.open(encoding="utf-8-sig", errors="backslashreplace") as file:
        stripped = ((n, line.strip()) for n, line in enumerate(file, 1))
        lines = ((n, line) for n, line in stripped if line and line[0] not in "#%")
        tags = [line for _, line in itertools.takewhile(lambda x: x[1].lower() != "@data", lines)]
        header = _arff_header(tags) if arff else _ts_header(tags, path)
        while rows := dict(itertools.islice(lines, _ROWS_AT_ONCE)):
            if labelled and not header.labelled:
                raise InputError(f"{path} must have class labels, but its header declares none.")
            parts = [_take_label(row, arff, header) for row in rows.values()]
            parsed = _parse(path, header, list(rows), [values for values, _ in parts], series[:1])
            for number, one, (_, label) in zip(rows, parsed, parts, strict=True):
                _check_row(f"{path}, line {number}", header, one, label if labelled else None)
                series.append(one)
                labels.append(label)
    if not series:
        raise InputError(f"{path} has no @data line with series below it. Save it again.")
    distinct, places = np.unique(np.array(labels, object), return_inverse=True)
    y = from_text(distinct.tolist(), str(path))[places] if labelled else None
    return Recordings(str(path), series, Sensor(len(series[0])), y)


def _ts_header(lines: list[str], path: Path) -> _Header:
    tags = {tag: words for tag, *words in (line.lower().split() for line in lines)}

    def true(tag: str) -> bool:
        return tags.get(tag, [])[:1] == ["true"]

    def number(tag: str) -> int | None:
        return next((int(word) for word in tags.get(tag, []) if word.isdecimal()), 0) or None

    if true("@timestamps"):  # aeon drops the signs of such values.
        raise InputError(f"{path} has time stamps, which are not read. Save it as a long CSV.")
    if true("@targetlabel"):
        raise InputError(f"{path} must have class labels, but it is for regression.")
    equal = str(true("@equallength"))
    return _Header(
        f"@univariate false\n@equalLength {equal}\n@classLabel true 0\n@data",
        labelled=true("@classlabel"),
        classes=tags.get("@classlabel", [])[1:] or None,
        channels=1 if true("@univariate") else number("@dimensions"),
        steps=number("@serieslength") if true("@equallength") else None,
    )


def _arff_header(lines: list[str]) -> _Header:
    types = [found[2].lower() for line in lines if (found := _ATTRIBUTE.match(line))] or [""]
    nested, last = any(kind.startswith("relational") for kind in types), types[-1]
    listed = re.findall(r"""'[^']*'|"[^"]*"|[^,\s][^,]*""", last[1:].rpartition("}")[0])
    return _Header(
        "@attribute series relational\n@data" if nested else "@data",
        labelled=last.startswith(("{", "string")),
        classes=[*_unquoted(listed)] if last.startswith("{") else None,
        steps=sum(kind.startswith(("numeric", "real", "integer")) for kind in types),
    )


def _unquoted(texts: Iterable[str]) -> Iterator[str]:
    return (text.strip().strip("'\"") for text in texts)


def _take_label(row: str, arff: bool, header: _Header) -> tuple[str, str]:
    """Returns the row with 0 for a label, and its own label."""
    mark, values, label = "," if arff else ":", row, ""
    if header.labelled:
        quoted = arff and _QUOTED_LAST.fullmatch(row)
        values, label = quoted.groups() if quoted else row.rpartition(mark)[::2]
    values = values.strip().replace('"', "'")
    return f"{values}{mark}0" if values else row, next(_unquoted([label]))


def _parse(
    path: Path, header: _Header, numbers: list[int], rows: list[str], earlier: list[Series]
) -> list[Series]:
    arff = path.suffix.lower() == ".arff"

    def parse(some: list[str]) -> list[Series]:
        # aeon would repeat a lone value to fill the first row's length.
        if arff and len({row.count(",") for row in some}) > 1:
            raise ValueError("it has another number of values than the rows before it")
        with tempfile.TemporaryDirectory() as temporary, np.errstate(over="ignore"):
            (clean := Path(temporary, "clean.ts")).write_text(
                "\n".join([header.for_aeon, *some]), "utf-8"
            )
            parsed = (load_from_arff_file if arff else load_from_ts_file)(str(clean))[0]
            series = [one.astype(np.float32) for one in parsed]
        if len(series) != len(some) or any(len(one) != len(series[0]) for one in earlier):
            raise ValueError("it has other channels than the rows before it")
        return series

    try:
        return parse(rows)
    except OSError, ValueError, IndexError:
        # aeon measures each row against the first.
        row, cause = first_bad_row(rows, lambda some: parse(rows[:1] + some))
        cause = cause.partition(" Saw ")[0].rpartition("clean.ts. ")[2].rstrip(".")
        cause = cause.replace(" in case 2", "")[:200]
        raise InputError(f"{path}, line {numbers[row]}: {cause}. Correct that line.") from None


def _check_row(place: str, header: _Header, series: Series, label: str | None) -> None:
    check_series(series, place)
    for what, stated, found in zip(
        ("channels", "steps"), (header.channels, header.steps), series.shape, strict=True
    ):
        if stated not in (None, found):
            raise InputError(
                f"{place}: it has {found} {what}, but the header says {stated}. Correct either."
            )
    if label is not None and (
        label in ("", "?") or (header.classes and label.lower() not in header.classes)
    ):
        raise InputError(
            f"{place}: the label {label[:20]} is not among those of the header. Correct either."
        )
