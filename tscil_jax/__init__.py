"""Class-incremental learning for time series.

The names here are imported on first use, so that `tscil --help` need not wait for JAX.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tscil_jax import features as features
    from tscil_jax import logits as logits
    from tscil_jax import methods as methods
    from tscil_jax import stages as stages
    from tscil_jax.backbones.backbone import Backbone as Backbone
    from tscil_jax.backbones.backbone import load_backbone as load_backbone
    from tscil_jax.backbones.cnn import Untrained as Untrained
    from tscil_jax.classifier.estimator import IncrementalClassifier as IncrementalClassifier
    from tscil_jax.data.readers import read_recordings as read_recordings
    from tscil_jax.data.recordings import Recordings as Recordings
    from tscil_jax.errors import InputError as InputError
    from tscil_jax.errors import NonFiniteError as NonFiniteError
    from tscil_jax.errors import StageError as StageError
    from tscil_jax.experiment.checkpoint import load_checkpoint as load_checkpoint
    from tscil_jax.experiment.config import default_config as default_config
    from tscil_jax.experiment.config import load_config as load_config
    from tscil_jax.experiment.conformance import check_stage as check_stage
    from tscil_jax.experiment.runner import run as run
    from tscil_jax.experiment.sweeps import sweep as sweep
    from tscil_jax.hosts import join_hosts as join_hosts
    from tscil_jax.parts import configurable as configurable
    from tscil_jax.reports.report import report as report
    from tscil_jax.state import Task as Task

__version__ = "0.4.0"

_HOMES = {
    "Backbone": "backbones.backbone",
    "IncrementalClassifier": "classifier.estimator",
    "InputError": "errors",
    "NonFiniteError": "errors",
    "Recordings": "data.recordings",
    "StageError": "errors",
    "Task": "state",
    "Untrained": "backbones.cnn",
    "check_stage": "experiment.conformance",
    "configurable": "parts",
    "default_config": "experiment.config",
    "join_hosts": "hosts",
    "load_backbone": "backbones.backbone",
    "load_checkpoint": "experiment.checkpoint",
    "load_config": "experiment.config",
    "read_recordings": "data.readers",
    "report": "reports.report",
    "run": "experiment.runner",
    "sweep": "experiment.sweeps",
}
_PACKAGES = ("features", "logits", "methods", "stages")
__all__ = [*_HOMES, *_PACKAGES]


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return importlib.import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
