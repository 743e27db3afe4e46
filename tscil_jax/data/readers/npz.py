"""Reads a user's `.npz` file."""

import zipfile
from pathlib import Path

import numpy as np

from tscil_jax.data.recordings import MAX_BYTES, Recordings, from_arrays
from tscil_jax.errors import InputError
from tscil_jax.files import DAMAGED

_HOW = "Save it with numpy.savez(path, X=series, y=labels), where X is (samples, channels, time)."


def read_npz(path: Path, labelled: bool = True, *, check_axes: bool = True) -> Recordings:
    """Reads the arrays `X`, `y` and any `channels`, in any letter case. It never unpickles."""
    try:
        with zipfile.ZipFile(path) as archive:
            x = _read_array(archive, "X")
            y = _read_array(archive, "y") if labelled else None
            named = "channels.npy" in map(str.lower, archive.namelist())
            names = _read_array(archive, "channels").astype(str).ravel().tolist() if named else []
    except (*DAMAGED, MemoryError) as error:
        raise InputError(f"{path} cannot be read as an .npz file: {error}. {_HOW}") from error
    return from_arrays(x, y, source=str(path), names=tuple(names) or None, check_axes=check_axes)


def _read_array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
    member = members.get(name) or members.get(name.swapcase()) or members.get(name.title())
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
            remedy = (
                "Pad series with NaN to one length" if name == "X" else f"Use {name}.astype(str)"
            )
            raise ValueError(
                f"{name} holds Python objects, and unpickling them could run code. {remedy}"
            ) from error
