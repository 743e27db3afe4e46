"""Invented files in the layouts that recording tools write."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from tests.recordings.made import RECORDERS, summary
from tscil_jax import InputError, read_recordings


def both(count):
    return {"walk": count, "run": count}


def second(name):
    return {"labels": RECORDERS / "labels-in-second-file" / f"{name}.csv"}


EIGHT = {"columns": "a,b,c,d,e,f,g,h,label"}
SHIMMER = " ".join(f"Unit_1_Accel_{axis}_CAL" for axis in "XYZ")
PHYPHOX = " ".join(f"Acceleration {axis} (m/s^2)" for axis in "xyz")
JOINED = " ".join(f"{sensor}.{axis}" for sensor in ("Accelerometer", "Gyroscope") for axis in "zyx")
WRIST = {"columns": "time,x,y,z,lux,button,heat", "labelled": False}
RIGHT = [
    ("clock-as-channel/counter", {}, "Acc_X Acc_Y Acc_Z", 60, both(5)),
    ("clock-as-channel/unix_prefixed.csv", {}, SHIMMER, 50, both(2)),
    (
        "clock-as-channel/three_clocks.csv",
        {"window": 10},
        "x-axis (g) y-axis (g) z-axis (g)",
        12.5,
        both(3),
    ),
    ("short-gaps/lost_packets.csv", {}, "x y z", 50, {"walk": 8}),
    ("short-gaps/stalls.csv", {}, "x y z", 200, {"walk": 8}),
    ("time-unit/ms_from_zero.csv", {}, "accX accY accZ", 62.5, both(2)),
    ("time-unit/ms_from_zero.csv", {"window": "320ms"}, "accX accY accZ", 62.5, both(2)),
    ("time-unit/ns_since_boot.csv", {}, "x y z", 20, both(2)),
    ("file-per-sensor", {}, JOINED, 100, both(3)),
    ("one-hot-labels/recording.csv", {}, "x y z", 50, {"Walk": 2, "Run": 2}),
    ("blank-line-between-series/gestures.csv", {}, "aX aY aZ", None, both(2)),
    ("blank-line-between-series/gestures.csv", {"window": None}, "aX aY aZ", None, both(2)),
    ("headerless-tsv/emg.tsv", EIGHT, "a b c d e f g h", None, {0: 2, 1: 2}),
    ("time-first-in-python/recording.csv", {}, "x y z", None, both(2)),
    ("semicolon-ends-row/raw.txt", {"columns": "user,label,time,x,y,z"}, "x y z", 20, both(2)),
    ("semicolon-ends-row/with_header.csv", {}, "x y z", 20, both(2)),
    ("preamble-no-header/wrist.csv", WRIST, "x y z lux button heat", 100, 3),
    ("preamble-no-header/counts.csv", {"labelled": False}, 4, 0.067, 3),
    ("units-row/recording.csv", {}, "Accel_X Accel_Y Accel_Z", 50, both(2)),
    ("labels-in-second-file/recording.csv", second("spans"), "z y x", 10, both(2)),
    ("labels-in-second-file/recording.csv", second("marks"), "z y x", 10, both(2)),
    ("labels-in-second-file/recording.csv", second("label_studio"), "z y x", 10, both(2)),
    ("spare-columns/eeg.txt", {}, "EXG Channel 0 EXG Channel 1", 250, both(2)),
    ("label-in-name/file_per_class", {"label_from": "file"}, "aX aY aZ", None, both(3)),
    ("label-in-name/folder_per_class", {"label_from": "folder"}, "z y x", 100, both(4)),
    ("label-in-name/name_prefix", {"label_from": "file"}, PHYPHOX, 100, both(3)),
    ("no-header/label_last.txt", EIGHT, "a b c d e f g h", None, {0: 2, 1: 2}),
    ("no-header/label_last.log", {"columns": "x,y,z,label"}, "x y z", None, {1: 2, 2: 2}),
    ("colon-milliseconds/recording.csv", {}, "x y z", 100, both(2)),
    ("coarse-clock/recording.csv", {}, "x y z", 20, both(4)),
    ("latin-1/recording.csv", {"encoding": "latin-1"}, "x (m/s²) y (m/s²) z (m/s²)", 50, both(2)),
    ("other-formats/recording.xlsx", {}, "x y z", 50, both(2)),
    ("other-formats/walk.001.json", {"label_from": "file"}, "accX accY accZ", 62.5, {"walk": 3}),
    ("other-formats/stamped.ts", {"window": None}, 1, 1, both(2)),
]


@pytest.mark.parametrize(("name", "options", "channels", "rate", "counts"), RIGHT)
def test_a_file_has_its_right_reading(name, options, channels, rate, counts):
    found = read_recordings(RECORDERS / name, **{"window": 20} | options)
    assert summary(found) == (channels, rate, counts)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("headerless-tsv/emg.tsv", {}, "no header.*--columns"),
        ("headerless-tsv/emg.tsv", {"window": None}, "no header.*--columns.*--window"),
        ("semicolon-ends-row/raw.txt", {}, r"no header.*--columns \?,\?,time,"),
        ("preamble-no-header/wrist.csv", {}, "no header.*--columns time,"),
        ("no-header", {}, "label_last.log.*no header.*label_last.txt.*no header"),
        ("one-hot-labels", {"label": "labelRun"}, "'labelWalk', as it is the label in another"),
        ("label-in-name/name_prefix", {}, "--label-from file, which gives 'run'.*--as.*--labels"),
        ("latin-1", {"window": None}, "line 1: it is not UTF-8.*--encoding.*--window"),
        ("ts-wrong-length/short_row.ts", {}, "line 9: it has 3 steps, but the header says 4"),
        ("ts-wrong-length/short_channel.ts", {}, "line 8: it has channels of 4 and 2 steps"),
    ],
)
def test_what_a_file_cannot_tell_is_asked_all_at_once(name, options, message):
    with pytest.raises(InputError, match=f"(?s){message}"):
        read_recordings(RECORDERS / name, **{"window": 20} | options)


def test_lost_steps_are_missing_where_they_were_lost():
    path = RECORDERS / "short-gaps/lost_packets.csv"
    frame, expected = pd.read_csv(path), np.full((160, 3), np.nan, np.float32)
    expected[np.rint(frame.time * 50).astype(int)] = frame[[*"xyz"]]
    found = read_recordings(path, window=20)
    np.testing.assert_equal(np.hstack(found.series).T, expected)
    assert str(found.usage) == "100% of 131 rows used (29 lost steps bridged)"


def test_reading_and_inspecting_import_no_jax():
    arguments = ["inspect", str(RECORDERS / "file-per-sensor"), "--window=20", "--plot=a.png"]
    code = f"import sys; sys.modules['jax'] = None; import tscil_jax.cli as c; c.main({arguments})"
    assert "6 windows of 20 steps" in subprocess.check_output(
        [sys.executable, "-c", code], text=True
    )
