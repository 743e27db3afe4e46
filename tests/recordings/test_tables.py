"""Users' files, written here with pandas and NumPy and read back."""

import io
import logging

import numpy as np
import pandas as pd
import pytest
from aeon import datasets
from hypothesis import given
from hypothesis import strategies as st

from tscil_jax import InputError, load_config, read_recordings
from tscil_jax.datasets.archive import local_sets
from tscil_jax.experiment.settings import Settings
from tscil_jax.recordings.collection import Sensor
from tscil_jax.recordings.description import Taught
from tscil_jax.recordings.labels import spelled_like
from tscil_jax.recordings.options import Reading
from tscil_jax.recordings.reader import read
from tscil_jax.recordings.sources import find_sources

X = (np.random.default_rng(0).normal(size=(4, 2, 6)) * 700).round(2).astype(np.float32)
Y = np.array(["walk", "sit, still", "walk", "Gå"])


def wide():
    cells = {f"{name}_{t}": X[:, c, t] for c, name in enumerate("xy") for t in range(6)}
    return pd.DataFrame({"id": list("abcd"), "label": Y, **cells})


def long():
    keys = {"id": np.repeat(list("abcd"), 6), "label": np.repeat(Y, 6)}
    values = dict(zip("xy", np.hstack(X), strict=True))
    return pd.DataFrame(keys | {"time": np.tile(np.arange(6) / 50, 4)} | values)


def recording(times, labels="walk", x=None):
    return pd.DataFrame(
        {"time": times, "x": range(len(times)) if x is None else x, "label": labels}
    )


@pytest.fixture
def load(tmp_path):
    def write_and_read(content, name="a.csv", like=None, labelled=True, **options):
        content = content.to_csv(index=False) if isinstance(content, pd.DataFrame) else content
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read(tmp_path / name, Reading(**options), Taught(like), labelled=labelled)[0]

    return write_and_read


def check(found):
    np.testing.assert_equal((found.dense(), found.labels, found.ids), (X, Y, list("abcd")))


SAVED = {
    "plainly": lambda f: f.to_csv(index=False),
    "with an index": lambda f: f.to_csv(),
    "in Germany": lambda f: f.to_csv(index=False, sep=";", decimal=","),
    "with quoted commas": lambda f: f.to_csv(index=False, decimal=","),
    "with tabs": lambda f: f.to_csv(index=False, sep="\t"),
    "all quoted": lambda f: f.to_csv(index=False, quoting=1),
    "on Windows": lambda f: "\ufeff" + f.to_csv(index=False, lineterminator="\r\n"),
    "with blank rows": lambda f: f.to_csv(index=False).replace("\n", "\n\n \n,,,\n"),
    "under a title": lambda f: "Trial 3, left wrist\nDate,2024\n\n" + f.to_csv(index=False),
    "in capitals": lambda f: f.rename(columns=lambda name: f" {name.upper()}").to_csv(index=False),
    "with a last separator": lambda f: f.to_csv(index=False).replace("\n", ",\n"),
}


@pytest.mark.parametrize("table", [wide, long])
@pytest.mark.parametrize("how", SAVED)
def test_a_table_reads_the_same_however_it_was_saved(load, table, how):
    found = load(SAVED[how](table()))
    check(found)
    assert [name.lower() for name in found.sensor.names] == ["x", "y"]
    assert found.sensor.rate == (50 if table is long else None)


@pytest.mark.parametrize("table", [wide, long])
def test_parquet_and_columns_in_any_order_match_by_name(load, table):
    frame = table().iloc[:, ::-1].astype({"label": "category"})
    check(load(frame.to_parquet(), "a.parquet", like=Sensor(2, ("X", "Y"))))


def test_rows_in_any_order_are_put_in_order_of_time(load):
    check(load(long().sort_values("time", ascending=False, kind="stable")))


def test_empty_cells_skipped_steps_and_short_series_are_missing_values(load):
    expected = X.copy()
    expected[0, :, 2] = expected[1, 0, 3] = expected[3, :, 4:] = np.nan
    frame = long().drop([2, 22, 23])
    frame.loc[9, "x"] = None
    np.testing.assert_equal(load(frame.to_csv(index=False, na_rep="n/a")).dense(), expected)


def test_one_id_under_two_subjects_is_two_series(load):
    found = load(long().assign(id=np.repeat([1, 2, 1, 2], 6), subject=np.repeat(["p", "q"], 12)))
    np.testing.assert_equal((found.dense(), found.ids), (X, ["1/p", "2/p", "1/q", "2/q"]))


def test_columns_can_be_named_and_left_out(load):
    frame = long().rename(columns={"label": "Move", "id": "take"}).assign(note="fine")
    check(load(frame, label="move", id="take", ignore="note"))
    with pytest.raises(InputError, match="no column for --label mvoe"):
        load(frame.assign(label="x"), label="mvoe")


def test_an_id_that_only_numbers_the_rows_does_not_cut_a_recording(load):
    assert len(load(recording(range(10)).assign(id=range(10)), window=5)) == 2


@pytest.mark.parametrize(
    "labels", [[3, -70, 3, 2**40], [0.5, 1.0, 1e-07, 2.25], ["007", "7a", "1.50", "None"]]
)
def test_labels_come_back_as_given(load, labels):
    for frame in (wide().assign(label=labels), long().assign(label=np.repeat(labels, 6))):
        for found in (load(frame), load(frame.to_parquet(), "a.parquet")):
            assert [*map(repr, found.labels.tolist())] == [*map(repr, labels)]


@pytest.mark.parametrize(
    ("labels", "known", "expected"),
    [
        (["3", "x"], [3], ["3", "x"]),
        ([3.0, 4.0], [3], [3, 4]),
        (["3", "5"], [3.0], [3.0, 5.0]),
        ([3, 4], ["3", "x"], ["3", "4"]),
        (["A"], ["a"], ["A"]),
    ],
)
def test_a_known_class_is_found_whatever_type_a_file_gives_it(labels, known, expected):
    found = spelled_like(np.array(labels), np.array(known), "f").tolist()
    assert all(a == b or float(a) == b for a, b in zip(found, expected, strict=True))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("\n\n", "has no rows"),
        ("label,t0,t1\n", "no rows below its header"),
        ("1,2,3\n4,5,6\n", "since it has no header"),
        ("t0,t1\n1,2\n", "no column called 'label'"),
        ("Title\n\nlabel,t0,t1\na,1,2\n\nb,3,oops\n", "line 6, column 't1': 'oops' is not a"),
        ("label,t0,t1\na,1,2\nb,-inf,4\n", "line 3, column 't0': the value is infinite"),
        ("label,t0,t1\na,1,1e39\n", "line 2, column 't1': .*too large"),
        ("label,t0,t1\na,1,2\nb,3\nc,5,6\n", "line 3: it has 2 cells, but the header has 3"),
        ("label,t0,t1\na,1,2,3\nb,3,4,5\n", "line 2: column 4 has a value, but the header"),
        ("label,t0,t1,t2,t3\na,1,2\n", "line 2: it has 3 cells, but the header has 5"),
        ("label,t0,T0\na,1,2\n", "columns 2 and 3 of the header are both"),
        ("label,t0,t1\na,1,2\n,3,4\n", "line 3: it has no label"),
        ("label,t0,t1\na,1,2\nb,,\n", "line 3: it has no value"),
        ("label,t0,t1\nwalk,1,2\nWalk,3,4\n", "'walk', and there is also a class 'Walk'"),
        ("label,age,t0,t1\na,40,1,2\n", "the column 'age' has no step's number"),
        ("label;t0;t1\na;1,5;2.5\n", "line 2, column 't0'.*other decimal marks"),
        ('label,t0,t1\na,"1,234",12\n', "line 2.*may have a decimal mark or separate thousands"),
        ("label,ch1,ch2,ch3\na,1,2,3\n", "may be time steps or channels"),
        ("time,x,label\n0,1,a\n1,2,a\n", "--window"),
        ("id,x,label\n1,1,a\n1,2,b\n", "line 3: the series '1' has a second label"),
        ("id,time,x,label\n1,0,1,a\n1,0,2,a\n", "line 3: its time is that of another row"),
        ("id,time,x,label\n1,0,1,a\n1,soon,2,a\n", "line 3, column 'time': 'soon'"),
        ("label,t0,t1\nG\xe5,1,2\n".encode("latin-1"), "line 2: it is not UTF-8"),
        (f"label,t0,t1\n{'a' * 300},1,2\n", "the limit is 256"),
    ],
)
def test_a_bad_table_is_refused_with_the_place_and_the_cause(load, text, message):
    with pytest.raises(InputError, match=rf"(?s)a\.csv.*{message}"):
        load(text)


def test_a_fault_far_down_a_large_file_is_found(load):
    with pytest.raises(InputError, match="line 400002, column 't1'"):
        load("label,t0,t1\n" + "a,1.5,2\n" * 400_000 + 'b,3,"4,5"\n')


def test_thousands_are_read_once_the_decimal_mark_is_named(load):
    found = load("label;t0;t1\na;1.234.567,5;2.000\n", decimal=",")
    assert found.dense().tolist() == [[[1234567.5, 2000]]]


@pytest.mark.parametrize(
    ("like", "message"),
    [
        (Sensor(2, ("x", "z")), r"has 2 channels \(x, y\), but must have 2 channels \(x, z\)"),
        (Sensor(1, ("x",)), "--ignore y"),
        (Sensor(3), "must have 3 channels"),
    ],
)
def test_other_channels_are_refused(load, like, message):
    with pytest.raises(InputError, match=message):
        load(long(), like=like)


@given(st.integers(0, 999), st.integers(2, 9), st.integers(1, 9))
def test_windows_are_all_those_that_cross_no_break_and_no_change(
    tmp_path_factory, seed, size, stride
):
    rng = np.random.default_rng(seed)
    jumps = np.where(rng.random(150) < 0.04, rng.choice([4, 5, 500, -40], 150), 1)
    labels = np.repeat(rng.choice(["a", "b", ""], 10), 15)
    jumps[:15], labels[:15] = 1, "a"
    path = tmp_path_factory.mktemp("windows") / "a.csv"
    recording(jumps.cumsum() / 20, labels).to_csv(path, index=False)
    expected, start = [], 0
    for row in range(150):
        start = row if jumps[row] != 1 or labels[row] != labels[max(row - 1, 0)] else start
        if labels[row] and row + 1 - start >= size and (row + 1 - start - size) % stride == 0:
            expected.append(list(range(row + 1 - size, row + 1)))
    found = read_recordings(path, window=size, stride=stride)
    assert found.dense()[:, 0].tolist() == expected
    assert found.labels.tolist() == [labels[rows[0]] for rows in expected]
    assert np.array(found.spans, float).tolist() == [
        (jumps.cumsum()[[rows[0], rows[-1]]] / 20).tolist() for rows in expected
    ]


def test_windows_for_prediction_know_nothing_of_the_labels(load):
    frame = recording(np.arange(20) / 10, ["a"] * 7 + ["b"] * 13)
    found = load(frame, like=Sensor(1, ("x",), 10, 5, 5), labelled=False)
    assert (found.labels, found.dense()[:, 0, 0].tolist()) == (None, [0, 5, 10, 15])


MOMENTS = pd.date_range("2024-03-04 23:59:58", periods=40, freq="100ms")


@pytest.mark.parametrize(
    ("name", "times"),
    [
        ("time", MOMENTS.astype(str)),
        ("time", [moment.isoformat() + "+02:00" for moment in MOMENTS]),
        ("time", MOMENTS.strftime("%d.%m.%Y %H:%M:%S,%f")),
        ("time", MOMENTS.strftime("%m/%d/%Y %I:%M:%S.%f %p")),
        ("time", MOMENTS.strftime("%H:%M:%S.%f")),
        ("Timestamp", 1_700_000_000_000 + 100 * np.arange(40)),
        ("Time (ms)", 100 * np.arange(40)),
    ],
)
def test_times_are_read_in_any_spelling(load, name, times):
    found = load(recording(times).rename(columns={"time": name}), window="1s")
    assert (found.sensor.rate, found.dense()[:, 0, 0].tolist()) == (10, [0, 10, 20, 30])


@pytest.mark.parametrize(
    "times",
    [
        (np.arange(600) + np.random.default_rng(0).uniform(-0.4, 0.4, 600)) / 50,
        np.rint(np.arange(600) * 64 / 50) / 64,
    ],
)
def test_a_clock_that_jitters_or_was_rounded_has_no_gaps(load, times):
    found = load(recording(times), window=100)
    assert (len(found), round(found.sensor.rate)) == (6, 50)


@pytest.mark.parametrize("rate", [40, 64, 200])
def test_another_rate_is_resampled_and_cannot_alias(load, rate):
    times = np.arange(8 * rate) / rate
    x = 9.8 + np.sin(4 * np.pi * times) + (rate > 100) * np.sin(2 * np.pi * 49 * times)
    found = load(recording(times, x=x), like=Sensor(1, ("x",), 50, 100, 100))
    expected = 9.8 + np.sin(4 * np.pi * np.arange(100, 300) / 50)
    np.testing.assert_allclose(found.dense()[1:3].ravel(), expected, atol=0.01)
    np.testing.assert_allclose(np.array(found.spans[1], float), [2, 3.98], atol=1 / rate)


def test_a_rate_that_changes_within_a_recording_is_followed(load, caplog):
    times = np.append(np.arange(512) / 50, 10.24 + np.arange(1025) / 100)
    with caplog.at_level(logging.INFO):
        found = load(recording(times, x=times), like=Sensor(1, ("x",), 50, 100, 100))
    np.testing.assert_allclose(np.ptp(found.dense(), axis=2), np.full((10, 1), 1.98), atol=0.01)
    assert "100 Hz" in caplog.text


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (np.arange(300) / 10, "line 2: the steps from here on come at 10 Hz"),
        (np.arange(300) * 0.001, "come at 1000 Hz"),
        (np.arange(300), "does not tell its sample rate"),
        (np.arange(300) // 150, "line 3: its time is that of another row"),
    ],
)
def test_a_rate_that_cannot_be_used_or_told_is_refused_until_it_is_given(load, times, message):
    like = Sensor(1, ("x",), 50, 100, 100)
    with pytest.raises(InputError, match=message):
        load(recording(times), like=like)
    unit = "steps" * ("come at" in message)
    assert len(load(recording(times), like=like, rate=50, time_unit=unit)) == 3


@pytest.mark.parametrize(
    "name", ["BasicMotions_TRAIN.arff", "GunPoint_TRAIN.arff", "ArrowHead_TRAIN.tsv"]
)
def test_the_archives_formats_read_as_aeon_reads_them(name):
    path = local_sets()[name.partition("_")[0]] / name
    x, y = getattr(datasets, f"load_from_{path.suffix[1:]}_file")(path)
    found = read_recordings(path)
    np.testing.assert_equal(found.dense(), x.astype(np.float32))
    assert found.labels.astype(str).tolist() == y.astype(str).tolist()


ARFF = "@relation r\n@attribute a numeric\n@attribute b numeric\n"


@pytest.mark.parametrize(
    ("name", "labelled", "unlabelled"),
    [
        ("a.ts", "@classLabel true Up 'x\n@data\n1,?:Up\n", "@classLabel false\n@data\n1,?\n"),
        ("a.arff", ARFF + "@attribute c {Up}\n@data\n% note\n1,?,'Up'\n", ARFF + "@data\n1,?\n"),
    ],
)
def test_tagged_files_keep_their_labels_case_and_may_have_none(load, name, labelled, unlabelled):
    assert load(labelled, name).labels.tolist() == ["Up"]
    np.testing.assert_equal(load(unlabelled, name, labelled=False).dense(), [[[1, np.nan]]])
    with pytest.raises(InputError, match="must have class labels"):
        load(unlabelled, name)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.arff", ARFF + "@attribute c {u}\n@data\n1,2,u\n3,u\n", "line 7: it has 1 steps, but"),
        ("a.arff", ARFF + "@attribute c {u}\n@data\n1,2,3,u\n", "line 6: it has 3 steps, but"),
        ("a.ts", "@classLabel true u\n@data\n1,inf:u\n", "line 3 has a value that is infinite"),
        ("a.tsv", "0.1\t0.2\n0.3\t0.4\n", "since it has no header"),
        ("a.parquet", "label,t0\n", "cannot be read as Parquet"),
        ("a.xlsx", "label,t0\n", "cannot be read as a workbook"),
        ("a.mat", "label,t0\n", "no known format"),
    ],
)
def test_other_bad_files_are_refused(load, name, content, message):
    with pytest.raises(InputError, match=f"(?s){name}.*{message}"):
        load(content, name)


def test_time_before_channels_is_refused_unless_the_channels_are_named(load):
    def npz(x, **more):
        np.savez(file := io.BytesIO(), X=x, y=range(len(x)), **more)
        return file.getvalue()

    noise = np.random.default_rng(0).normal(size=(9, 40, 5))
    assert load(npz(noise), "a.npz").sensor.channels == 40
    with pytest.raises(InputError, match=r"seems to be \(samples, time, channels\)"):
        load(npz(noise.cumsum(axis=1)), "a.npz")
    with pytest.raises(InputError, match=r"seems to be \(samples, time, channels\)"):
        load(npz(noise), "a.npz", like=Sensor(5))
    assert load(npz(noise.cumsum(axis=1), channels=range(40)), "a.npz").sensor.names[3] == "3"


def test_a_folder_gives_its_recordings_and_no_leftovers(tmp_path):
    for name in ("b.CSV", "june/a.npz", "._b.csv", "~$b.csv", "notes.md", ".git/c.csv"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    found = [source.path for source in find_sources([tmp_path])]
    assert found == [tmp_path / "b.CSV", tmp_path / "june/a.npz"]


def test_the_custom_config_reads_the_same_files(tmp_path):
    frame = long().drop(columns="id").assign(time=np.arange(24) / 2)
    frame.to_csv(tmp_path / "a.csv", sep=";")
    frame.iloc[:, ::-1].to_parquet(tmp_path / "b.parquet")
    files = {"data.train": f"{tmp_path}/a.csv", "data.test": f"{tmp_path}/b.parquet"}
    dataset = Settings.from_config(load_config("custom", files | {"data.window": "3s"})).data.load()
    np.testing.assert_equal((tuple(dataset.train), tuple(dataset.test)), ((X, Y), (X, Y)))
    with pytest.raises(InputError, match=r"--config\.data\.window"):
        Settings.from_config(load_config("custom", files)).data.load()
