"""Reads a user's `.npz` file."""

import zipfile
import zlib
from pathlib import Path

import numpy as np

from tscil_jax.data.dataset import Split, make_split
from tscil_jax.errors import InputError

MAX_BYTES = 2**34
"""The most that a file's arrays may unpack to."""

_HOW = "Save it with numpy.savez(path, X=series, y=labels), where X is (samples, channels, time)."


def read_npz(path: Path) -> Split:
    """Reads the arrays `X` and `y`, in either letter case. It never unpickles."""
    if not path.is_file():
        raise InputError(f"There is no file {path}. {_HOW}")
    try:
        with zipfile.ZipFile(path) as archive:
            x, y = (_read_array(archive, name) for name in ("X", "y"))
    except (
        ValueError,
        EOFError,
        RuntimeError,
        MemoryError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise InputError(f"{path} cannot be read as an .npz file: {error}. {_HOW}") from error
    return make_split(x, y, str(path))


def _read_array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
    member = members.get(name) or members.get(name.swapcase())
    if member is None:
        raise ValueError(f"it has no array {name!r}, only {list(members)[:10]}")
    if member.file_size > MAX_BYTES:
        raise ValueError(f"{name} unpacks to more than the limit of {MAX_BYTES // 2**30} GiB")
    with archive.open(member) as file:
        try:
            return np.lib.format.read_array(file, allow_pickle=False)
        except ValueError as error:
            if "allow_pickle" not in str(error):
                raise
            remedy = "Pad series with NaN to one length" if name == "X" else "Use y.astype(str)"
            raise ValueError(
                f"{name} holds Python objects, and unpickling them could run code. {remedy}"
            ) from error
