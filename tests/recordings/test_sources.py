"""Labels and groups from elsewhere, packed files, limits, and frames."""

import bz2
import gzip
import lzma
import shutil
import zipfile
from compression import zstd
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.recordings.made import RECORDERS, motion, save, summary
from tscil_jax import InputError, load_config, read_recordings
from tscil_jax.experiment.settings import Settings

CLEAN = ("x y z", 50, {"walk": 10, "run": 10})
START = 1_709_546_400  # 2024-03-04 10:00:00


@pytest.mark.parametrize(
    "text",
    [
        "start,end,label\n0,3.98,walk\n4,7.98,run\n",
        "Activity;From (ms);To (ms)\nwalk;0;4000\nrun;4000;8000\n",
        "0.0\t4.0\twalk\n4.0\t8.0\trun\n",
        "onset,duration,event\n0,4,walk\n4,4,run\n",
        "start,end,label\n0,199,walk\n200,399,run\n",
        "start_row,end_row,label\n1,200,walk\n201,400,run\n",
        f"start,end,label\n{START},{START + 4},walk\n{START + 4},{START + 8},run\n",
        "when,text\n2024-03-04 10:00:00,walk\n2024-03-04 10:00:04,run\n",
        "time of day,text\n10:00:00,walk\n10:00:04,run\n",
        "file,start,end,label\na,0,4,walk\nother.csv,0,8,sit\na.csv,4,8,run\n",
    ],
)
def test_labels_in_a_second_file(text):
    frame = motion().drop(columns="label").assign(time=1000 * START + 20 * np.arange(400))
    found = read_recordings(save(frame), window=20, labels=save(text, "spans.txt"))
    assert found.labels.tolist() == ["walk"] * 10 + ["run"] * 10


@pytest.mark.parametrize(
    ("text", "files", "message"),
    [
        ("start,end,label\n900,990,walk\n", 1, "lie outside"),
        ("start,end,label\n5,2,walk\n", 1, "line 2: it ends before it starts"),
        ("start,end,label\n0,,walk\n1,2,a\n", 1, "line 2: it has no time"),
        ("a,b\nc,d\n", 1, "is no file of labels"),
        ("start,end,label\n0,8,walk\n", 2, "does not say which recording"),
    ],
)
def test_labels_that_cannot_be_placed_are_refused(text, files, message):
    for seed in range(files):
        save(motion(seed=seed).drop(columns="label"), f"d/{seed}.csv")
    with pytest.raises(InputError, match=message):
        read_recordings("d", window=20, labels=save(text, "d/spans.csv"))


def people():
    for seed, (label, person) in enumerate((c, p) for c in ("run", "walk") for p in "abcd"):
        frame = motion(60, labels=[label], seed=seed).assign(who=person.upper())
        save(frame, f"d/{label}/{person}/1.csv")


@pytest.mark.parametrize(
    ("group", "first"), [("who", "A"), ("folder", "a"), ("file", "d/run/a/1.csv")]
)
def test_groups_go_with_their_series(group, first):
    people()
    found = read_recordings("d", window=20, label_from="folder", group=group)
    own = found[found.groups == first]
    assert len(own) == (3 if group == "file" else 6)
    assert (own.labels[0], own.ids[0][:13], own.spans[1]) == (
        "run",
        "d/run/a/1.csv",
        ("0.4", "0.78"),
    )
    np.testing.assert_equal(found[-2:].dense(), found.dense()[-2:])


def test_a_column_or_array_of_subjects_is_the_group_unasked():
    frame = motion().assign(subject=np.arange(400) // 100)
    assert read_recordings(save(frame), window=100).groups.tolist() == [*"0123"]
    np.savez("a.npz", X=np.ones((3, 1, 9)), y=[0, 1, 0], subject=[5, 5, 6])
    assert read_recordings("a.npz").groups.tolist() == [5, 5, 6]


def test_the_custom_config_sets_whole_groups_aside():
    people()
    keys = {
        "train": "d",
        "window": "20",
        "label_from": "folder",
        "group": "folder",
        "split": "group",
    }
    config = load_config("custom", {f"data.{key}": value for key, value in keys.items()})
    dataset = Settings.from_config(config).data.load()
    found = read_recordings("d", window=20, label_from="folder", group="folder")
    (held,) = {*found.groups} - {*dataset.subjects}
    np.testing.assert_equal(dataset.test.x, found[found.groups == held].dense())
    config.data.test = "d"
    with pytest.raises(InputError, match="The group 'a' is in both"):
        Settings.from_config(config).data.load()


def test_each_file_may_be_a_series():
    people()
    found = read_recordings("d", id="file")
    assert (found.dense().shape, found.ids[0]) == ((8, 3, 60), "d/run/a/1.csv")


def test_a_file_too_short_for_a_window_is_left_out_with_a_word(caplog):
    save(motion(), "d/a.csv")
    save(motion(15, labels=["walk"]), "d/b.csv")
    assert summary(read_recordings("d", window=20)) == CLEAN
    assert "b.csv gives no window of 20 steps" in caplog.text


@pytest.mark.parametrize("codec", [gzip, bz2, lzma, zstd])
def test_a_packed_file(codec):
    name = "a.csv." + {gzip: "gz", bz2: "bz2", lzma: "xz", zstd: "zst"}[codec]
    Path(name).write_bytes(packed := codec.compress(motion().to_csv().encode()))
    assert summary(read_recordings(".", window=20)) == CLEAN
    Path(name).write_bytes(packed[:-40])
    with pytest.raises(InputError, match="cut short or damaged"):
        read_recordings(name, window=20)


def test_a_zip_archive_is_a_folder():
    shutil.make_archive("file-per-sensor", "zip", RECORDERS, "file-per-sensor")
    found = read_recordings("file-per-sensor.zip", window=20, label_from="folder")
    assert (found.dense().shape, {*found.labels}) == ((6, 6, 20), {"walk", "run"})


def rewritten_workbook(change):
    with (
        zipfile.ZipFile(RECORDERS / "other-formats/recording.xlsx") as old,
        zipfile.ZipFile("a.xlsx", "w", zipfile.ZIP_DEFLATED) as new,
    ):
        for name in old.namelist():
            new.writestr(name, change(old.read(name)) if "sheet1" in name else old.read(name))
    return "a.xlsx"


def test_what_unpacks_hugely_is_refused_before_it_does():
    rows = b"time,x,label\n" + b"0,0,a\n" * 12_000_000
    Path("a.csv.zst").write_bytes(zstd.compress(rows))
    with zipfile.ZipFile("a.zip", "w", zipfile.ZIP_ZSTANDARD) as archive:
        archive.writestr("a.csv", rows)
    for name in ("a.csv.zst", "a.zip", rewritten_workbook(lambda xml: xml + b" " * 2**27)):
        with pytest.raises(InputError, match="unpacks to over 200 times its size"):
            read_recordings(name, window=20)
    far = b'<row r="1048576"><c r="XFD1048576"><v>1</v></c></row></sheetData>'
    with pytest.raises(InputError, match="spans over 50,000,000 cells"):
        read_recordings(rewritten_workbook(lambda xml: xml.replace(b"</sheetData>", far)))


def test_a_long_label_is_refused_in_an_npz_too():
    np.savez("a.npz", X=np.ones((1, 1, 9)), y=["a" * 257])
    with pytest.raises(InputError, match="the limit is 256"):
        read_recordings("a.npz")


def test_a_frame_is_read_as_its_file_is():
    frame = motion().assign(row=range(400)).convert_dtypes()
    frame.loc[3, "x"] = pd.NA
    expected = read_recordings(save(frame), window=20)
    indexed = frame.set_index(pd.to_datetime(frame.time, unit="s").rename(None)).drop(
        columns="time"
    )
    for source in (frame, indexed, [frame[:200], frame[200:]]):
        found = read_recordings(source, window="0.4s")
        assert summary(found) == CLEAN
        np.testing.assert_equal(found.dense(), expected.dense())
    assert np.isnan(expected.series[0][0, 3])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"windw": 3}, "Did you mean 'window'"),
        ({"label_from": "file", "as_": "a"}, "only one of"),
        ({"encoding": "klingon"}, "unknown encoding"),
        ({"columns": "a,b"}, "has 5 columns, and --columns names 2"),
        ({"channels": "x,yy"}, "no column for --channels yy"),
        ({"group": "who"}, "no column for --group who"),
    ],
)
def test_a_bad_option_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        read_recordings(save(motion()), window=20, **options)
