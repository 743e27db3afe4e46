"""Cuts a dataset into tasks with disjoint classes."""

import dataclasses
import functools

import numpy as np

from tscil_jax.data.dataset import Dataset, Split
from tscil_jax.errors import InputError


@dataclasses.dataclass(frozen=True)
class Stream:
    """A dataset's classes in one seed's order, a few to a task. The last task takes what is left.

    The splits it returns number the classes in order of arrival. In a `joint` stream, all tasks
    are learned at once but still tested one by one.
    """

    dataset: Dataset
    seed: int
    classes_per_task: int
    joint: bool = False

    def __post_init__(self) -> None:
        for task in range(len(self)):
            if not self.test_size(task, task + 1):
                labels = self.class_order[self.classes_before(task) : self.classes_before(task + 1)]
                raise InputError(
                    f"The test data have no sample of {labels.tolist()}, which make up task "
                    f"{task + 1} for seed {self.seed}. Add some, or remove those classes."
                )

    def __len__(self) -> int:
        return -(-len(self.class_order) // self.classes_per_task)

    @functools.cached_property
    def class_order(self) -> np.ndarray:
        """The labels in order of arrival."""
        return np.random.default_rng(self.seed).permutation(self.dataset.classes)

    @functools.cached_property
    def rounds(self) -> list[range]:
        """The tasks that are learned together, in turn."""
        tasks = range(len(self))
        return [tasks] if self.joint else [range(task, task + 1) for task in tasks]

    def classes_before(self, task: int) -> int:
        """Returns how many classes the tasks before `task` have."""
        return min(task * self.classes_per_task, len(self.class_order))

    def train(self, task: int, count: int = 1) -> Split:
        """Returns the training samples of a task, or of `count` tasks from it on."""
        return self._select(self.dataset.train.x, self._arrivals[0], task, count)

    def test(self, task: int) -> Split:
        """Returns a task's test samples."""
        return self._select(self.dataset.test.x, self._arrivals[1], task)

    def train_size(self, start: int, stop: int) -> int:
        """Counts the training samples of the tasks from `start` to before `stop`."""
        return int(self._among(self._arrivals[0], start, stop).sum())

    def test_size(self, start: int, stop: int) -> int:
        """Counts the test samples of the tasks from `start` to before `stop`."""
        return int(self._among(self._arrivals[1], start, stop).sum())

    @functools.cached_property
    def _arrivals(self) -> list[np.ndarray]:
        sorter = np.argsort(self.class_order)
        splits = (self.dataset.train, self.dataset.test)
        return [sorter[np.searchsorted(self.class_order, s.y, sorter=sorter)] for s in splits]

    def _among(self, y: np.ndarray, start: int, stop: int) -> np.ndarray:
        return (y >= self.classes_before(start)) & (y < self.classes_before(stop))

    def _select(self, x: np.ndarray, y: np.ndarray, task: int, count: int = 1) -> Split:
        chosen = self._among(y, task, task + count)
        return Split(x[chosen], y[chosen])
