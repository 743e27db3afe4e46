"""Replacing a file in one step."""

import os
import stat

from tscil_jax.storage import replacing


def test_the_file_is_synced_before_it_is_renamed_and_its_folder_after(tmp_path, monkeypatch):
    target, synced = tmp_path / "a.json", []
    monkeypatch.setattr(
        os, "fsync", lambda fd: synced.append((stat.S_ISDIR(os.fstat(fd).st_mode), target.exists()))
    )
    with replacing(target) as partial:
        partial.write_text("{}")
    assert synced == [(False, False), (True, True)]
