"""Generated files in the four publishers' formats. Each value says where it came from."""

import io
import zipfile

import numpy as np

HAR_SIGNALS = [f"{s}_{a}" for s in ("total_acc", "body_acc", "body_gyro") for a in "xyz"]


def zipped(files):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, body in files.items():
            archive.writestr(zipfile.ZipInfo(name), body, zipfile.ZIP_DEFLATED)
    return packed.getvalue()


def lines(rows, separator, end="\n"):
    return "".join(separator.join(map(str, row)) + end for row in rows)


def uci_har():
    """Step t of channel c in window w is -(w + c / 16) for t = 0, and t after that."""
    files = {"__MACOSX/UCI HAR Dataset/train/._y_train.txt": "\0"}
    for split, count in (("train", 12), ("test", 6)):
        folder = f"UCI HAR Dataset/{split}"
        files[f"{folder}/y_{split}.txt"] = lines([[1 + w % 6] for w in range(count)], "")
        files[f"{folder}/subject_{split}.txt"] = lines([[count + w // 6] for w in range(count)], "")
        for c, signal in enumerate(HAR_SIGNALS):
            rows = [[f"{v:15.7e}" for v in (-(w + c / 16), *range(1, 128))] for w in range(count)]
            text = lines(rows, " ", "\r\n").replace("e+", "e+0").replace("e-", "e-0")
            files[f"{folder}/Inertial Signals/{signal}_{split}.txt"] = text
    return files


def dsa(activities=(1, 2, 16, 19)):
    """Channels 0 to 3 are the activity, the subject, the segment and the step."""
    return {
        f"data/a{a:02}/p{p}/s{s:02}.txt": lines(
            [[a, p, s, t, *[0.5] * 41] for t in range(125)], ","
        )
        for a in activities
        for p in range(1, 5)
        for s in (1, 60)
    }


def wisdm():
    """The channels are the subject, the step within the activity, and -0.25."""
    return {
        f"wisdm-dataset/raw/{device}/accel/data_{subject}_accel_{device}.txt": lines(
            [
                [subject, letter, 252207666810782 + t, subject, t, -0.25]
                for letter in ("AS" if subject == 1603 else "AMS")
                for t in range(450)
            ],
            ",",
            ";\n",
        )
        for subject in range(1600, 1604)
        for device in ("phone", "watch")
    }


def pamap2():
    """Column 4 is the row's number, column 5 the subject, and any other its own number."""
    # Activity 12 comes in two bouts, and 9 is not in the protocol.
    activity = np.repeat([0, 1, 0, 12, 0, 12, 9], [5, 3100, 5, 800, 5, 1400, 600])
    files = {"PAMAP2_Dataset/Optional/subject101.dat": "not read"}
    for subject in (101, 102):
        rows = [[n / 100, a, "NaN", 3, n, subject, *range(6, 54)] for n, a in enumerate(activity)]
        rows[8][6] = "NaN"
        files[f"PAMAP2_Dataset/Protocol/subject{subject}.dat"] = lines(rows, " ")
    return files


def published(name):
    """Returns the archive as the publisher packs it: all but DSA's have another inside."""
    files = globals()[name]()
    return zipped(files if name == "dsa" else {"inner.zip": zipped(files), "__MACOSX/._a.zip": "."})
