"""The `data` section of a config: which samples, and how they are cut into tasks."""

import dataclasses
import re
from pathlib import Path
from typing import Any

import numpy as np

from tscil_jax.data.archive import UWAVE, load_archived, local_sets, published_sets, spelling
from tscil_jax.data.benchmarks import SPLITS, load_benchmark
from tscil_jax.data.dataset import Dataset, Split
from tscil_jax.data.labels import is_text, spelled_like
from tscil_jax.data.readers import SUFFIXES, read
from tscil_jax.data.readers.reading import Reading
from tscil_jax.data.sensors import BENCHMARKS
from tscil_jax.data.stream import Stream
from tscil_jax.errors import InputError, as_text, check_choice, check_count, check_flag, suggest


@dataclasses.dataclass(frozen=True)
class DataSettings:
    """The keys under `data`, with what is left to the dataset filled in."""

    name: str
    source: str
    train: str
    test: str
    split: str
    pad_last: bool
    classes_per_task: int | tuple[int, ...]
    tuning_classes: int
    pca: int
    pca_per_task: bool
    reading: Reading

    @classmethod
    def from_config(cls, data: dict[str, Any]) -> DataSettings:
        """Checks every value that can be checked without reading the data."""
        data = data | {
            k: as_text(f"data.{k}", data[k]) for k in ("name", "source", "train", "test")
        }
        data["name"] = data["name"] and _known_name(data["name"], _path(data["source"]))
        for key in ("tuning_classes", "pca"):
            if data[key] is None:
                data[key] = getattr(BENCHMARKS.get(data["name"]), key, 0)
        if isinstance(sizes := data["classes_per_task"], list | tuple):
            data["classes_per_task"] = sizes[0] if len(sizes) == 1 else tuple(sizes)
        reading = Reading(**{key: data.pop(key) for key in vars(Reading())})
        return cls(**data, reading=reading)

    def __post_init__(self) -> None:
        sizes = self.classes_per_task
        for size in sizes if isinstance(sizes, tuple) and sizes else (sizes,):
            check_count("data.classes_per_task", size)
        check_count("data.tuning_classes", self.tuning_classes, least=0)
        check_count("data.pca", self.pca, least=0)
        check_choice("data.split", self.split, SPLITS)
        check_flag("data.pad_last", self.pad_last)
        check_flag("data.pca_per_task", self.pca_per_task)
        if self.name and (self.train or self.test):
            raise InputError(
                f"data.train and data.test cannot be used beside data.name={self.name!r}. For your "
                "own files use --config=custom."
            )
        if not self.name and not (self.train and self.test):
            raise InputError(
                "Name your files with --config.data.train=TRAIN --config.data.test=TEST. Each is "
                f"one of {', '.join(SUFFIXES)}."
            )
        for wrong, message in (
            (self.tuning_classes == 1, "data.tuning_classes must be 0, or at least 2."),
            (self.source and not self.name, "data.source needs data.name. Leave it out."),
            (
                self.name and self.reading != Reading(),
                f"data.{{{','.join(vars(self.reading))}}} are for your own files. Leave them out.",
            ),
            (self.pad_last and self.name != "wisdm", "data.pad_last is for wisdm. Leave it out."),
            (self.pca_per_task and not self.pca, "data.pca_per_task needs data.pca above 0."),
            (
                self.split == "subject" and self.name not in BENCHMARKS,
                f"data.split=subject needs subjects, which only {', '.join(BENCHMARKS)} name.",
            ),
        ):
            if wrong:
                raise InputError(message)

    def load(self) -> Dataset:
        """Reads and checks the data."""
        source = _path(self.source)
        if self.name in BENCHMARKS:
            options = {"pad_last": True} if self.pad_last else {}
            return load_benchmark(self.name, source, self.split, **options)
        if self.name:
            return load_archived(self.name, source)
        try:
            return _own_files(Path(self.train), Path(self.test), self.reading)
        except InputError as error:
            flags = rf"--({'|'.join(vars(self.reading))})\b"
            raise InputError(re.sub(flags, r"--config.data.\1", str(error))) from error

    def describe(self) -> dict[str, Any]:
        """Returns the keys as a config has them."""
        return {k: v for k, v in vars(self).items() if k != "reading"} | vars(self.reading)

    def stream(self, dataset: Dataset, seed: int, joint: bool) -> Stream:
        """Returns the tasks that one seed reports on."""
        return Stream(
            dataset,
            seed,
            self.classes_per_task,
            joint,
            start=self.tuning_classes,
            pca=self.pca,
            pca_per_task=self.pca_per_task,
        )


def _own_files(train: Path, test: Path, reading: Reading) -> Dataset:
    first = read(train.expanduser(), reading)
    second = read(test.expanduser(), reading, first.sensor)
    known = first.y
    tested = spelled_like(second.y, np.unique(known), second.source)
    known = known.astype(str) if is_text(tested) else known
    return Dataset(train.name, Split(first.dense(), known), Split(second.dense(), tested))


def _path(source: str) -> Path | None:
    if source and not Path(source).expanduser().exists():
        raise InputError(f"data.source is {source}, but there is no such folder or file.")
    return Path(source).expanduser().resolve() if source else None


def _known_name(name: str, source: Path | None) -> str:
    """Returns a dataset's name in lower case, so that each dataset has one."""
    ours, lower = [UWAVE, *BENCHMARKS], name.lower()
    if lower.replace("-", "_") in ours:
        return lower.replace("-", "_")
    if spelling(name, local_sets(source)) or spelling(name, published_sets()):
        return lower
    hint = suggest(name, [*ours, *map(str.lower, published_sets())])
    if not hint.startswith("Did"):
        hint = f"Choose from {', '.join(ours)}, or name a set of the UCR or UEA archive."
    raise InputError(f"data.name cannot be {name!r}. {hint}")
