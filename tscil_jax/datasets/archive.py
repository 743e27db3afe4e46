"""Datasets of the UCR and UEA archives, which aeon lists.

Importing aeon takes seconds, so it happens only for a set that is not on disk.
"""

import contextlib
import functools
import importlib.util
import re
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
lazy from aeon.datasets.tsc_datasets import tsc_zenodo

from tscil_jax.datasets import zips
from tscil_jax.datasets.dataset import Dataset, Split
from tscil_jax.datasets.download import download, fetch_json
from tscil_jax.datasets.parsed import cached
from tscil_jax.errors import InputError
from tscil_jax.recordings.reader import read_recordings
from tscil_jax.storage import data_folder, replacing

UWAVE = "uwave"
ZENODO = "https://zenodo.org/api/records"

_UWAVE_SETS = tuple(f"UWaveGestureLibrary{axis}" for axis in "XYZ")
_UWAVE_SIZES = frozendict({"TRAIN": 896, "TEST": 3582})
_SPLITS = ("TRAIN", "TEST")
_REMEDY = "A file that you delete from the data folder is downloaded again."


def local_sets(source: Path | None = None) -> dict[str, Path]:
    """Returns the folder of each set that needs no download, by name. A user's copy wins."""
    if source:
        files = [*source.glob("*/*_TRAIN.ts"), *source.glob("*_TRAIN.ts")]
    else:
        spec = importlib.util.find_spec("aeon")
        bundled = [Path(spec.origin).parent / "datasets" / "data"] if spec and spec.origin else []
        files = [file for root in (*bundled, data_folder()) for file in root.glob("*/*_TRAIN.ts")]
    return {file.name.removesuffix("_TRAIN.ts"): file.parent for file in files}


def published_sets() -> dict[str, int]:
    """Returns the Zenodo record of each set in the archives, by name."""
    return tsc_zenodo


def load_archived(name: str, source: Path | None = None) -> Dataset:
    """Loads `uwave`, or one set by its name in any letter case.

    Args:
        name: Which one. The dataset is called so too.
        source: A folder with its files. Without one, what the data folder lacks is downloaded.
    """
    local = local_sets(source)
    if name == UWAVE:
        home = source or data_folder() / name
        folders = {m: local.get(m, home / m) if source else home / m for m in _UWAVE_SETS}
    else:
        member = spelling(name, local) or spelling(name, published_sets()) or name
        folders = {member: local.get(member, source or data_folder() / member)}
    files = {s: [folder / f"{m}_{s}.ts" for m, folder in folders.items()] for s in _SPLITS}
    if missing := [file for split in _SPLITS for file in files[split] if not file.is_file()]:
        if source:
            raise InputError(f"There is no file {missing[0]}. Add it, or leave data.source out.")
        _download(missing)
    train, test = (_stack(files[s], _UWAVE_SIZES[s] if name == UWAVE else None) for s in _SPLITS)
    y = np.concatenate([train.y, test.y])
    # The archives' classes go by their names in lower case, unless those would merge two.
    lower = np.strings.lower(y)
    y = _as_numbers(lower if len(np.unique(lower)) == len(np.unique(y)) else y)
    return Dataset(name, Split(train.x, y[: len(train.y)]), Split(test.x, y[len(train.y) :]))


def spelling(name: str, known: dict[str, Any]) -> str | None:
    """Returns the key of `known` that is `name` but for letter case."""
    return next((key for key in known if key.lower() == name.lower()), None)


def _download(files: list[Path]) -> None:
    try:
        for file in files:
            if not file.is_file():
                name = file.name.rpartition("_")[0]
                _fetch(name, [one for one in files if one.parent == file.parent])
    except (OSError, KeyError) as error:
        cause = f"the archive does not list {error}" if isinstance(error, KeyError) else error
        missing = "".join(f"\n  {file}" for file in files if not file.is_file())
        raise InputError(
            f"{name} is not in {file.parent} and could not be downloaded: {cause}\n"
            "Get these files from timeseriesclassification.com and put them here, or set "
            f"TSCIL_DATA to a folder that holds them:{missing}"
        ) from error


def _fetch(name: str, files: list[Path]) -> None:
    """Gets a set's files from its record, which holds them loose or in one zip archive."""
    # Zenodo has two spellings of a record. Its sums are MD5 in both.
    entries = fetch_json(f"{ZENODO}/{published_sets()[name]}")["files"]
    listed = {entry.get("key") or entry["filename"]: entry for entry in entries}

    def get(target: Path) -> None:
        links, checksum = (listed[target.name][key] for key in ("links", "checksum"))
        url = links.get("self") or links["download"]
        download(url, "md5:" + checksum.removeprefix("md5:"), target)

    if f"{name}.zip" not in listed or all(file.name in listed for file in files):
        for file in files:
            get(file)
        return
    files[0].parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=files[0].parent) as folder:
        get(packed := Path(folder, f"{name}.zip"))
        with zips.opened([packed], rf"({re.escape(name.lower())}_(?:train|test)\.ts)") as members:
            for file in files:
                with replacing(file) as partial:
                    partial.write_bytes(members[file.name.lower(),].read())


def _stack(files: list[Path], size: int | None) -> Split:
    """Joins files that hold other channels of the same recordings."""
    channels = [
        Split(*cached([file], "ts, as written", functools.partial(_read, file))) for file in files
    ]
    for file, channel in zip(files, channels, strict=True):
        if size and len(channel.y) != size:
            raise InputError(f"{file} has {len(channel.y)} series, not {size}. {_REMEDY}")
        if channel.x.shape != channels[0].x.shape or (channel.y != channels[0].y).any():
            raise InputError(
                f"{file} and {files[0]} differ in their labels or lengths, so they are not "
                "channels of the same recordings. Replace them with the archive's files."
            )
    return Split(np.concatenate([c.x for c in channels], axis=1), channels[0].y)


def _as_numbers(labels: np.ndarray) -> np.ndarray:
    """Turns labels into whole numbers if that loses nothing, so that they sort as numbers."""
    with contextlib.suppress(ValueError), np.errstate(invalid="ignore"):
        numbers = labels.astype(float)
        whole = numbers.astype(int)
        if (whole == numbers).all() and len(np.unique(whole)) == len(np.unique(labels)):
            return whole
    return labels


def _read(file: Path) -> Split:
    """Reads a `.ts` file. Shorter series end in NaN, and labels are text."""
    try:
        recordings = read_recordings(file)
    except InputError as error:
        raise InputError(f"{error} {_REMEDY}") from error
    return Split(recordings.dense(), recordings.y.astype(str))
