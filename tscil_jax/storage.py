"""How all that we store is packed, versioned, checked and replaced. Nothing is ever pickled."""

import contextlib
import hashlib
import json
import lzma
import os
import re
import uuid
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from compression import zstd
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs

from tscil_jax.errors import InputError

RECORD_VERSION = 1
"""The format version of the JSON files that runs, sweeps and models leave."""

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
        # Until its folder is synced, a power cut can undo the renaming. Windows cannot sync one.
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            stack.callback(os.close, folder := os.open(path.parent, os.O_RDONLY))
            os.fsync(folder)
    finally:
        partial.unlink(missing_ok=True)


def pack(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """Returns `value` as JSON, moving its arrays into `arrays`."""
    if isinstance(value, dict):
        return {"dict": {key: pack(item, arrays) for key, item in value.items()}}
    if isinstance(value, list | tuple):
        return {type(value).__name__: [pack(item, arrays) for item in value]}
    if not isinstance(value, np.ndarray | np.generic):
        return {"value": value}
    if value.size == 0:  # Orbax cannot store these.
        return {"empty": [list(value.shape), value.dtype.name]}
    name = str(len(arrays))
    arrays[name] = np.asarray(value)
    return {"array": name}


def unpack(packed: dict[str, Any], arrays: dict[str, np.ndarray]) -> Any:
    """Undoes `pack`."""
    ((kind, content),) = packed.items()
    if kind == "dict":
        return {key: unpack(item, arrays) for key, item in content.items()}
    if kind in ("list", "tuple"):
        items = [unpack(item, arrays) for item in content]
        return items if kind == "list" else tuple(items)
    if kind == "empty":
        return np.zeros(*content)
    return arrays[content] if kind == "array" else content


def read_record(path: Path) -> dict[str, Any] | None:
    """Returns a record, or None if the file is missing, damaged or not ours."""
    try:
        record = json.loads(path.read_bytes())
    except FileNotFoundError, NotADirectoryError, ValueError:
        return None
    if not isinstance(record, dict) or not isinstance(record.get("format_version"), int):
        return None
    check_version(record["format_version"], RECORD_VERSION, path)
    return record


def write_record(path: Path, record: dict[str, Any]) -> dict[str, Any]:
    """Writes a record whole or not at all, and returns what reading it gives."""
    text = json.dumps({"format_version": RECORD_VERSION} | record, indent=1)
    with replacing(path) as partial:
        partial.write_text(text + "\n")
    return json.loads(text)


def check_version(version: int, known: int, path: Path) -> None:
    """Refuses a file whose format version is past the `known` one."""
    if version > known:
        raise InputError(
            f"{path} has format version {version}, but this release reads up to {known}. "
            "Upgrade tscil_jax."
        )
