"""Invented recordings, and ways to save and to sum up what is read from them."""

import collections
from pathlib import Path

import numpy as np
import pandas as pd

RECORDERS = Path(__file__).parents[1] / "recorders"


def motion(rows=400, rate=50, labels=("walk", "run"), seed=0):
    """Returns the columns time, x, y, z and label, with the labels in equal stretches."""
    rng, own = np.random.default_rng(seed), np.arange(rows) * len(labels) // rows
    pace = np.array([0.2 + sum(map(ord, str(label))) % 7 / 5 for label in labels])[own]
    x = np.sin(pace * np.arange(rows) + np.arange(3)[:, None]) + rng.normal(0, 0.1, (3, rows))
    channels = dict(zip("xyz", x.round(3), strict=True))
    return pd.DataFrame({"time": np.arange(rows) / rate, **channels, "label": np.take(labels, own)})


def save(frame, name="a.csv", **options):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    if isinstance(frame, str):
        Path(name).write_text(frame)
    else:
        frame.to_csv(name, index=False, **options)
    return name


def summary(found):
    """Returns the channels' names or number, the rate, and the series of each class."""
    counts = len(found) if found.labels is None else collections.Counter(found.labels.tolist())
    rate = found.sensor.rate and round(found.sensor.rate, 3)
    return (
        " ".join(found.sensor.names) if found.sensor.names else found.sensor.channels,
        rate,
        counts,
    )
