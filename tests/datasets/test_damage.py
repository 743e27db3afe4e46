"""A damaged member of a zip archive gives a message, whatever packed it."""

import io
import zipfile

import numpy as np
import pytest

from tscil_jax import InputError, read_recordings
from tscil_jax.datasets import zips

CODECS = [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA, zipfile.ZIP_ZSTANDARD]


@pytest.fixture(params=CODECS)
def damaged(request, tmp_path):
    np.save(array := io.BytesIO(), np.arange(4000.0).reshape(4, 1, -1))
    with zipfile.ZipFile(packed := io.BytesIO(), "w", request.param) as archive:
        archive.writestr("X.npy", array.getvalue())
    body = bytearray(packed.getvalue())
    body[39:60] = b"\xff" * 21
    (tmp_path / "a.npz").write_bytes(body)
    return tmp_path / "a.npz"


def test_in_an_npz(damaged):
    with pytest.raises(InputError, match=r"a\.npz cannot be read"):
        read_recordings(damaged)


def test_in_a_dataset(damaged):
    with zips.opened([damaged], r"(x)\.npy") as files, pytest.raises(InputError, match="damaged"):
        files["x",].read()
