import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.decomposition import PCA

from tests.samples import waves
from tscil_jax import InputError, read_recordings
from tscil_jax.datasets.channels import fit_basis
from tscil_jax.datasets.dataset import Dataset, Split
from tscil_jax.datasets.stream import Stream

X, Y = waves(3)
SET = Dataset("set", Split(X, Y), Split(X, Y))


def read_npz(path):
    recordings = read_recordings(path)
    return recordings.series, recordings.labels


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
    with pytest.raises(InputError, match=r"a\.npz (cannot be read|is empty)"):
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


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [(4, [4, 2]), (6, [6]), (99, [6]), ((3, 1), [3, 1, 1, 1]), ((1, 2, 9), [1, 2, 3])],
)
def test_tasks_may_be_of_any_sizes(sizes, expected):
    stream = Stream(SET, 0, sizes)
    assert [len(np.unique(stream.train(task).y)) for task in range(len(stream))] == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"classes_per_task": (3, 3, 1)}, "already take all 6 classes"),
        ({"start": 5}, "fewer than two"),
        ({"pca": 3}, "has 2 channels"),
    ],
)
def test_a_stream_that_the_data_cannot_give_is_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        Stream(SET, 0, **{"classes_per_task": 2} | arguments)


@given(st.integers(0, 99), st.sampled_from([0, 2, 4]))
def test_the_tuning_stream_has_training_samples_alone_and_no_reported_class(seed, aside):
    reported = Stream(Dataset("set", Split(X, Y), Split(X * np.nan, Y)), seed, 2, start=aside)
    tuning = reported.for_tuning(reported.dataset.for_validation())
    order = np.random.default_rng(seed).permutation(6)
    assert reported.class_order.tolist() == order[aside:].tolist()
    assert tuning.class_order.tolist() == order[: aside or 6].tolist()
    assert len(tuning) == min(aside or 3, 3)
    parts = [split(task).x for task in range(len(tuning)) for split in (tuning.train, tuning.test)]
    expected = X[np.isin(Y, tuning.class_order)]
    assert sorted(map(bytes, np.concatenate(parts))) == sorted(map(bytes, expected))


def mixed(seed):
    x, y = waves(5, seed=seed, channels=4)
    mixing = np.random.default_rng(0).normal(size=(6, 4, 4)).astype(np.float32)
    return Split(mixing[y] @ x + 100, y)


@pytest.mark.parametrize("per_task", [False, True])
def test_channel_pca_is_scikit_learns_on_the_first_reported_task_or_on_each(per_task):
    dataset = Dataset("set", mixed(0), mixed(1))
    plain = Stream(dataset, 3, 2, start=2)
    reduced = Stream(dataset, 3, 2, start=2, pca=2, pca_per_task=per_task)
    for task in range(2):
        fitted = PCA(2).fit(np.hstack(plain.train(task * per_task).x).T.astype(float))
        for split in ("train", "test"):
            expected = [fitted.transform(x.T).T for x in getattr(plain, split)(task).x]
            np.testing.assert_allclose(getattr(reduced, split)(task).x, expected, atol=2e-4)


def test_channel_pca_keeps_padding_and_bridges_a_gap_in_one_channel():
    x = mixed(0).x
    x[0, :, 40:] = x[1, 2, 7] = x[2, 3] = np.nan
    components = fit_basis(x, 2).project(x)
    assert np.isnan(components[0, :, 40:]).all()
    assert np.isnan(components).sum() == 2 * 8
    assert np.nanmax(np.abs(components)) < 20
