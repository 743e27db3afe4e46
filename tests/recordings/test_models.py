"""What a model makes of files and frames, and what it remembers of them."""

import io
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.fixtures.seeded import FIXTURES
from tests.recordings.made import RECORDERS, motion, save
from tests.samples import LIGHT
from tscil_jax import IncrementalClassifier, InputError, read_recordings
from tscil_jax.cli import main

QUICK = ["--method=analytic_fast", *(f"--option={name}.width=64" for name in LIGHT)]


@pytest.fixture
def tscil(capsys):
    def run(*arguments):
        first = arguments[0] == "learn" and not Path(arguments[1]).exists()
        main([*map(str, arguments), *QUICK * first])
        return capsys.readouterr()

    return run


def light():
    return IncrementalClassifier("analytic_fast", options=LIGHT)


def table(done):
    return pd.read_csv(io.StringIO(done.out))


def test_a_counter_does_not_mislead_the_model_later(tscil):
    folder = RECORDERS / "clock-as-channel"
    assert "PacketCounter: left out" in tscil("learn", "m", folder / "counter", "--window=20").err
    assert (
        table(tscil("predict", "m", folder / "counter_later_walk.csv")).label.tolist()
        == ["walk"] * 5
    )
    assert "SampleTimeFine  clock" in tscil("info", "m").out


def test_a_clock_in_another_unit_is_the_same_sensor(tscil):
    tscil("learn", "m", RECORDERS / "time-unit/ms_from_zero.csv", "--window=320ms")
    assert (
        len(table(tscil("predict", "m", RECORDERS / "time-unit/same_sensor_in_seconds.csv"))) == 4
    )


def test_folders_are_learned_added_to_evaluated_by_group_and_predicted(tscil):
    for seed, name in enumerate(("a/walk/ann", "a/run/ann", "b/sit/ann", "c/walk/bo", "c/sit/cy")):
        save(motion(labels=[name.split("/")[1]], seed=seed).drop(columns="label"), f"{name}.csv")
    tscil("learn", "m", "a", "--window=20", "--label-from=folder")
    assert "New classes: sit" in tscil("learn", "m", "b", "--label-from=folder").out
    lines = tscil("evaluate", "m", "c", "--label-from=folder", "--group=file").out.splitlines()
    assert ["c/sit/cy.csv", "20", "100.0%"] in map(str.split, lines)
    done = tscil("predict", "m", "c")
    assert table(done).groupby("id").label.unique().map(list).to_dict() == {
        "c/sit/cy.csv": ["sit"],
        "c/walk/bo.csv": ["walk"],
    }
    assert "100% of 400 rows used" in done.err
    with pytest.raises(SystemExit, match="no column called 'label'"):
        tscil("learn", "m", "c")


def test_an_option_for_one_file_never_changes_a_later_one_silently(tscil):
    tscil(
        "learn",
        "m",
        save(motion().rename(columns={"label": "move"})),
        "--window=20",
        "--label=move",
    )
    later = motion(labels=["sit"], seed=1)
    assert (
        "remembers --label move"
        in tscil("evaluate", "m", save(later.rename(columns={"label": "move"}))).err
    )
    with pytest.raises(SystemExit, match="Give --label move or --label label"):
        tscil("learn", "m", save(later.assign(move="slowly")))
    assert "New classes: sit." in tscil("learn", "m", save(later)).out


def test_names_for_columns_serve_later_files_with_or_without_labels(tscil):
    tscil(
        "learn", "m", RECORDERS / "no-header/label_last.log", "--window=20", "--columns=x,y,z,label"
    )
    frame = pd.read_csv(RECORDERS / "no-header/label_last.log", sep="\t", header=None)
    for columns in (frame, frame.iloc[:, :3]):
        done = tscil("predict", "m", save(columns, header=False))
        assert (table(done).label.tolist(), "remembers --columns" in done.err) == (
            [1, 1, 2, 2],
            True,
        )


def test_ignored_columns_add_up_for_commands_and_python_alike(tscil):
    frame = motion().assign(p=lambda f: f.x**2, q=lambda f: f.y**2)
    tscil("learn", "m", save(frame.drop(columns="q")), "--window=20", "--ignore=p")
    assert len(table(tscil("predict", "m", save(frame), "--ignore=q"))) == 20
    assert IncrementalClassifier.load("m").read("a.csv", ignore="q").sensor.names == ("x", "y", "z")


def test_the_first_known_rate_becomes_the_models(tscil):
    np.savez(
        "a.npz", X=read_recordings(motion(), window=20).dense(), y=["walk"] * 10 + ["run"] * 10
    )
    tscil("learn", "m", "a.npz")
    tscil("learn", "m", save(motion(seed=1).assign(id=np.arange(400) // 20)))
    with pytest.raises(SystemExit, match=r"12\.5 Hz"):
        tscil("learn", "m", save(motion(rate=12.5).assign(id=np.arange(400) // 20)))


def test_a_stride_in_seconds_needs_only_the_files_rate(tscil):
    tscil("learn", "m", save(motion().drop(columns="time")), "--window=20")
    assert table(tscil("predict", "m", "a.csv", "--stride=1s", "--rate=50")).start[:2].tolist() == [
        0,
        50,
    ]


def test_frames_have_time_down_their_rows_and_are_matched_by_name():
    frames = [part.drop(columns="label") for _, part in motion().groupby(np.arange(400) // 20)]
    y, arrays = ["walk"] * 10 + ["run"] * 10, read_recordings(motion(), window=20).dense()
    clf = light().fit(frames, y)
    expected = clf.predict_proba(arrays)
    assert (clf.n_channels_, clf.score(frames, y)) == (3, 1)
    np.testing.assert_equal(clf.predict_proba([f[[*"zyx"]] for f in frames]), expected)
    np.testing.assert_allclose(clf.predict_proba(frames[0][[*"zyx"]]), expected[:1], atol=1e-4)
    gaps = np.ma.masked_greater(arrays, 0.9)
    nullable = [
        pd.DataFrame(one.T, columns=[*"xyz"]).astype("Float64") for one in gaps.filled(np.nan)
    ]
    for missing in (gaps, list(gaps), nullable):
        np.testing.assert_equal(clf.predict_proba(missing), clf.predict_proba(gaps.filled(np.nan)))


@pytest.mark.parametrize(
    ("x", "y"),
    [
        (motion()[[*"xyz"]], motion().label),
        (np.ones((3, 6, 1)), [0, 1, 0]),
        ([pd.DataFrame(np.ones((3, 9)))], [0]),
    ],
)
def test_axes_that_seem_swapped_are_refused(x, y):
    with pytest.raises(InputError, match=r"time, channels\)|\(channels, time"):
        light().fit(x, y)


def test_a_model_of_0_4_0_keeps_its_counter_and_says_so(tscil):
    shutil.copytree(FIXTURES / "release_0_4_0/models/windows", "m")
    later = FIXTURES / "release_0_4_0/later.csv"
    assert read_recordings(later, window=24, label="move").sensor.names == ("x", "y")
    assert IncrementalClassifier.load("m").read(later).sensor.names == ("counter", "x", "y")
    assert "for a channel: counter." in " ".join(tscil("info", "m").out.split())


def test_inspect_explains_each_column_and_what_is_still_needed(tscil):
    frame = motion().assign(n=range(400)).rename(columns={"x": r"$\bad{$"}).drop(index=[5, 6])
    lines = tscil("inspect", save(frame), "--window=30", "--plot=a.svg").out.splitlines()
    assert ["n", "left", "out", "it", "only", "counts"] in map(str.split, lines)
    assert ["walk", "6"] in map(str.split, lines)
    assert any(
        "89% of 398 rows used (40 left over beside windows, 2 lost" in line for line in lines
    )
    assert Path("a.svg").stat().st_size
    unlabelled = tscil("inspect", save(frame.drop(columns="label"))).out
    assert all(word in unlabelled for word in ("398 rows at 50 Hz", "--label-from", "--window"))
    with pytest.raises(SystemExit, match="--ignore k"):
        tscil("inspect", save(frame.assign(k=3)))
