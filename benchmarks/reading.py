"""Times the reading of users' files: many small ones, one large one, and some past the limits.

    python -m benchmarks.reading

The recordings are seeded random numbers. It exits with 1 if a target is missed.
"""

import gzip
import itertools
import statistics
import sys
import tempfile
import timeit
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from benchmarks.own_data import TSCIL
from benchmarks.processes import measure
from benchmarks.tables import print_table
from tscil_jax import InputError, read_recordings

CLASSES = ("walk", "run", "sit", "cycle")


def seconds(action, repeat=3):
    """Returns the median time of a call."""
    return statistics.median(timeit.repeat(action, number=1, repeat=repeat))


def recording(rows, seed, start=0):
    """Returns a clock at 50 Hz and six channels, with five decimals."""
    values = np.random.default_rng(seed).normal(size=(6, rows)).round(5)
    channels = dict(zip(("ax", "ay", "az", "gx", "gy", "gz"), values, strict=True))
    return pa.table({"time": (start + np.arange(rows)) / 50} | channels)


def many_files(folder):
    """Yields the times for 8,000 files over those for 800. Each has 128 rows."""
    for count in (800, 8000):
        for number in range(count):
            path = folder / str(count) / CLASSES[number % 4] / f"{number}.csv"
            path.parent.mkdir(parents=True, exist_ok=True)
            pyarrow.csv.write_csv(recording(128, number), path)
    flags = ("--window=64", "--label-from=folder", "--method=analytic_fast")
    for name, time in {
        "`read_recordings`": lambda path: seconds(
            lambda: read_recordings(path, window=64, label_from="folder")
        ),
        "`tscil learn`": lambda path: measure(TSCIL, "learn", f"{path}-m", path, *flags).seconds,
    }.items():
        few, many = time(folder / "800"), time(folder / "8000")
        yield f"{name}, 8,000 files over 800", many, few, 12


def large_file(folder):
    """Yields the time for a gigabyte of CSV over pyarrow's, which only parses it."""
    path, rows = folder / "large.csv", 100_000
    with path.open("wb") as file:
        for number in itertools.takewhile(lambda _: file.tell() < 1e9, itertools.count()):
            label = pa.array([CLASSES[number % 4]] * rows)
            options = pyarrow.csv.WriteOptions(include_header=not number, quoting_style="none")
            table = recording(rows, number, number * rows).append_column("label", label)
            pyarrow.csv.write_csv(table, file, options)
    readers = (lambda: read_recordings(path, window=128), lambda: pyarrow.csv.read_csv(path))
    turns = [[seconds(reader, 1) for reader in readers] for _ in range(5)]
    yield "`read_recordings`, 1 GB of CSV, over pyarrow", *np.median(turns, axis=0), 2


def past_the_limits(folder):
    """Yields the times to refuse files that unpack to 2 GiB."""
    rows = b"0,0,0,0\n" * 2**21
    with gzip.open(folder / "a.csv.gz", "wb") as file:
        file.writelines([rows] * 128)
    with (
        zipfile.ZipFile(folder / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive,
        archive.open("a.csv", "w", force_zip64=True) as file,
    ):
        file.writelines([rows] * 128)
    (folder / "a.xlsx").hardlink_to(folder / "a.zip")

    def refuse(path):
        try:
            read_recordings(path, window=64, as_="rest")
        except InputError as error:
            if "limit" in str(error):
                return
        sys.exit(f"{path} was not refused for its size.")

    for name in ("a.csv.gz", "a.zip", "a.xlsx"):
        time = seconds(lambda name=name: refuse(folder / name))
        yield f"Refusing `{name[1:]}` that unpacks to 2 GiB", time, None, 2


def inspecting(folder):
    """Yields the times of `tscil inspect` on a minute of recording, from start to end."""
    pyarrow.csv.write_csv(recording(3000, 0), path := folder / "minute.csv")
    for name, more in (("", []), (" --plot", ["--plot", folder / "a.png"])):
        command = (TSCIL, "inspect", path, "--window=2s", "--as=walk", *more)
        time = statistics.median(measure(*command).seconds for _ in range(5))
        yield f"`tscil inspect{name}`, 3,000 rows", time, None, 2


def main():
    """Prints the figures."""
    rows, missed = [], []
    for job in (inspecting, many_files, large_file, past_the_limits):
        with tempfile.TemporaryDirectory() as folder:
            for name, time, base, most in job(Path(folder)):
                if base:
                    rows.append((name, f"{time:.1f} s / {base:.1f} s = {time / base:.1f}", most))
                else:
                    rows.append((name, f"{time:.2f} s", f"{most} s"))
                missed += [name] * bool(time / (base or 1) > most)
    print_table(("Job", "Measured", "At most"), rows)
    if missed:
        sys.exit(f"Missed: {'; '.join(missed)}")


if __name__ == "__main__":
    main()
