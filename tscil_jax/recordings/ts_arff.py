"""Reads `.ts` and `.arff` files, whose headers are tags that start with @."""

import dataclasses
import io
import itertools
import re
from collections.abc import Iterable, Iterator

import numpy as np

from tscil_jax.errors import InputError
from tscil_jax.recordings.collection import Recordings, Sensor, Series, check_series
from tscil_jax.recordings.description import Description, Role, Verdict
from tscil_jax.recordings.labels import from_text
from tscil_jax.recordings.sources import Source
from tscil_jax.recordings.table import Column, Table, encode

_ATTRIBUTE = re.compile(r"""@attribute\s+('[^']*'|"[^"]*"|[^\s{]+)\s*(.*)""", re.IGNORECASE)
_QUOTED_LAST = re.compile(r"""(.*),\s*('[^']*'|"[^"]*")""")
_PAIR = r"\(([^()]*),([^(),]*)\)"


@dataclasses.dataclass(frozen=True)
class _Header:
    """What a header promises of each row."""

    labelled: bool
    classes: list[str] | None = None
    channels: int | None = None
    steps: int | None = None
    equal: bool = True
    stamped: bool = False


def read_tagged(
    source: Source, encoding: str, labelled: bool
) -> Recordings | tuple[Table, Description]:
    """Reads series that may differ in length, and have `?` for a missing value.

    Returns:
        The series, or if their values have time stamps, a long table with its description.
    """
    path, arff = source.path, source.format == ".arff"
    series: list[Series] = []
    labels, numbers, stamps = [], [], []
    with source.open() as stream:
        # Some of the archives' files have Latin-1 in their comments.
        file = io.TextIOWrapper(stream, encoding or "utf-8-sig", errors="backslashreplace")
        stripped = ((n, line.strip()) for n, line in enumerate(file, 1))
        lines = ((n, line) for n, line in stripped if line and line[0] not in "#%")
        tags = [line for _, line in itertools.takewhile(lambda x: x[1].lower() != "@data", lines)]
        header = _arff_header(tags) if arff else _ts_header(tags, str(path))
        for number, row in lines:
            if labelled and not header.labelled:
                raise InputError(f"{path} must have class labels, but its header declares none.")
            values, label = _take_label(row, arff, header)
            place = f"{path}, line {number}"
            try:
                times, one = _parse_pairs(values) if header.stamped else ([], _parse(values, arff))
            except ValueError as error:
                raise InputError(f"{place}: {str(error)[:200]}. Correct that line.") from None
            _check_row(place, header, one, series[:1], label if labelled else None)
            series.append(one)
            labels.append(label)
            numbers.append(number)
            stamps += times
    if not series:
        raise InputError(f"{path} has no @data line with series below it. Save it again.")
    if header.stamped:
        return _as_table(str(path), series, labels, numbers, stamps)
    distinct, places = np.unique(np.array(labels, object), return_inverse=True)
    y = from_text(distinct.tolist(), str(path))[places] if labelled else None
    return Recordings(str(path), series, Sensor(len(series[0])), y)


def _as_table(
    name: str, series: list[Series], labels: list[str], lines: list[int], stamps: list[str]
) -> tuple[Table, Description]:
    own = np.repeat(np.arange(len(series)), [one.shape[1] for one in series])
    columns = [
        (Column("id", own), Role.ID),
        (Column("label", encode([labels], [own])), Role.LABEL),
        (Column("time", encode([stamps], [np.arange(len(own))])), Role.CLOCK),
        *((Column(f"channel {n}", row), Role.CHANNEL) for n, row in enumerate(np.hstack(series))),
    ]

    def place(row: int) -> str:
        return f"{name}, line {lines[own[row]]}"

    table = Table(name, ".ts with time stamps", [c for c, _ in columns], len(own), place, "none")
    verdicts = (Verdict(column.name, role, "the format says so") for column, role in columns)
    return table, Description(table.dialect, tuple(verdicts))


def _ts_header(lines: list[str], path: str) -> _Header:
    tags = {tag: words for tag, *words in (line.lower().split() for line in lines)}

    def true(tag: str) -> bool:
        return tags.get(tag, [])[:1] == ["true"]

    def number(tag: str) -> int | None:
        return next((int(word) for word in tags.get(tag, []) if word.isdecimal()), 0) or None

    if true("@targetlabel"):
        raise InputError(f"{path} must have class labels, but it is for regression.")
    equal = true("@equallength") and not true("@timestamps")
    return _Header(
        labelled=true("@classlabel"),
        classes=tags.get("@classlabel", [])[1:] or None,
        channels=1 if true("@univariate") else number("@dimensions"),
        steps=number("@serieslength") if equal else None,
        equal=equal,
        stamped=true("@timestamps"),
    )


def _arff_header(lines: list[str]) -> _Header:
    types = [found[2].lower() for line in lines if (found := _ATTRIBUTE.match(line))] or [""]
    last = types[-1]
    listed = re.findall(r"""'[^']*'|"[^"]*"|[^,\s][^,]*""", last[1:].rpartition("}")[0])
    return _Header(
        labelled=last.startswith(("{", "string")),
        classes=[*_unquoted(listed)] if last.startswith("{") else None,
        steps=sum(kind.startswith(("numeric", "real", "integer")) for kind in types),
    )


def _unquoted(texts: Iterable[str]) -> Iterator[str]:
    return (text.strip().strip("'\"") for text in texts)


def _take_label(row: str, arff: bool, header: _Header) -> tuple[str, str]:
    """Returns the row without its label, and the label."""
    mark, values, label = "," if arff else ":", row, ""
    if header.labelled:
        quoted = arff and _QUOTED_LAST.fullmatch(row)
        values, label = quoted.groups() if quoted else row.rpartition(mark)[::2]
    return values.strip() or row, next(_unquoted([label]))


def _numbers(cells: list[str]) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.array(cells, float).astype(np.float32)


def _parse(values: str, arff: bool) -> Series:
    # In an .arff, channels stand in one quoted cell, with a backslash and n between them.
    texts = values.strip("'\"").split("\\n") if arff else values.split(":")
    channels = [_numbers(text.replace("?", "nan").split(",")) for text in texts]
    if len(lengths := dict.fromkeys(map(len, channels))) > 1:
        raise ValueError(f"it has channels of {' and '.join(map(str, lengths))} steps")
    return np.array(channels)


def _parse_pairs(values: str) -> tuple[list[str], Series]:
    """Returns all the stamps of a row, and each channel's values at them."""
    texts = re.split(r"(?<=\))\s*:", values)
    if any(re.sub(_PAIR, "", text).strip(", ") for text in texts):
        raise ValueError("it must hold pairs of a time and a value, as in (0.5,1.2),(1.0,1.3)")
    channels = [{t.strip(): v for t, v in re.findall(_PAIR, text)} for text in texts]
    stamps = [*dict.fromkeys(itertools.chain(*channels))]
    cells = [
        [channel.get(stamp, "?").replace("?", "nan") for stamp in stamps] for channel in channels
    ]
    return stamps, np.array([*map(_numbers, cells)])


def _check_row(
    place: str, header: _Header, series: Series, first: list[Series], label: str | None
) -> None:
    check_series(series, place)
    for axis, (what, stated) in enumerate((("channels", header.channels), ("steps", header.steps))):
        found = series.shape[axis]
        if stated not in (None, found):
            raise InputError(
                f"{place}: it has {found} {what}, but the header says {stated}. Correct either."
            )
        if first and found != first[0].shape[axis] and (header.equal or not axis):
            raise InputError(
                f"{place}: it has {found} {what}, and the first series {first[0].shape[axis]}. "
                "Correct that line."
            )
    if label is not None and (
        label in ("", "?") or (header.classes and label.lower() not in header.classes)
    ):
        raise InputError(
            f"{place}: the label {label[:20]} is not among those of the header. Correct either."
        )
