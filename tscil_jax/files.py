"""Where caches live, and how files are identified and replaced."""

import contextlib
import hashlib
import lzma
import os
import re
import uuid
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from compression import zstd
from pathlib import Path

import numpy as np
import platformdirs

DAMAGED = (
    *(ValueError, EOFError, RuntimeError, OSError),
    *(zipfile.BadZipFile, zlib.error, lzma.LZMAError, zstd.ZstdError),
)
"""What unpacking raises on damage. Each codec has its own error, and bzip2's is an OSError."""


def cache_folder() -> Path:
    """Returns `$TSCIL_CACHE`, by default `tscil_jax` in the user's cache folder."""
    folder = os.environ.get("TSCIL_CACHE") or platformdirs.user_cache_dir("tscil_jax")
    return Path(folder).expanduser()


def data_folder() -> Path:
    """Returns `$TSCIL_DATA`, by default `data` in the cache folder."""
    return Path(os.environ.get("TSCIL_DATA") or cache_folder() / "data").expanduser()


def file_name(*words: str) -> str:
    """Joins words into a name that any file system takes."""
    return re.sub(r"[^A-Za-z0-9_.=-]+", "_", "-".join(words)).strip("_")[:80]


def digest_files(*paths: Path) -> str:
    """Returns one SHA-256 over the files' contents, whatever their names."""
    total = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            total.update(hashlib.file_digest(file, "sha256").digest())
    return total.hexdigest()


def checksum(arrays: Mapping[str, np.ndarray], note: str = "") -> int:
    """Returns a CRC of named arrays and a note, to tell whether storage damaged them."""
    total = zlib.crc32(note.encode())
    for name, array in sorted(arrays.items()):
        total = zlib.crc32(f"{name} {array.dtype.name} {array.shape}".encode(), total)
        total = zlib.crc32(np.ravel(array).view(np.uint8).data, total)
    return total


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a temporary path that becomes `path` on success, so no reader sees half a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.stem}.{uuid.uuid4().hex}.partial{path.suffix}")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
