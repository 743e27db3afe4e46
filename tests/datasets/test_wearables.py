"""The four sensor benchmarks, from an archive on the loopback server to arrays."""

import functools
import hashlib
import re

import numpy as np
import pytest
from sklearn.model_selection import train_test_split

from tests import publishers
from tests.publishers import zipped
from tscil_jax import InputError
from tscil_jax.datasets import zips
from tscil_jax.datasets.download import download
from tscil_jax.datasets.load import load_benchmark
from tscil_jax.datasets.table import read_table
from tscil_jax.datasets.wearables import BENCHMARKS
from tscil_jax.storage import data_folder

published = functools.cache(publishers.published)


@pytest.fixture
def serve(archive, monkeypatch):
    def call(name):
        archive.files[f"/{name}.zip"] = body = published(name)
        monkeypatch.setitem(vars(BENCHMARKS[name]), "sha256", hashlib.sha256(body).hexdigest())
        return name

    return call


def unpack(files, folder):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, newline="")
    return folder


def both(dataset):
    return map(np.concatenate, zip(dataset.train, dataset.test, strict=True))


def test_uci_har(serve):
    dataset = load_benchmark(serve("uci_har"))
    assert (dataset.train.x.shape, dataset.test.x.shape) == ((12, 9, 128), (6, 9, 128))
    assert dataset.test.y.tolist() == [1, 2, 3, 4, 5, 6]
    assert dataset.train.x[7, :, 0].tolist() == [-(7 + c / 16) for c in range(9)]
    assert dataset.train.x[7, 3, 1:].tolist() == list(range(1, 128))
    assert dataset.partial == "18 of 10,299 windows"
    assert dataset.describe()["class_names"][5] == "lying"


def test_dsa(serve):
    dataset = load_benchmark(serve("dsa"))
    keys = np.array([(a, p, s) for a in (1, 2, 19) for p in range(1, 5) for s in (1, 60)])
    _, tested = train_test_split(keys, test_size=0.25, stratify=keys[:, 0], random_state=0)
    assert dataset.test.x[:, :3, 0].tolist() == sorted(tested.tolist())
    x, y = both(dataset)
    assert x.shape == (24, 45, 125)
    assert (x[:, 0, 0] == y).all()
    assert (x[:, 3] == np.arange(125)).all()
    assert dataset.partial == "24 of 8,640 segments"


@pytest.mark.parametrize("pad_last", [False, True])
def test_wisdm(serve, pad_last):
    dataset = load_benchmark(serve("wisdm"), pad_last=pad_last)
    x, y = both(dataset)
    assert x.shape == (11 * (2 + pad_last), 3, 200)
    assert np.unique(y, return_counts=True)[1].tolist() == [n * (2 + pad_last) for n in (4, 3, 4)]
    last = [[*range(400, 450), *[0] * 150]] * pad_last
    assert np.unique(x[:, 1], axis=0).tolist() == [[*range(200)], [*range(200, 400)], *last]
    assert dataset.classes.tolist() == ["A", "M", "S"]
    assert dataset.partial == "4 of 51 subjects"


def test_pamap2(serve):
    dataset = load_benchmark(serve("pamap2"))
    first = dataset.train.x[0]
    assert first.shape == (36, 170)
    assert first[2:, 0].tolist() == [*range(6, 16), *range(21, 33), *range(38, 50)]
    assert np.isnan(first[2, 1])
    # Lying fills rows 5 to 3104. The stairs' bouts begin at 3110 and 3915; a quarter is 550 rows.
    starts = {
        "train": [*range(5, 1800, 255), 3110, 3365, 3915, 4170],
        "test": [2330, 2585, 4765],
    }
    for split, expected in starts.items():
        x, y = getattr(dataset, split)
        assert x[:, 0, 0].tolist() == 2 * expected
        assert (np.diff(x[:, 0]) == 3).all()
        assert (y == np.where(x[:, 0, 0] < 3105, 1, 12)).all()
    assert not set(dataset.train.x[:, 0].ravel()) & set(dataset.test.x[:, 0].ravel())
    assert dataset.partial == "2 of 9 subjects"


@pytest.mark.parametrize(("name", "channel"), [("dsa", 1), ("wisdm", 0), ("pamap2", 1)])
def test_a_split_by_subject_keeps_people_apart_and_every_class_on_both_sides(serve, name, channel):
    dataset = load_benchmark(serve(name), split="subject")
    # Of PAMAP2's two subjects, only one is left to train on.
    for split in [dataset] if name == "pamap2" else [dataset, dataset.for_validation()]:
        assert not set(split.train.x[:, channel, 0]) & set(split.test.x[:, channel, 0])
        assert set(split.train.y) == set(split.test.y)
    assert len(next(both(dataset))) == len(next(both(load_benchmark(name))))


@pytest.mark.parametrize("name", BENCHMARKS)
def test_a_folder_and_either_archive_give_the_same_and_are_parsed_once(
    serve, name, tmp_path, monkeypatch
):
    expected = load_benchmark(serve(name)).describe()
    files = getattr(publishers, name)()
    (tmp_path / "inner.zip").write_bytes(zipped(files))
    sources = [None, unpack(files, tmp_path / "unpacked"), tmp_path / "inner.zip"]
    for _ in range(2):
        assert [load_benchmark(name, source).describe() for source in sources] == 3 * [expected]
        monkeypatch.setattr(zips, "opened", None)


def test_an_edited_file_or_a_damaged_cache_is_read_again(tmp_path, monkeypatch):
    monkeypatch.setenv("TSCIL_CACHE", str(tmp_path / "cache"))
    folder = unpack(publishers.dsa((1, 2)), tmp_path / "dsa")
    before = load_benchmark("dsa", folder).describe()
    (entry,) = (tmp_path / "cache" / "parsed").iterdir()
    entry.write_bytes(entry.read_bytes()[:-9])
    assert load_benchmark("dsa", folder).describe() == before
    file = folder / "data/a01/p1/s01.txt"
    file.write_text(file.read_text().replace("0.5", "7", 1))
    assert next(both(load_benchmark("dsa", folder)))[:, 4:].max() == 7


@pytest.mark.parametrize("damage", [lambda body: body[:-1], lambda body: b"<html>Moved</html>"])
def test_a_download_that_is_not_the_archive_is_not_kept(serve, archive, damage):
    serve("dsa")
    archive.files["/dsa.zip"] = damage(whole := archive.files["/dsa.zip"])
    with pytest.raises(InputError, match=r"(?s)dsa\.zip arrived cut short.*data\.source"):
        load_benchmark("dsa")
    assert not [file for file in data_folder().rglob("*") if file.is_file() and file.read_bytes()]
    archive.files["/dsa.zip"] = whole
    assert len(load_benchmark("dsa").train.y) == 18


@pytest.mark.parametrize("terminal", ["0", "1"])
def test_a_download_shows_progress(archive, tmp_path, monkeypatch, capsys, terminal):
    for name in ("TTY_COMPATIBLE", "TTY_INTERACTIVE"):
        monkeypatch.setenv(name, terminal)
    monkeypatch.setenv("TERM", "xterm")
    archive.files["/big"] = body = bytes(3_000_000)
    monkeypatch.setattr("tscil_jax.progress._SECONDS_BETWEEN_LINES", 0)
    download(f"{archive.url}/big", hashlib.sha256(body).hexdigest(), tmp_path / "big")
    assert re.search(r"downloading .*100%.* s left", capsys.readouterr().err)
    assert (tmp_path / "big").read_bytes() == body


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda: published("dsa")[:5000], r"given\.zip is cut short"),
        (
            lambda: published("dsa").replace(published("dsa")[90:99], bytes(9), 1),
            r"s01\.txt is cut",
        ),
        (lambda: zipped({"inner.zip": published("dsa")[:5000]}), r"given\.zip/inner\.zip is cut"),
        (lambda: published("uci_har"), r"given\.zip holds no file of dsa, such as data/a01"),
        (lambda: zipped({"data/a01/p1/s01.txt": "", "b/a01/p1/s01.txt": ""}), "two copies"),
        (lambda: zipped(dict(list(publishers.dsa().items())[:9])), "too few windows"),
    ],
)
def test_a_truncated_or_wrong_archive_is_named(tmp_path, body, message):
    (tmp_path / "given.zip").write_bytes(body())
    with pytest.raises(InputError, match=message):
        load_benchmark("dsa", tmp_path / "given.zip")


def test_an_archive_that_would_unpack_to_too_much_is_refused(serve, monkeypatch):
    monkeypatch.setattr(zips, "MAX_FILE_BYTES", 1000)
    monkeypatch.setenv("TSCIL_CACHE", str(data_folder() / "cache"))
    with pytest.raises(InputError, match=r"s01\.txt holds .* past the limit"):
        load_benchmark(serve("dsa"))


def test_names_in_an_archive_never_become_files(tmp_path, monkeypatch):
    (folder := tmp_path / "a" / "b").mkdir(parents=True)
    monkeypatch.chdir(folder)
    files = {f"../{name}": text for name, text in publishers.dsa((1, 2)).items()}
    (folder / "given.zip").write_bytes(zipped(files | {f"{tmp_path}/out.txt": "x"}))
    assert len(load_benchmark("dsa", folder).train.y) == 12
    assert [path.name for path in sorted(tmp_path.rglob("*"))] == ["a", "b", "given.zip"]


def edit_line(number, change):
    def edit(text):
        rows = text.splitlines(keepends=True)
        rows[number - 1] = change(rows[number - 1])
        return "".join(rows)

    return edit


@pytest.mark.parametrize(
    ("name", "file", "edit", "message"),
    [
        ("uci_har", "gyro_y_test.txt", None, "lacks body_gyro_y_test.txt"),
        ("uci_har", "total_acc_z_train.txt", edit_line(12, lambda _: ""), "11 rows, but y_train"),
        ("uci_har", "/y_test.txt", edit_line(3, lambda _: "7\n"), "line 3: the activity"),
        (
            "dsa",
            "a02/p3/s60.txt",
            edit_line(9, lambda s: s[4:]),
            "line 9: it has 43 values, not 45",
        ),
        ("dsa", "a02/p3/s60.txt", edit_line(1, lambda s: "?" + s), r"line 1: could not read '\?2'"),
        ("dsa", "a02/p3/s60.txt", edit_line(7, lambda s: "nan" + s[1:]), "line 7: a value is NaN"),
        ("dsa", "a02/p3/s60.txt", lambda text: "", "has no rows"),
        ("wisdm", "1602_accel_phone.txt", lambda text: text[:-14], "line 1350: it has 4 values"),
        ("wisdm", "1602_accel_phone.txt", lambda t: t.replace("M", "N"), "line 451: the activity"),
        ("wisdm", "1602_accel_phone.txt", edit_line(5, lambda s: "2" + s[1:]), "line 5: the subj"),
        ("pamap2", "subject102.dat", edit_line(40, lambda s: s.replace("NaN", "inf")), "line 40"),
    ],
)
def test_a_missing_file_or_malformed_row_is_named(tmp_path, name, file, edit, message):
    files = getattr(publishers, name)()
    (path,) = (path for path in files if path.endswith(file))
    text = files.pop(path)
    unpack(files | ({path: edit(text)} if edit else {}), tmp_path)
    with pytest.raises(InputError, match=message) as caught:
        load_benchmark(name, tmp_path)
    assert file in str(caught.value)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff1.5,-2,3e2\r\n\r\n,,\r\n4,5.25,6\r\n",
        "Export of 2024\nx;y;z\n1,5;-2;300\n4;5,25;6",
        '"1.5"\t"-2"\t"300"\r4\t5.25\t6\t\r',
        '"1.5","-2","300"\n4, 5.25, 6',
        "1,5;-2.0;300\n4;5,25;6",
        "  1.5  -2 +3.0E+002\n 4 5.25 6;\n",
    ],
)
def test_rows_as_people_save_them_read_the_same(text):
    table = read_table(zips.File("a.txt", 0, text.encode), 3)
    assert table.values.tolist() == [[1.5, -2, 300], [4, 5.25, 6]]


def test_a_first_row_of_negative_values_does_not_turn_separators_into_decimal_commas():
    table = read_table(zips.File("a.txt", 0, "7,-1.5,-2.5;\n7,1.5,2.5;\n".encode), 3)
    assert table.values.tolist() == [[7, -1.5, -2.5], [7, 1.5, 2.5]]
