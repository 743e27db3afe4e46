"""Reads a user's `.npz` file."""

import dataclasses
import zipfile

import numpy as np

from tscil_jax.errors import InputError
from tscil_jax.recordings.arrays import from_arrays
from tscil_jax.recordings.collection import MAX_BYTES, Recordings
from tscil_jax.recordings.labels import as_labels, from_text, is_text
from tscil_jax.recordings.names import usual_role
from tscil_jax.recordings.sources import Source
from tscil_jax.storage import DAMAGED

_HOW = "Save it with numpy.savez(path, X=series, y=labels), where X is (samples, channels, time)."


def read_npz(source: Source, labelled: bool, group: str, *, check_axes: bool) -> Recordings:
    """Reads the arrays `X` and `y`, and any `channels` and groups. It never unpickles.

    Args:
        source: The file.
        labelled: Whether it must have `y`.
        group: The name of the array of groups, if the user has given one.
        check_axes: Whether to refuse an array that looks like (samples, time, channels).
    """
    path = source.path
    try:
        with source.raw() as file, zipfile.ZipFile(file) as archive:
            present = [name.removesuffix(".npy") for name in archive.namelist()]
            x = _read_array(archive, "X")
            y = _read_array(archive, "y") if labelled else None
            named = "channels" in map(str.lower, present)
            names = _read_array(archive, "channels").astype(str).ravel().tolist() if named else []
            usual = (n for n in present if n.lower() == "groups" or usual_role(n)[0] == "group")
            groups = _read_array(archive, name) if (name := group or next(usual, "")) else None
    except (*DAMAGED, MemoryError) as error:
        raise InputError(f"{path} cannot be read as an .npz file: {error}. {_HOW}") from error
    found = from_arrays(x, y, source=str(path), names=tuple(names) or None, check_axes=check_axes)
    if found.labels is not None and is_text(found.labels):
        from_text(np.unique(found.labels).tolist(), str(path))  # It refuses a very long one.
    if groups is None or (not group and groups.shape != (len(found),)):
        return found
    return dataclasses.replace(found, groups=as_labels(groups, len(found), f"{path}: {name}"))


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
