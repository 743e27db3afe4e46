"""Units, rates, lost packets, and sensors in files of their own."""

import numpy as np
import pytest

from tests.recordings.made import motion, save, summary
from tscil_jax import InputError, read_recordings

ROWS = np.arange(2000)
RNG = np.random.default_rng(0)


def read(times, name="time", **options):
    frame = motion(len(times), labels=["walk"]).drop(columns="time").assign(**{name: times})
    return read_recordings(save(frame), **{"window": 100} | options)


@pytest.mark.parametrize("share", [0.005, 0.01, 0.03, 0.2])
@pytest.mark.parametrize("jitter", [0, 0.1])
def test_lost_packets_cost_no_more_than_themselves(share, jitter):
    rng = np.random.default_rng(0)
    kept = np.flatnonzero(rng.random(12_800) > share)
    found = read((kept + rng.uniform(-jitter, jitter, len(kept)) / 2) / 50, window=128)
    assert (found.sensor.rate, found.usage.breaks) == (50, 0)
    assert len(found) >= 99
    assert found.usage.bridged == pytest.approx(12_800 - len(kept), abs=40)


@pytest.mark.parametrize(("lost", "breaks"), [(25, 0), (26, 1), (5000, 1)])
def test_only_a_long_gap_is_a_break(lost, breaks):
    found = read((ROWS + lost * (ROWS >= 950)) / 50)
    assert (found.usage.breaks, int(np.isnan(found.dense()[:, 0]).sum())) == (
        breaks,
        lost * (1 - breaks),
    )


LATE = ROWS / 50
LATE[700:705] = LATE[705] - 0.001 * np.arange(5, 0, -1)
SWAPPED = ROWS / 50
SWAPPED[[500, 501]] = SWAPPED[[501, 500]]
WHOLE = {
    "whole seconds": 1_700_000_000 + (ROWS + 17) // 50,
    "whole seconds from zero": ROWS // 50,
    "packets": 1_700_000_000_000 + ROWS // 10 * 200 + RNG.integers(0, 30, 200).repeat(10),
    "bursts": ROWS // 8 * 0.16 + ROWS % 8 * 1e-4,
    "a stamp for each packet": np.where(ROWS % 5, np.nan, ROWS / 50),
    "late, not lost": LATE,
    "overtaken": SWAPPED,
    "jitter in milliseconds": 20 * ROWS + RNG.integers(0, 9, 2000),
}


@pytest.mark.parametrize("kind", WHOLE)
def test_an_uneven_clock_gives_the_rate_and_loses_nothing(kind):
    found = read(WHOLE[kind])
    assert (len(found), found.usage.bridged) == (20, 0)
    assert found.sensor.rate == pytest.approx(50, rel=0.005)


def test_a_packet_counter_shows_losses_where_there_is_no_clock():
    found = read(np.delete(np.arange(2003), [300, 511, 512]) % 256, "n")
    assert (found.sensor.rate, len(found), found.usage.bridged) == (None, 20, 3)


@pytest.mark.parametrize(
    ("step", "name", "options", "rate"),
    [
        (10, "time", {}, 100),
        (10, "time", {"time_unit": "s"}, 0.1),
        (10, "time", {"window": "20min"}, 0.1),
        (60, "Time (s)", {}, 1 / 60),
        (60, "time", {"time_unit": "ms"}, 1000 / 60),
        (1000, "micros", {}, 1000),
        (1000, "time", {"rate": 1}, 1),
        (1, "time_ms", {}, 1000),
        (655, "time", {"time_unit": "steps", "rate": 50}, 50),
    ],
)
def test_a_unit_follows_from_the_name_the_size_or_the_user(step, name, options, rate):
    assert read(step * ROWS, name, **options).sensor.rate == pytest.approx(rate, rel=1e-5)


@pytest.mark.parametrize(
    ("step", "name", "options", "message"),
    [
        (60, "time", {}, "--time-unit ms for 16.67 Hz, or --time-unit s for 0.01667 Hz"),
        (1000, "time", {}, "--time-unit ms for 1 Hz, or --time-unit us for 1000 Hz"),
        (
            50_000_000,
            "time (s)",
            {},
            "2e-08 Hz, which no sensor has. Give --time-unit ns for 20 Hz",
        ),
        (0.04, "time", {"rate": 20}, "its clock gives 25 Hz, and --rate says 20"),
    ],
)
def test_an_unclear_or_absurd_rate_is_refused(step, name, options, message):
    with pytest.raises(InputError, match=message):
        read(step * ROWS, name, **options)


def test_a_name_that_contradicts_the_size_of_unix_times_is_refused():
    with pytest.raises(InputError, match="said to be in ms, but looks like a Unix time in s"):
        read(1.7e9 + ROWS / 50, "epoch (ms)")


def test_a_few_empty_stamps_lose_no_row():
    found = read(np.where(np.isin(ROWS, [0, 5, 6, 900]), np.nan, ROWS / 50))
    assert (found.sensor.rate, len(found), found.usage.bridged) == (50, 20, 0)


def test_the_first_known_rate_holds_for_all_files():
    save(motion().drop(columns="time"), "d/1.csv")
    save(motion(seed=1), "d/2.csv")
    assert read_recordings("d", window=20).sensor.rate == 50
    save(motion(rate=12.5, seed=2), "d/3.csv")
    with pytest.raises(InputError, match=r"3\.csv, line 2: .* 12\.5 Hz"):
        read_recordings("d", window=20)


def test_of_many_files_the_least_used_are_listed(caplog):
    for number in range(30):
        save(motion(59 if number == 27 else 40, labels=["a"], seed=number), f"d/{number}.csv")
    with caplog.at_level("INFO"):
        read_recordings("d", window=20)
    assert "27.csv: 2 windows; 67% of 59 rows used" in caplog.text
    assert "and 10 more" in caplog.messages[-2]
    assert caplog.messages[-1].startswith("In all: 60 windows of 20 steps at 50 Hz")


def sensor(rate, start=1.7e9, seed=0, names="xyz", seconds=8):
    """Its first channel is a wave of the time, the same for every sensor."""
    frame = motion(int(seconds * rate), rate, seed=seed).drop(columns="label")
    frame = frame.assign(x=np.sin(3 * (frame.time + start % 100)), time=frame.time + start)
    return frame.set_axis(["time", *names], axis=1)


def test_sensors_at_other_rates_are_joined_by_time():
    save(sensor(100), "d/walk/one/Accelerometer.csv")
    gyro = sensor(40, start=1.7e9 + 0.013, seed=1)
    save(gyro.drop(range(200, 220)), "d/walk/one/Gyroscope.csv")
    save("version,device\n2,phone\n", "d/walk/one/Metadata.csv")
    save("Recorded on 3 March, in the park.\nIt rained.\n", "d/notes.txt")
    found = read_recordings("d", window=100, label_from="folder")
    assert (found.sensor.names[3], found.sensor.rate, len(found)) == ("Gyroscope.x", 100, 8)
    fast, slow = np.hstack(found.series)[[0, 3]]
    silent = np.flatnonzero(np.isnan(slow))
    assert (silent.min(), silent.max(), len(silent)) == (502, 548, 47)
    np.testing.assert_allclose(slow[2:495], fast[2:495], atol=0.002)
    alone = read_recordings("d", window=100, label_from="folder", ignore="Gyroscope")
    assert alone.sensor.names == ("x", "y", "z")
    some = read_recordings(
        "d", window=100, label_from="folder", channels="Accelerometer.y,Gyroscope.z"
    )
    assert some.sensor.names == ("Accelerometer.y", "Gyroscope.z")


@pytest.mark.parametrize(
    ("files", "start", "channels", "windows"),
    [
        ("walk_1_acc walk_1_gyro walk_2_acc walk_2_gyro", 0, 6, 16),
        ("anna_acc anna_gyro bob_acc bob_gyro", 0, 6, 16),
        ("Accelerometer Linear_Accelerometer Gyroscope", 0, 9, 8),
        ("take1 take2", 1.7e9, 3, 16),
        ("anna bob", 0, 3, 16),
    ],
)
def test_sensors_are_told_from_takes(files, start, channels, windows):
    for seed, name in enumerate(files.split()):
        save(sensor(50, start, seed), f"d/{name}.csv")
    found = read_recordings("d", window=50, as_="walk")
    assert (found.sensor.channels, len(found)) == (channels, windows)


def test_files_with_other_columns_are_sensors_whatever_their_names():
    save(sensor(50), "d/p.csv")
    save(sensor(10, seed=1, names="uvw"), "d/q.csv")
    assert summary(read_recordings("d", window=50, as_="a")) == ("x y z u v w", 50, {"a": 8})


def test_files_that_may_be_either_are_refused_until_the_user_says():
    save(sensor(50), "d/left.csv")
    save(sensor(50, seed=1), "d/right.csv")
    with pytest.raises(InputError, match=r"cover the same time.*--join yes.*--join no"):
        read_recordings("d", window=50, as_="a")
    for join, shape in (("yes", (8, 6, 50)), ("no", (16, 3, 50))):
        assert read_recordings("d", window=50, as_="a", join=join).dense().shape == shape


def test_a_gyroscope_is_never_more_accelerometer():
    save(sensor(50), "d/a/walk_accel.csv")
    save(sensor(50, seed=1), "d/b/walk_gyro.csv")
    with pytest.raises(InputError, match="named after different sensors"):
        read_recordings("d", window=50, as_="walk")
