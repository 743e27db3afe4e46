"""Ways to set samples aside. Each is fixed, so every seed and method meets the same split."""

import numpy as np
from jaxtyping import Bool, Shaped
lazy from sklearn.model_selection import train_test_split

from tscil_jax.errors import InputError


def random_quarter(y: Shaped[np.ndarray, "samples"], name: str) -> Bool[np.ndarray, "samples"]:
    """Marks a quarter of each class, as the TSCIL benchmark does with scikit-learn and seed 0."""
    rows = np.arange(len(y))
    try:
        _, chosen = train_test_split(rows, test_size=0.25, stratify=y, random_state=0)
    except ValueError as error:
        raise InputError(
            f"This copy of {name} has too few windows to test a quarter of each class ({len(y)} "
            f"in {len(np.unique(y))} classes). Add more of the publisher's files."
        ) from error
    return np.isin(rows, chosen)


def share_of_each_class(
    y: Shaped[np.ndarray, "samples"], share: float
) -> Bool[np.ndarray, "samples"]:
    """Marks a share of each class: at least one sample, unless that is all the class has."""
    rng, marked = np.random.default_rng(0), np.zeros(len(y), bool)
    for label in np.unique(y):
        rows = rng.permutation(np.flatnonzero(y == label))
        marked[rows[: min(max(round(share * len(rows)), 1), len(rows) - 1)]] = True
    return marked


def share_of_subjects(
    y: Shaped[np.ndarray, "samples"], subjects: Shaped[np.ndarray, "samples"], share: float
) -> Bool[np.ndarray, "samples"]:
    """Marks all samples of some subjects: the first draw that leaves every class on both sides."""
    rng, everyone, classes = np.random.default_rng(0), np.unique(subjects), len(np.unique(y))
    count = max(round(share * len(everyone)), 1)
    for _ in range(200):
        marked = np.isin(subjects, rng.permutation(everyone)[:count])
        if len(np.unique(y[marked])) == len(np.unique(y[~marked])) == classes:
            return marked
    raise InputError(
        f"No {count} of these {len(everyone)} subjects can be set aside so that both sides have "
        "every class. Add more subjects' files, or use data.split=paper."
    )
