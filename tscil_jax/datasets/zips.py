"""Finds a benchmark's files in a folder or in the publisher's archive.

Archives are read where they lie and never unpacked, so no name inside one becomes a path.
"""

import contextlib
import errno
import os
import re
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, NamedTuple

from tscil_jax.errors import InputError
from tscil_jax.storage import DAMAGED

MAX_FILE_BYTES = 2**31
"""The most that one file may hold."""

MAX_COPY_BYTES = 2**33
"""The most that a copy's files, or those of one archive, may hold in all."""


class File(NamedTuple):
    """One file of a copy: what messages call it, its size, and a way to get its bytes."""

    name: str
    size: int
    read: Callable[[], bytes]


type Files = dict[tuple[str, ...], File]
"""A copy's files, by what the groups of a pattern match in their paths, in lower case."""


def locate(source: Path, pattern: str) -> list[Path]:
    """Returns the files below `source` whose paths end in `pattern`, or else its zip archives."""
    tree = os.walk(source, followlinks=True)
    below = sorted(Path(folder, name) for folder, _, names in tree for name in names)
    loose = [path for path in below if _key(path.as_posix(), pattern)]
    archives = [source] if source.is_file() else [p for p in below if _is_archive(p.as_posix())]
    _check_size(str(source), sum(p.stat().st_size for p in loose or archives), MAX_COPY_BYTES)
    return loose or archives


@contextlib.contextmanager
def opened(paths: list[Path], pattern: str) -> Iterator[Files]:
    """Yields the files that `locate` found, or those in its archives, sorted by their keys."""
    files: Files = {}
    with contextlib.ExitStack() as stack:
        for path in paths:
            found: Iterator[tuple[tuple[str, ...], File]]
            if key := _key(path.as_posix(), pattern):
                found = iter([(key, File(str(path), path.stat().st_size, path.read_bytes))])
            else:
                found = _members(str(path), stack.enter_context(path.open("rb")), pattern, stack)
            for key, file in found:
                if key in files:
                    raise InputError(
                        f"{files[key].name} and {file.name} are two copies of one file. Remove "
                        "one, or point data.source at the copy to use."
                    )
                _check_size(file.name, file.size, MAX_FILE_BYTES)
                files[key] = file
        _check_size(str(paths[0].parent), sum(f.size for f in files.values()), MAX_COPY_BYTES)
        yield dict(sorted(files.items()))


def _members(
    name: str, stream: IO[bytes], pattern: str, stack: contextlib.ExitStack, nested: bool = False
) -> Iterator[tuple[tuple[str, ...], File]]:
    with _intact(name):
        archive = stack.enter_context(zipfile.ZipFile(stream))
    _check_size(name, sum(member.file_size for member in archive.infolist()), MAX_COPY_BYTES)
    for member in archive.infolist():
        inner = f"{name}/{member.filename}"

        def read(member: zipfile.ZipInfo = member, inner: str = inner) -> bytes:
            with _intact(inner):
                return archive.read(member)

        if key := _key(member.filename, pattern):
            yield key, File(inner, member.file_size, read)
        elif _is_archive(member.filename) and not nested:
            _check_size(inner, member.file_size, MAX_FILE_BYTES)
            # Seeking in a compressed member starts it over, so the inner archive gets a file.
            copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            with _intact(inner), archive.open(member) as packed:
                shutil.copyfileobj(packed, copy)
            yield from _members(inner, copy, pattern, stack, nested=True)


@contextlib.contextmanager
def _intact(name: str) -> Iterator[None]:
    try:
        yield
    except DAMAGED as error:
        if getattr(error, "errno", None) == errno.ENOSPC:
            raise
        raise InputError(
            f"{name} is cut short, damaged or no zip archive ({error}). Replace the archive, or "
            "delete it from the data folder to have it downloaded again."
        ) from error


def _key(path: str, pattern: str) -> tuple[str, ...] | None:
    match = re.search(f"(?:^|/){pattern}$", path.replace("\\", "/").lower())
    return match.groups("") if match else None


def _is_archive(path: str) -> bool:
    # macOS puts a `._` file of attributes beside each file that it packs.
    return path.lower().endswith(".zip") and not path.rpartition("/")[2].startswith(".")


def _check_size(name: str, size: int, limit: int) -> None:
    if size > limit:
        raise InputError(
            f"{name} holds {size / 2**30:.1f} GiB, past the limit of {limit // 2**30} GiB and more "
            "than the published data. Replace it with the publisher's."
        )
