"""UCR and UEA sets, from a loopback server that answers as Zenodo does."""

import hashlib
import io
import json
import zipfile

import numpy as np
import pytest
from aeon.datasets import load_japanese_vowels

from tscil_jax import InputError
from tscil_jax.datasets.archive import load_archived, published_sets
from tscil_jax.storage import data_folder

HEADER = "@problemName p\n@univariate true\n@equalLength true\n@classLabel true 1 2\n@data\n"
UWAVE = [f"UWaveGestureLibrary{axis}" for axis in "XYZ"]


def ts_file(channel, size):
    return HEADER + "".join(f"{channel},{row},0.5:{1 + row % 2}\n" for row in range(size))


def publish(server, name, train, test, folder=None):
    """With a `folder`, the record is one zip archive that has the files in there."""
    entries, files = [], {f"{name}_TRAIN.ts": train.encode(), f"{name}_TEST.ts": test.encode()}
    if folder is not None:
        with zipfile.ZipFile(packed := io.BytesIO(), "w") as zipped:
            for file, body in (files | {f"{name}_eq_TRAIN.ts": b"other"}).items():
                zipped.writestr(folder + file, body)
        files = {f"{name}.zip": packed.getvalue()}
    for file, body in files.items():
        server.files[f"/{file}"] = body
        checksum = f"md5:{hashlib.md5(body).hexdigest()}"
        entries.append(
            {"key": file, "checksum": checksum, "links": {"self": f"{server.url}/{file}"}}
        )
    server.files[f"/api/records/{published_sets()[name]}"] = json.dumps({"files": entries}).encode()


def publish_uwave(server):
    for channel, name in enumerate(UWAVE):
        publish(server, name, ts_file(channel, 896), ts_file(channel, 3582))


def test_uwave_is_downloaded_once_and_stacked(archive, monkeypatch):
    publish_uwave(archive)
    dataset = load_archived("uwave")
    assert (dataset.train.x.shape, dataset.test.x.shape) == ((896, 3, 3), (3582, 3, 3))
    assert dataset.test.x[5].tolist() == [[0, 5, 0.5], [1, 5, 0.5], [2, 5, 0.5]]
    assert dataset.train.y[:3].tolist() == [1, 2, 1]
    (mine := data_folder() / "mine").touch()  # Others who share the folder can read them as well.
    assert {file.stat().st_mode for file in data_folder().rglob("*.ts")} == {mine.stat().st_mode}
    archive.files.clear()
    monkeypatch.delattr("tscil_jax.datasets.archive.read_recordings")
    assert load_archived("uwave").describe() == dataset.describe()
    moved = (data_folder() / "uwave").rename(data_folder() / "elsewhere")
    assert load_archived("uwave", moved).describe() == dataset.describe()


def test_any_set_loads_by_name_with_gaps_unequal_lengths_and_words_for_labels(archive):
    header = "@univariate false\n@equalLength false\n@classLabel true up down\n@data\n"
    text = header + "1,2,3:4,?,6:up\n7:8:down\n"
    publish(archive, "Epilepsy", text, text)
    dataset = load_archived("epilepsy")
    nan = np.nan
    np.testing.assert_equal(
        dataset.test.x, [[[1, 2, 3], [4, nan, 6]], [[7, nan, nan], [8, nan, nan]]]
    )
    assert dataset.train.y.tolist() == ["up", "down"]
    assert (data_folder() / "Epilepsy" / "Epilepsy_TRAIN.ts").read_text() == text


@pytest.mark.parametrize("name", ["OSULeaf", "ACSF1"])
@pytest.mark.parametrize("folder", [None, "", "inner/"])
def test_a_record_may_hold_loose_files_or_one_archive(archive, name, folder):
    publish(archive, name, ts_file(0, 4), ts_file(0, 9), folder)
    dataset = load_archived(name.lower())
    assert (len(dataset.train.y), len(dataset.test.y)) == (4, 9)
    kept = sorted(file.name for file in (data_folder() / name).iterdir())
    assert kept == [f"{name}_TEST.ts", f"{name}_TRAIN.ts"]
    assert len(archive.requests) == len(set(archive.requests))


def test_a_busy_server_and_a_broken_connection_are_tried_again(archive, monkeypatch):
    pauses = []
    monkeypatch.setattr("tscil_jax.datasets.download.time.sleep", pauses.append)
    publish(archive, "Adiac", ts_file(0, 4), ts_file(0, 9))
    archive.troubles[f"/api/records/{published_sets()['Adiac']}"] = [429, 503]
    archive.troubles["/Adiac_TEST.ts"] = ["cut", 502]
    assert len(load_archived("adiac").test.y) == 9
    assert pauses == [1, 0, 0, 0]


@pytest.mark.parametrize(("status", "tries"), [(503, 3), (404, 1)])
def test_tries_come_to_an_end(archive, status, tries):
    publish(archive, "Adiac", ts_file(0, 4), ts_file(0, 9))
    archive.troubles["/Adiac_TEST.ts"] = [status] * 9
    with pytest.raises(InputError, match=f"(?s){status}.*TSCIL_DATA"):
        load_archived("adiac")
    assert archive.requests.count("/Adiac_TEST.ts") == tries


def test_blank_lines_and_windows_habits_change_nothing(archive):
    publish_uwave(archive)
    clean = load_archived("uwave").describe()
    for file in data_folder().rglob("*Y_TRAIN.ts"):
        file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n \r\n"))
    assert load_archived("uwave").describe() == clean


def test_missing_data_says_what_to_put_where(archive):
    with pytest.raises(InputError, match="TSCIL_DATA") as caught:
        load_archived("uwave")
    wanted = data_folder() / "uwave/UWaveGestureLibraryZ/UWaveGestureLibraryZ_TEST.ts"
    assert str(wanted) in str(caught.value)


def test_a_broken_download_is_not_kept(archive):
    publish(archive, "Adiac", ts_file(0, 4), ts_file(0, 9))
    archive.files["/Adiac_TEST.ts"] = ts_file(0, 8).encode()
    with pytest.raises(InputError, match=r"Adiac_TEST\.ts arrived cut short"):
        load_archived("adiac")
    assert [file.name for file in (data_folder() / "Adiac").iterdir()] == ["Adiac_TRAIN.ts"]


@pytest.mark.parametrize(
    ("train", "message"),
    [
        (ts_file(1, 896).replace(":1\n", ":2\n", 1), "differ in their labels"),
        (ts_file(1, 800), "800 series, not 896"),
    ],
    ids=["labels", "size"],
)
def test_channels_of_other_recordings_are_refused(archive, train, message):
    publish_uwave(archive)
    publish(archive, UWAVE[1], train, ts_file(1, 3582))
    with pytest.raises(InputError, match=message):
        load_archived("uwave")


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("0,oops,0.5:1", "could not convert"),
        ("0,6:1", "it has 2 steps, and the first series 3"),
        ("0,6,0.", "the label 0,6,0. is not among"),
        ("0,6,0.5:7", "the label 7 is not among"),
    ],
)
def test_a_malformed_row_is_named_with_its_line(archive, row, cause):
    publish(archive, "Adiac", ts_file(0, 9).replace("0,6,0.5:1", f"\n{row}"), ts_file(0, 4))
    with pytest.raises(InputError, match=rf"Adiac_TRAIN\.ts, line 13: .*{cause}"):
        load_archived("adiac")


def test_sets_that_aeon_ships_need_no_download_and_are_aeons(archive):
    dataset = load_archived("japanesevowels")
    assert (dataset.train.x.shape[:2], dataset.classes.tolist()) == ((270, 12), [*range(1, 10)])
    x, y = dataset.test
    series, labels = load_japanese_vowels("test")
    assert y.tolist() == labels.astype(int).tolist()
    for ours, theirs in zip(x, series, strict=True):
        np.testing.assert_allclose(ours[:, ~np.isnan(ours[0])], theirs, rtol=1e-6)
    with pytest.raises(InputError, match="must have class labels"):
        load_archived("covid3month")


def test_classes_that_differ_in_case_alone_stay_apart_as_in_ones_own_files(archive):
    text = "@classLabel true a A\n@data\n1,2:a\n3,4:A\n"
    publish(archive, "Adiac", text, text)
    assert load_archived("adiac").train.y.tolist() == ["a", "A"]
