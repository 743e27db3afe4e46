"""Datasets of the UCR archive, parsed and downloaded by aeon.

Importing aeon takes seconds, so it happens only for a file that was not parsed before.
"""

import contextlib
import dataclasses
import http.client
import importlib.util
import logging
import os
import tempfile
from pathlib import Path

import numpy as np

from tscil_jax.data.dataset import Dataset, Split, make_split
from tscil_jax.data.npz import read_npz
from tscil_jax.errors import InputError, check_choice
from tscil_jax.files import cache_folder, digest_files, replacing

_SPLITS = ("TRAIN", "TEST")
_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Archived:
    """A dataset whose channels are archive sets.

    Attributes:
        sets: The sets, in channel order.
        sizes: The training and test sizes, which show up a file that was cut short.
        bundled: Whether aeon ships it.
    """

    sets: tuple[str, ...]
    sizes: tuple[int, int]
    bundled: bool = False


DATASETS = {
    "uwave": Archived(tuple(f"UWaveGestureLibrary{axis}" for axis in "XYZ"), (896, 3582)),
    "osuleaf": Archived(("OSULeaf",), (200, 242), bundled=True),
}


def data_folder() -> Path:
    """Returns `$TSCIL_DATA`, by default `data` in the cache folder."""
    return Path(os.environ.get("TSCIL_DATA") or cache_folder() / "data").expanduser()


def load_archived(name: str) -> Dataset:
    """Loads one of `DATASETS`, downloading the sets that the data folder lacks."""
    check_choice("data.name", name, DATASETS)
    archived = DATASETS[name]
    folder = _bundled_folder() if archived.bundled else data_folder() / name
    for member in archived.sets:
        if not all(_file(folder, member, split).is_file() for split in _SPLITS):
            _download(archived, member, folder)
    splits = []
    for split, size in zip(_SPLITS, archived.sizes, strict=True):
        files = [_file(folder, member, split) for member in archived.sets]
        channels = [_read_ts(file, size) for file in files]
        for file, channel in zip(files, channels, strict=True):
            if channel.x.shape != channels[0].x.shape or (channel.y != channels[0].y).any():
                raise InputError(
                    f"{file} and {files[0]} differ in their labels or lengths, so they are not "
                    "channels of the same recordings. Replace them with the archive's files."
                )
        splits.append(Split(np.concatenate([c.x for c in channels], axis=1), channels[0].y))
    return Dataset(name, *splits)


def _file(folder: Path, member: str, split: str) -> Path:
    return folder / member / f"{member}_{split}.ts"


def _bundled_folder() -> Path:
    spec = importlib.util.find_spec("aeon")
    if spec is None or spec.origin is None:
        raise InputError("This dataset comes with aeon. Run: pip install aeon")
    return Path(spec.origin).parent / "datasets" / "data"


def _download(archived: Archived, member: str, folder: Path) -> None:
    from aeon.datasets import load_classification

    _log.info("Downloading %s to %s", member, folder)
    try:
        (folder / member).mkdir(parents=True, exist_ok=True)
        # aeon writes in place and does not notice a broken transfer, so check before keeping it.
        with tempfile.TemporaryDirectory(dir=folder, prefix=".download-") as temporary:
            load_classification(member, split="train", extract_path=temporary)
            for split, size in zip(_SPLITS, archived.sizes, strict=True):
                _read_ts(_file(Path(temporary), member, split), size)
            for split in _SPLITS:
                if not _file(folder, member, split).exists():
                    _file(Path(temporary), member, split).replace(_file(folder, member, split))
    except (OSError, ValueError, http.client.HTTPException) as error:
        wanted = (_file(folder, name, split) for name in archived.sets for split in _SPLITS)
        missing = "".join(f"\n  {file}" for file in wanted if not file.is_file())
        raise InputError(
            f"{member} is not in {folder} and could not be downloaded: {error}\n"
            "Get these files from timeseriesclassification.com and put them here, or set "
            f"TSCIL_DATA to a folder that holds {folder.name}/:{missing}"
        ) from error


def _read_ts(file: Path, size: int) -> Split:
    cache = cache_folder() / "parsed" / f"{digest_files(file)}.npz"
    with contextlib.suppress(InputError):
        return read_npz(cache)

    from aeon.datasets import load_from_ts_file

    try:
        # aeon takes a blank line for a series without channels.
        lines = filter(str.strip, file.read_text("utf-8-sig").splitlines())
        with tempfile.TemporaryDirectory() as temporary:
            (clean := Path(temporary, "clean.ts")).write_text("\n".join(lines), "utf-8")
            x, y = load_from_ts_file(str(clean))
        if len(y) != size:
            raise ValueError(f"it has {len(y)} series, not {size}")
        # These sets number their classes, and numbers should sort as numbers.
        split = make_split(np.asarray(x), y.astype(float).astype(int), str(file))
    except (OSError, ValueError, IndexError) as error:
        raise InputError(
            f"{file} is damaged: {str(error).rstrip('.')}. Delete it to have it downloaded again."
        ) from error
    with replacing(cache) as partial:
        np.savez(partial, X=split.x, y=split.y)
    return split
