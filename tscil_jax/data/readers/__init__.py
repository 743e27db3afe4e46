"""Reads users' files of recordings, whatever their format."""

import dataclasses
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tscil_jax.data.readers.npz import read_npz
from tscil_jax.data.readers.reading import Reading
from tscil_jax.data.readers.tagged import read_tagged
from tscil_jax.data.readers.tracks import Tracks, cut
from tscil_jax.data.recordings import MAX_BYTES, Recordings, Sensor
from tscil_jax.errors import InputError, as_text
lazy from tscil_jax.data.readers.tables import read_table

SUFFIXES = (".npz", ".ts", ".arff", ".csv", ".tsv", ".txt", ".parquet")


def read_recordings(path: str | os.PathLike[str], **options: Any) -> Recordings:
    """Reads a file of labelled series, or cuts a labelled recording into windows.

    Args:
        path: A file whose name ends in one of `SUFFIXES`.
        **options: Fields of `Reading`, such as `window` and `stride`.

    Raises:
        InputError: Naming the file, the place and the cause.
    """
    return read(Path(as_text("path", path)).expanduser(), Reading(**options))


def read(
    path: Path, reading: Reading, like: Sensor | None = None, *, labelled: bool = True
) -> Recordings:
    """Reads a file.

    Args:
        path: The file.
        reading: What the user says about it.
        like: The channels, rate and windows that the result must have.
        labelled: Whether labels are needed. If not, they are not looked at.
    """
    suffix = path.suffix.lower()
    if not path.is_file():
        raise InputError(f"{path} is a folder." if path.is_dir() else f"There is no file {path}.")
    if suffix not in SUFFIXES:
        raise InputError(f"{path} is of no known format. Save it as one of {', '.join(SUFFIXES)}.")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is past the limit of {MAX_BYTES // 2**30} GiB. Split it.")
    if not path.stat().st_size:
        raise InputError(f"{path} is empty. Save the recordings again.")
    if suffix == ".npz":
        tracks = Tracks(read_npz(path, labelled, check_axes=like is None))
    elif suffix in (".ts", ".arff"):
        tracks = Tracks(read_tagged(path, labelled))
    else:
        tracks = read_table(path, reading, like, labelled)
    if like is not None:
        tracks = dataclasses.replace(tracks, whole=tracks.whole.with_channels_of(like))
    return dataclasses.replace(cut(tracks, reading, like), columns=reading.columns)


def find_files(paths: Iterable[Path]) -> list[Path]:
    """Replaces each folder by the files of recordings in and below it, in order of name."""
    files = []
    for path in paths:
        found = [path]
        if path.is_dir():
            # A folder's .txt is usually a note, and a name that starts with . or ~$ a leftover.
            found = sorted(
                file
                for file in path.rglob("*")
                if file.suffix.lower() in set(SUFFIXES) - {".txt"}
                and not any(part.startswith((".", "~$")) for part in file.relative_to(path).parts)
                and file.is_file()
            )
            if not found:
                raise InputError(f"The folder {path} has no file of recordings, such as a .csv.")
        files += found
    return files
