"""The four wearable-sensor benchmarks, from their publishers' files to labelled windows."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from tscil_jax.datasets.splits import random_quarter
from tscil_jax.datasets.table import read_table
from tscil_jax.datasets.zips import Files
from tscil_jax.errors import InputError


class Windows(NamedTuple):
    """A copy's windows, with the paper's split.

    Attributes:
        x: The series.
        y: Their activities.
        subject: Whom they were recorded from.
        test: Which ones the paper's split tests on.
        partial: What the copy holds of the published data, or nothing if that is all.
    """

    x: Float[np.ndarray, "samples channels time"]
    y: Shaped[np.ndarray, "samples"]
    subject: Int[np.ndarray, "samples"]
    test: Bool[np.ndarray, "samples"]
    partial: str


@dataclasses.dataclass(frozen=True, kw_only=True)
class Benchmark:
    """Where a benchmark is published, how it is read, and how the paper streams it.

    Attributes:
        url: The publisher's archive.
        sha256: That archive's sum.
        pattern: What the paths of its files end in, in lower case.
        example: One such path.
        read: From those files to windows.
        activities: The name of each label.
        by_subject: Whether the paper's split already keeps subjects apart.
        tuning_classes: How many classes the paper sets aside for tuning.
        pca: How many channels the paper reduces it to, or 0.
    """

    url: str
    sha256: str
    pattern: str
    example: str
    read: Callable[..., Windows]
    activities: dict[Any, str]
    by_subject: bool = False
    tuning_classes: int = 6
    pca: int = 0


def _names(labels: Any, names: str) -> dict[Any, str]:
    return dict(zip(labels, names.split(", "), strict=True))


_HAR = _names(range(1, 7), "walking, upstairs, downstairs, sitting, standing, lying")
_HAR_CHANNELS = [f"{s}_{axis}" for s in ("total_acc", "body_acc", "body_gyro") for axis in "xyz"]
_DSA = _names(
    (*range(1, 16), 17, 18, 19),
    "sitting, standing, lying on back, lying on side, upstairs, downstairs, still in lift, "
    "moving in lift, walking, flat treadmill, inclined treadmill, running, stepper, cross trainer, "
    "cycling flat, rowing, jumping, basketball",
)
_WISDM = _names(
    "ABCDEFGHIJKLMOPQRS",
    "walking, jogging, stairs, sitting, standing, typing, teeth, soup, chips, pasta, drinking, "
    "sandwich, kicking, catch, dribbling, writing, clapping, folding",
)
_PAMAP2 = _names(
    (*range(1, 8), 12, 13, 16, 17, 24),
    "lying, sitting, standing, walking, running, cycling, Nordic walking, upstairs, downstairs, "
    "vacuuming, ironing, rope jumping",
)
# Each of three sensors has 17 columns: a temperature, 12 of motion, and 4 that are invalid.
_PAMAP2_CHANNELS = [start + offset for start in (4, 21, 38) for offset in range(12)]


def read_uci_har(files: Files) -> Windows:
    """Stacks the nine inertial signals. The publisher's split keeps subjects apart."""
    parts = []
    for split in ("train", "test"):
        for name in ("y", "subject", *_HAR_CHANNELS):
            if (name, split) not in files:
                raise InputError(
                    f"The copy of UCI-HAR that holds {next(iter(files.values())).name} lacks "
                    f"{name}_{split}.txt. Add it from the publisher's archive."
                )
        labels, subjects = (read_table(files[name, split], 1) for name in ("y", "subject"))
        y = labels.values[:, 0]
        labels.require(np.isin(y, list(_HAR)), "the activity is not a number from 1 to 6")
        signals = [read_table(files[name, split], 128) for name in _HAR_CHANNELS]
        for table in (subjects, *signals):
            table.require_rows(len(y), f"y_{split}.txt has")
        x = np.stack([table.values for table in signals], axis=1, dtype=np.float32)
        parts.append((x, y, subjects.values[:, 0], np.full(len(y), split == "test")))
    x, y, subject, test = map(np.concatenate, zip(*parts, strict=True))
    return Windows(x, y.astype(int), subject.astype(int), test, _part(len(y), 10_299, "windows"))


def read_dsa(files: Files) -> Windows:
    """Takes each segment as a window, for every activity but the 16th."""
    kept = {key: file for key, file in files.items() if int(key[0]) in _DSA}
    x = np.empty((len(kept), 45, 125), np.float32)
    for row, file in enumerate(kept.values()):
        table = read_table(file, 45)
        table.require_rows(125, "a segment has")
        x[row] = table.values.T
    y, subject, _ = np.array(list(kept), int).reshape(-1, 3).T
    return Windows(x, y, subject, random_quarter(y, "DSA"), _part(len(y), 8640, "segments"))


def read_wisdm(files: Files, pad_last: bool = False) -> Windows:
    """Cuts each subject's activity into windows of 200 steps of the phone's accelerometer.

    Args:
        files: One for each subject.
        pad_last: Whether an incomplete last window is filled with zeros, and not dropped.
    """
    numbers = {case(letter): ord(letter) for letter in _WISDM for case in (str.upper, str.lower)}
    windows = []
    for (subject,), file in files.items():
        table = read_table(file, 6, converters={1: lambda text: numbers.get(text, 0)})
        table.require(table.values[:, 0] == int(subject), f"the subject is not {subject}")
        table.require(table.values[:, 1] > 0, "the activity is not A to M or O to S")
        for letter in _WISDM:
            steps = table.values[table.values[:, 1] == ord(letter), 3:]
            steps = np.pad(steps, [(0, -len(steps) % 200 * pad_last), (0, 0)])
            windows += [(x, letter, int(subject)) for x in _slide(steps, 200, 200)]
    x, y, subjects = _stack(windows, files)
    partial = _part(len(np.unique(subjects)), 51, "subjects")
    return Windows(x, y, subjects, random_quarter(y, "WISDM"), partial)


def read_pamap2(files: Files) -> Windows:
    """Cuts windows of 170 steps at 33 Hz, half overlapping, from the 36 motion channels.

    The last quarter of each subject's activity is for testing. No window crosses that border, nor
    a pause in the activity.
    """
    windows = []
    for (subject,), file in files.items():
        table = read_table(file, 54, gaps=True)
        activity = table.values[:, 1]
        table.require(np.isin(activity, range(25)), "the activity is not a number from 0 to 24")
        for label in _PAMAP2:
            rows = np.flatnonzero(activity == label)
            for test, side in enumerate(np.split(rows, [3 * len(rows) // 4])):
                for bout in np.split(side, np.flatnonzero(np.diff(side) > 1) + 1):
                    steps = table.values[bout[::3]][:, _PAMAP2_CHANNELS]
                    windows += [(x, label, int(subject), test > 0) for x in _slide(steps, 170, 85)]
    x, y, subjects, tested = _stack(windows, files)
    # Subject 109 did little, so a whole copy is told by its files.
    return Windows(x, y, subjects, tested, _part(len(files), 9, "subjects"))


def _slide(steps: Float[np.ndarray, "time channels"], size: int, stride: int) -> Iterator[Any]:
    for start in range(0, len(steps) - size + 1, stride):
        if not np.isnan(window := steps[start : start + size]).all():
            yield window.T.astype(np.float32)


def _stack(windows: list[Any], files: Files) -> list[np.ndarray]:
    if not windows:
        raise InputError(
            f"{next(iter(files.values())).name} and the files beside it hold no activity as long "
            "as a window. Replace them with the publisher's."
        )
    return [np.ascontiguousarray(column) for column in zip(*windows, strict=True)]


def _part(found: int, published: int, unit: str) -> str:
    return "" if found == published else f"{found:,} of {published:,} {unit}"


_UCI = "https://archive.ics.uci.edu/static/public"

BENCHMARKS = frozendict(
    {
        "uci_har": Benchmark(
            url=f"{_UCI}/240/human+activity+recognition+using+smartphones.zip",
            sha256="c00b803081a5c797cd5e4b83700a9810b38d53d9d84e01917e090e1fdbc81031",
            pattern=rf"(y|subject|{'|'.join(_HAR_CHANNELS)})_(train|test)\.txt",
            example="UCI HAR Dataset/train/y_train.txt",
            read=read_uci_har,
            activities=_HAR,
            by_subject=True,
            tuning_classes=0,
        ),
        "pamap2": Benchmark(
            url=f"{_UCI}/231/pamap2+physical+activity+monitoring.zip",
            sha256="76b3580bd5a804121f507717cb498c66a312ef5c774f4a78ac470e6558add352",
            pattern=r"protocol/subject(10\d)\.dat",
            example="PAMAP2_Dataset/Protocol/subject101.dat",
            read=read_pamap2,
            activities=_PAMAP2,
            pca=12,
        ),
        "dsa": Benchmark(
            url=f"{_UCI}/256/daily+and+sports+activities.zip",
            sha256="f42ad7744ecf14151c9fa3a86dfb5b24de9d7cb7ffe956ef5de242983459c77e",
            pattern=r"a(\d\d)/p(\d)/s(\d\d)\.txt",
            example="data/a01/p1/s01.txt",
            read=read_dsa,
            activities=_DSA,
            pca=15,
        ),
        "wisdm": Benchmark(
            url=f"{_UCI}/507/wisdm+smartphone+and+smartwatch+activity+and+biometrics+dataset.zip",
            sha256="6e0147f181d8f5275918db65eeb9dc842a0185d37cb6b2f30cbf74ee6e205469",
            pattern=r"data_(\d{4})_accel_phone\.txt",
            example="wisdm-dataset/raw/phone/accel/data_1600_accel_phone.txt",
            read=read_wisdm,
            activities=_WISDM,
        ),
    }
)
