import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.samples import waves
from tscil_jax import InputError
from tscil_jax.data import archive as archived
from tscil_jax.data.dataset import Dataset, Split
from tscil_jax.data.npz import read_npz
from tscil_jax.data.stream import Stream

X, Y = waves(3)


def saved(tmp_path, save=np.savez, **arrays):
    save(tmp_path / "a.npz", **arrays)
    return tmp_path / "a.npz"


@pytest.mark.parametrize(
    "arrays",
    [
        {"x": X, "Y": Y},
        {"X": X.astype(">f8"), "y": Y[:, None]},
        {"X": np.asfortranarray(X), "y": Y.astype(float), "notes": np.array([{}])},
        {"X": X, "y": Y, "save": np.savez_compressed},
    ],
)
def test_ordinary_ways_to_save_read_the_same(tmp_path, arrays):
    np.testing.assert_equal(tuple(read_npz(saved(tmp_path, **arrays))), (X, Y))


def test_two_axes_mean_one_channel_and_bytes_mean_text(tmp_path):
    split = read_npz(saved(tmp_path, X=X[:2, 0], y=["gå".encode(), b"run"]))
    np.testing.assert_equal(tuple(split), (X[:2, :1], ["gå", "run"]))


class Trap:
    def __reduce__(self):
        return pytest.fail, ("a pickle was loaded",)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"data": X, "y": Y}, r"no array 'X', only \['data', 'y'\]"),
        ({"X": X, "y": Y[1:]}, "one label for each of the 18 samples"),
        ({"X": X, "y": np.where(Y == 1, np.nan, Y)}, r"y\[3\] is nan"),
        ({"X": X * np.inf, "y": Y}, r"X\[0, 0, 0\] is infinite"),
        ({"X": X, "y": np.array([Trap()] * 18)}, "y holds Python objects"),
        ({"X": np.zeros((18, 2000, 3)), "y": Y}, "2,000 channels"),
    ],
)
def test_bad_arrays_are_refused_by_name(tmp_path, arrays, message):
    with pytest.raises(InputError, match=rf"a\.npz.*{message}"):
        read_npz(saved(tmp_path, **arrays))


@pytest.mark.parametrize(
    "damage",
    [lambda b: b"", lambda b: b[:-50], lambda b: b"1,2\n", lambda b: b[:999] + b"?" + b[1000:]],
)
def test_a_damaged_file_is_refused(tmp_path, damage):
    path = saved(tmp_path, X=X, y=Y)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=r"a\.npz cannot be read"):
        read_npz(path)


@pytest.mark.parametrize(
    ("train", "test", "message"),
    [
        (Split(X, Y), Split(X[:, :1], Y), "2 channels and the test data 1"),
        (Split(X, Y), Split(X, Y + 1), r"lack, such as \[6\]"),
        (Split(X, Y), Split(X, Y.astype(str)), "Spell them alike"),
        (Split(X, 0 * Y), Split(X, 0 * Y), "2 to 1,024 classes"),
        (Split(X, Y), Split(X[:3], Y[:3]), "no sample of"),
    ],
)
def test_splits_that_do_not_fit_together_are_refused(train, test, message):
    with pytest.raises(InputError, match=message):
        Stream(Dataset("set", train, test), 0, 2)


@given(st.integers(0, 99), st.integers(1, 7), st.sampled_from([int, float, str]))
def test_tasks_partition_the_data_in_the_seeds_class_order(seed, classes_per_task, kind):
    labels = (7 * Y - 3).astype(kind)
    stream = Stream(
        Dataset("set", Split(X, labels), Split(X[::-1], labels[::-1])), seed, classes_per_task
    )
    order = np.random.default_rng(seed).permutation(sorted(set(labels)))
    assert stream.class_order.tolist() == order.tolist()
    assert stream.train_size(0, len(stream)) == stream.test_size(0, len(stream)) == len(X)
    for task in range(len(stream)):
        chosen = np.isin(labels, order[task * classes_per_task :][:classes_per_task])
        train, test = stream.train(task), stream.test(task)
        np.testing.assert_equal((train.x, order[train.y]), (X[chosen], labels[chosen]))
        np.testing.assert_equal((test.x[::-1], test.y[::-1]), tuple(train))


def ts_file(channel, size):
    header = "@problemName p\n@univariate true\n@equalLength true\n@classLabel true 1 2\n@data\n"
    rows = (f"{channel},{row},0.5:{1 + row % 2}\n" for row in range(size))
    return (header + "".join(rows)).encode()


def publish_uwave(server):
    from aeon.datasets.tsc_datasets import tsc_zenodo

    for channel, name in enumerate(archived.DATASETS["uwave"].sets):
        files = {
            f"{name}_TRAIN.ts": ts_file(channel, 896),
            f"{name}_TEST.ts": ts_file(channel, 3582),
        }
        server.files |= {f"/{file}": body for file, body in files.items()}
        links = [{"key": file, "links": {"self": f"{server.url}/{file}"}} for file in files]
        server.files[f"/api/records/{tsc_zenodo[name]}"] = json.dumps({"files": links}).encode()


def test_uwave_is_downloaded_once_and_stacked(archive, monkeypatch):
    publish_uwave(archive)
    dataset = archived.load_archived("uwave")
    assert (dataset.train.x.shape, dataset.test.x.shape) == ((896, 3, 3), (3582, 3, 3))
    assert dataset.test.x[5].tolist() == [[0, 5, 0.5], [1, 5, 0.5], [2, 5, 0.5]]
    assert dataset.train.y[:3].tolist() == [1, 2, 1]
    archive.files.clear()
    monkeypatch.delattr("aeon.datasets.load_from_ts_file")
    assert archived.load_archived("uwave").describe() == dataset.describe()


def test_blank_lines_and_windows_habits_change_nothing(archive):
    publish_uwave(archive)
    clean = archived.load_archived("uwave").describe()
    for file in archived.data_folder().rglob("*Y_TRAIN.ts"):
        file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n \r\n"))
    assert archived.load_archived("uwave").describe() == clean


def test_missing_data_says_what_to_put_where(archive):
    with pytest.raises(InputError, match="TSCIL_DATA") as caught:
        archived.load_archived("uwave")
    wanted = archived.data_folder() / "uwave/UWaveGestureLibraryZ/UWaveGestureLibraryZ_TEST.ts"
    assert str(wanted) in str(caught.value)


def test_a_broken_download_is_not_kept(archive):
    publish_uwave(archive)
    archive.files["/UWaveGestureLibraryX_TEST.ts"] = ts_file(0, 3000)
    with pytest.raises(InputError, match="3000 series, not 3582"):
        archived.load_archived("uwave")
    assert not list(archived.data_folder().rglob("*.ts"))


def test_channels_of_other_recordings_are_refused(archive):
    publish_uwave(archive)
    archive.files["/UWaveGestureLibraryY_TRAIN.ts"] = ts_file(1, 896).replace(b":1\n", b":2\n", 1)
    with pytest.raises(InputError, match="differ in their labels"):
        archived.load_archived("uwave")


def test_the_quickstart_data_needs_no_download(archive):
    dataset = archived.load_archived("osuleaf")
    assert (dataset.train.x.shape, dataset.classes.tolist()) == ((200, 1, 427), [1, 2, 3, 4, 5, 6])
