"""What each column is taken for."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.recordings.made import motion, save, summary
from tscil_jax import InputError, read_recordings

ROWS = np.arange(400)
NOISE = np.random.default_rng(1).normal(size=400).round(3)
CLEAN = ("x y z", 50, {"walk": 10, "run": 10})


def read(frame, **options):
    return read_recordings(save(frame), **{"window": 20} | options)


SPARE = {
    "row": ROWS + 7,
    "wraps": ROWS % 16,
    "skips": np.cumsum(1 + (NOISE > 1.5)) % 256,
    "counts down": 63 - ROWS % 64,
    "total": np.cumsum(NOISE > 1),
    "battery": 90 - ROWS // 70,
    "cell": np.linspace(4.2, 4.1, 400).round(2),
    "smoothly": np.linspace(100, 80, 400),
    "uptime": 5000 + 20 * ROWS,
    "host": 1.7e9 + (ROWS // 5) / 10,
    "written": pd.date_range("2024-03-04", periods=400, freq="20ms").strftime("%H:%M:%S.%f"),
    "Remarks": np.where(ROWS % 90 == 89, "slipped, twice", ""),
    "device_id": 7,
    "nothing": np.nan,
}


@pytest.mark.parametrize("name", SPARE)
def test_what_is_no_measurement_is_no_channel_and_is_listed(name):
    found = read(motion().assign(**{name: SPARE[name]}))
    assert summary(found) == CLEAN
    assert any(line.startswith(f"{name}: ") for line in found.description.summary())


@pytest.mark.parametrize("name", ["T", "activity", "target", "step", "sample", "index", "series"])
@pytest.mark.parametrize("clock", [True, False])
def test_a_measurement_is_a_channel_whatever_it_is_called(name, clock):
    warmth = (21 + np.sin(ROWS / 40) + 0.02 * NOISE).round(2)
    frame = motion().assign(**{name: warmth})
    found = read(frame if clock else frame.drop(columns="time"))
    assert summary(found)[:2] == (f"x y z {name}", 50 if clock else None)
    np.testing.assert_allclose(np.hstack(found.series)[3], warmth)


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        (np.where(ROWS < 200, 3, 8), "the label in another form"),
        (12, "never changes"),
        (np.sqrt(ROWS + 1.0), "only ever rises"),
        ([f"{value} g" for value in NOISE], "not plain numbers"),
        (np.where(ROWS % 2, "ACC", "GYR"), "take turns"),
    ],
)
def test_a_doubtful_column_is_refused_until_an_option_settles_it(values, reason):
    frame = motion().assign(q=values)
    with pytest.raises(InputError, match=f"'q', as .*{reason}.*--ignore q.*--channels"):
        read(frame)
    assert summary(read(frame, ignore="q")) == summary(read(frame, channels="x,y,z")) == CLEAN
    if not isinstance(frame.q[0], str):
        assert read(frame, channels="x,q").sensor.names == ("x", "q")


def test_a_code_for_the_label_is_found_across_files():
    for code, label in enumerate(("walk", "run")):
        save(
            motion(labels=[label], seed=code).drop(columns="label").assign(k=code), f"d/{label}.csv"
        )
    with pytest.raises(InputError, match="'k', as it is the label in another form"):
        read_recordings("d", window=20, label_from="file")


def takes(**columns):
    frame = motion(2560).drop(columns="time")
    return frame.assign(**{name: values(np.arange(2560)) for name, values in columns.items()})


@pytest.mark.parametrize("name", ["recording", "trial", "qq"])
def test_the_id_is_what_stays_and_not_what_counts(name):
    found = read(takes(**{name: lambda n: n // 128}, sample=lambda n: n % 128), window=None)
    assert (found.dense().shape, found.ids) == ((20, 3, 128), [*map(str, range(20))])


@pytest.mark.parametrize("labelled", [True, False])
def test_ids_that_start_again_under_each_label_are_other_series(labelled):
    frame = motion(240).drop(columns="time").assign(id=np.arange(240) // 40 % 3)
    found = read(frame if labelled else frame.drop(columns="label"), window=None, labelled=labelled)
    assert found.dense().shape == (6, 3, 40)


@pytest.mark.parametrize("name", ["null", "NULL", "NA", "nan", "None"])
def test_only_an_empty_cell_is_no_label(name):
    frame = motion(labels=(name, "", "run", "run"))
    assert summary(read(frame))[2] == {name: 5, "run": 10}
    whole = read(frame.assign(id=ROWS // 100).query("label != ''"), window=None)
    assert whole.labels.tolist() == [name, "run", "run"]


@pytest.mark.parametrize("prefix", ["", "label", "label_", "is_"])
@pytest.mark.parametrize("kind", [bool, int])
def test_a_column_for_each_class(prefix, kind):
    frame = motion(labels=("rest", "run", "", "row"))
    hot = pd.get_dummies(frame.pop("label"), dtype=kind).drop(columns="").add_prefix(prefix)
    found = read(frame.assign(switch=NOISE > 0).join(hot))
    assert summary(found) == ("x y z switch", 50, {"rest": 5, "run": 5, "row": 5})


@pytest.mark.parametrize("value", ["0.125", "1234.567"])
def test_a_point_that_separates_no_thousands_is_not_dropped(value):
    with pytest.raises(InputError, match=f"line 2.*'{value}' has a '.' that separates no"):
        read(f"label;t0;t1\na;{value};2\n", window=None, decimal=",")


@pytest.mark.parametrize("space", [" ", "\u00a0", "\u202f", "'"])
def test_thousands_may_be_set_apart_by_spaces(space):
    found = read(f"label;t0;t1\na;1{space}234,5;-12{space}000\n", window=None)
    assert found.dense().tolist() == [[[1234.5, -12000]]]


@pytest.mark.parametrize("number", ['"1,234,567"', "1.234.567"])
def test_two_marks_in_a_number_separate_thousands(number):
    assert read(f"label,t0,t1\na,{number},2\n", window=None).dense().tolist() == [[[1234567, 2]]]


def test_a_rows_ending_that_a_spreadsheet_kept_in_its_cell_costs_no_channel():
    frame = motion()
    assert summary(read(frame.assign(z=frame.z.astype(str) + ";"))) == CLEAN


def test_a_row_of_units_may_hold_a_number():
    header, rows = motion().assign(n=ROWS).to_csv(index=False).split("\n", 1)
    assert summary(read(f"{header}\ns,g,g,g,,1\n{rows}")) == CLEAN


def test_a_stray_blank_line_splits_no_gesture():
    header, *rows = motion(120).drop(columns="time").to_csv(index=False).splitlines()
    lines = [row + "\n" * (n % 30 == 29 or n == 6) for n, row in enumerate(rows)]
    assert read("\n".join([header, *lines]), window=None).dense().shape == (4, 3, 30)


def test_an_empty_column_of_labels_is_none():
    with pytest.raises(InputError, match="Say where the labels are"):
        read(motion().assign(label=""))


def test_a_repeated_header_and_a_last_row_cut_short_are_left_out():
    text = motion().to_csv(index=False).splitlines(keepends=True)
    assert summary(read("".join([*text[:90], text[0], *text[90:], "8.0,0.3"]))) == CLEAN


def test_a_large_file_is_read_as_its_first_rows_are():
    frame = motion(300_000, labels=("a", "b", "c")).assign(n=np.arange(300_000) % 65536)
    frame = frame.assign(cell=99 - np.arange(300_000) // 70_000, note="")
    frame.loc[250_000, ["x", "note"]] = np.nan, "dropped"
    found = read_recordings(save(frame, na_rep="NA", sep=";", decimal=","), window=100)
    assert summary(found) == ("x y z", 50, dict.fromkeys("abc", 1000))
    np.testing.assert_equal(np.hstack(found.series).T, frame[[*"xyz"]].to_numpy(np.float32))


CLOCKS = {
    "seconds": lambda t: t,
    "milliseconds": lambda t: np.rint(t * 1e3).astype(int) + 5321,
    "microseconds": lambda t: np.rint(t * 1e6).astype(int) + 1_500_000_000,
    "nanoseconds": lambda t: np.rint(t * 1e9).astype(int) + 7 * 10**12,
    "unix": lambda t: np.rint(t * 1e3).astype(int) + 1_700_000_000_000,
    "iso": lambda t: (pd.Timestamp("2024-03-04") + pd.to_timedelta(t, "s")).astype(str),
    "german": lambda t: (pd.Timestamp("2024-03-24") + pd.to_timedelta(t, "s")).strftime(
        "%d.%m.%Y %H:%M:%S.%f"
    ),
}


@settings(max_examples=150)
@given(st.integers(0, 2**32 - 1))
def test_one_recording_reads_alike_in_any_layout_and_under_any_names(tmp_path_factory, seed):
    rng = np.random.default_rng(seed)

    def some(choices):
        return [*choices][rng.integers(len(choices))]

    def name():
        return "".join(rng.choice([*"bdfgjkqvwz"], 6))

    rate = some([20, 25, 50, 100, 200])
    clean = motion(rate=rate, seed=seed)
    lost = np.isin(ROWS, rng.choice(ROWS[ROWS % 200 > 2][:-3], some([0, 10]))) & (ROWS % 200 < 197)
    channels = [name() for _ in "xyz"]
    columns = dict(zip(channels, clean[[*"xyz"]].to_numpy().T, strict=True))
    columns |= {name(): CLOCKS[some(CLOCKS)](clean.time.to_numpy()) for _ in range(some([1, 2]))}
    columns |= {
        name(): SPARE[key] for key in ("row", "wraps", "battery", "Remarks") if rng.random() < 0.4
    }
    frame, options = pd.DataFrame(columns), {}
    match some(["named", "given", "one-hot"]):
        case "named":
            frame[some(["label", "Activity", "CLASS"])] = clean.label
        case "given":
            frame[options.setdefault("label", name())] = clean.label
        case "one-hot":
            frame = frame.join(pd.get_dummies(clean.label, dtype=int))
    frame = frame.loc[~lost, rng.permutation(frame.columns)]
    separator, decimal = some([",.", ";,", "\t.", "\t,", "|.", ";."])
    header, *rows = frame.to_csv(index=False, sep=separator, decimal=decimal).splitlines()
    ending = some(["", separator, ";" * (separator == ",")])
    head = [header, *[separator.join("u" * frame.shape[1])] * some([0, 1])]
    if rng.random() < 0.2:
        head, options["columns"] = [], [*frame.columns]
    preamble = some([[], ["Trial 3, left wrist", ""], ["# Device: 7", "# Firmware 1.2", "---"]])
    text = some(["\n", "\r\n"]).join([*preamble, *head, *(row + ending for row in rows), ""])
    path = tmp_path_factory.mktemp("layouts") / some(["a.csv", "a.txt", "a.log"])
    path.write_bytes(text.encode(options.setdefault("encoding", some(["utf-8-sig", "utf-16"]))))

    found = read_recordings(path, window=20, **options)
    assert (sorted(found.sensor.names), found.sensor.rate) == (sorted(channels), rate)
    assert found.labels.tolist() == clean.label[::20].tolist()
    values = np.hstack(found.series)[[*map(found.sensor.names.index, channels)]]
    expected = np.where(lost, np.nan, clean[[*"xyz"]].to_numpy().T)
    np.testing.assert_equal(values, expected.astype(np.float32))
