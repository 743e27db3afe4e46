"""A config, checked and resolved into the objects that a run needs."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from tscil_jax.backbones.backbone import POOLINGS
from tscil_jax.backbones.moment import PATCHINGS
from tscil_jax.backbones.precision import PRECISIONS
from tscil_jax.backbones.source import CNN
from tscil_jax.data.archive import DATASETS, load_archived
from tscil_jax.data.dataset import Dataset
from tscil_jax.data.npz import read_npz
from tscil_jax.errors import InputError, check_choice, check_count, check_number
from tscil_jax.experiment.config import complete
from tscil_jax.methods import METHODS, Method, from_scratch
from tscil_jax.stages import Stage


@dataclasses.dataclass(frozen=True)
class DataSettings:
    """A dataset's name, or else a user's two files, and the size of a task."""

    name: str
    train: str
    test: str
    classes_per_task: int

    def __post_init__(self) -> None:
        check_count("data.classes_per_task", self.classes_per_task)
        if self.name and (self.train or self.test):
            raise InputError(
                f"data.train and data.test cannot be used beside data.name={self.name!r}. For your "
                "own files use --config=custom."
            )
        if self.name:
            check_choice("data.name", self.name, DATASETS)
        elif not (self.train and self.test):
            raise InputError(
                "Name your files with --config.data.train=TRAIN.npz --config.data.test=TEST.npz. "
                "Each holds X, of shape (samples, channels, time), and y, one label per sample."
            )

    def load(self) -> Dataset:
        """Reads and checks the data."""
        if self.name:
            return load_archived(self.name)
        train, test = Path(self.train).expanduser(), Path(self.test).expanduser()
        return Dataset(train.name, read_npz(train), read_npz(test))


@dataclasses.dataclass(frozen=True)
class Settings:
    """The keys of `default_config`, with `epochs`, `without` and `options` applied to `method`."""

    backbone: str
    method: Method
    seeds: tuple[int, ...]
    pooling: str
    precision: str
    patching: str
    without: tuple[str, ...]
    checkpoint_seconds: float
    data: DataSettings

    @classmethod
    def from_config(cls, config: ConfigDict | Mapping[str, Any]) -> "Settings":
        """Checks every value that can be checked without data or weights."""
        config = complete(config)
        check_choice("pooling", config.pooling, POOLINGS)
        check_choice("precision", config.precision, PRECISIONS)
        check_choice("patching", config.patching, PATCHINGS)
        check_number("checkpoint_seconds", config.checkpoint_seconds)
        for key, value in (
            ("precision", "bfloat16"),
            ("patching", "truncate"),
            ("patching", "pad"),
        ):
            if config.backbone == CNN and config[key] == value:
                raise InputError(f"{key}={value} does not apply to backbone={CNN}. Leave it out.")
        seeds = _several(config.seeds)
        for seed in seeds:
            check_count("Each of seeds", seed, least=0, most=2**32 - 1)
        if not seeds or len(set(seeds)) < len(seeds):
            raise InputError(f"seeds must be one or more different numbers, not {seeds}.")
        paths = {key: _text(f"data.{key}", config.data[key]) for key in ("name", "train", "test")}
        return cls(
            backbone=_text("backbone", config.backbone),
            method=resolve_method(config),
            seeds=seeds,
            pooling=config.pooling,
            precision=config.precision,
            patching=config.patching,
            without=_several(config.without),
            checkpoint_seconds=config.checkpoint_seconds,
            data=DataSettings(**paths, classes_per_task=config.data.classes_per_task),
        )

    def describe(self) -> dict[str, Any]:
        """Returns the config as it runs, with every option of every part filled in."""
        options = {part.name: part.options for part in self.method.walk() if part.options}
        return vars(self) | {
            "method": self.method.name,
            "epochs": next((stage.epochs for stage in _training(self.method)), None),
            "data": vars(self.data),
            "options": options,
        }


def resolve_method(config: ConfigDict) -> Method:
    """Returns a complete config's method, after `without`, `epochs` and `options` in turn."""
    method = config.method
    if isinstance(method, Stage):
        method = Method(method.name, method)
    elif not isinstance(method, Method):
        check_choice("method", method, METHODS)
        # Only by name, since this would overwrite the training settings of a user's own method.
        method = from_scratch(METHODS[method]()) if config.backbone == CNN else METHODS[method]()
    method.check_backbone(untrained=config.backbone == CNN)
    method = method.without(*map(str, _several(config.without)))
    if config.epochs is not None:
        check_count("epochs", config.epochs, least=0)
        method = method.configure({s.name: {"epochs": config.epochs} for s in _training(method)})
    return method.configure(config.options.to_dict())


def _training(method: Method) -> list[Stage]:
    """Returns the stages that train through the backbone."""
    return [stage for stage in method.chain.stages if stage.passes > 1]


def _several(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, list | tuple | range) else (value,)


def _text(key: str, value: Any) -> str:
    if not isinstance(value, str | os.PathLike):
        raise InputError(f"{key} must be a name or a path, not {value!r}.")
    return os.fspath(value)
