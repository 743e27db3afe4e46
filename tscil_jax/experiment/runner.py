"""Runs a config from its data to its results."""

import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
from ml_collections import ConfigDict

from tscil_jax.backbones.backbone import Backbone, load_backbone
from tscil_jax.backbones.cnn import Untrained
from tscil_jax.backbones.source import CNN
from tscil_jax.data.stream import Stream
from tscil_jax.experiment.environment import describe_device, describe_environment
from tscil_jax.experiment.fingerprint import fingerprints
from tscil_jax.experiment.metrics import summarise
from tscil_jax.experiment.progress import Progress
from tscil_jax.experiment.report import draw_accuracy
from tscil_jax.experiment.seed_run import SeedRun
from tscil_jax.experiment.settings import Settings
from tscil_jax.experiment.workdir import Workdir
from tscil_jax.experiment.workload import long_run_notice, seconds_per_sample
from tscil_jax.stages.driver import SECONDS_PER_CALL

_log = logging.getLogger(__name__)


def run(
    config: ConfigDict | Mapping[str, Any], workdir: str | os.PathLike[str], *, fresh: bool = False
) -> dict[str, Any]:
    """Learns a config's task stream once per seed, resuming whatever `workdir` holds of it.

    Args:
        config: As from `load_config`. Keys that it lacks take their defaults.
        workdir: The folder for checkpoints, `results.json` and `accuracy.png`.
        fresh: Whether to delete the run in `workdir` first, once the inputs have been checked.

    Returns:
        What `results.json` holds. A run that had finished returns it without computing.

    Raises:
        InputError: For a bad config, data or backbone, or a workdir of another run or process.
        NonFiniteError: If a stage diverges. The last good checkpoint stays.
    """
    settings = Settings.from_config(config)
    folder = Workdir(Path(workdir).expanduser())
    dataset = settings.data.load()
    streams = [
        Stream(dataset, seed, settings.data.classes_per_task, settings.method.joint)
        for seed in settings.seeds
    ]
    stored, precision = folder.stored_identity(), settings.precision
    if precision == "auto" and stored and not fresh:
        precision = stored["precision"]
    backbone: Backbone | Untrained
    if settings.backbone == CNN:
        backbone = Untrained(channels=dataset.train.x.shape[1])
    else:
        backbone = load_backbone(settings.backbone, precision, settings.patching)
    for split in (dataset.train, dataset.test):
        backbone.check_series(split.x)
    data = dataset.describe()
    with folder.claim(_identity(settings, data, backbone), fresh):
        results = folder.stored_results()
        if results is None:
            environment = describe_environment(backbone)
            runs = _learn(settings, backbone, streams, folder)
            results = folder.write_results(
                {
                    "config": settings.describe(),
                    "environment": environment,
                    "data": data,
                    "runs": runs,
                    "summary": summarise(runs),
                    "storage": {
                        key: max(entry[key] for entry in runs)
                        for key in ("stores_samples", "carried_bytes")
                    },
                }
            )
        else:
            _log.info("This run has finished before. Pass --fresh to run it again.")
        if not folder.picture.exists():
            draw_accuracy(results, folder.picture)
    return results


def _identity(
    settings: Settings, data: dict[str, Any], backbone: Backbone | Untrained
) -> dict[str, Any]:
    """Lists what results depend on. Files count by their contents, so they may be moved."""
    config = settings.describe()
    return {
        **{key: config[key] for key in ("method", "seeds", "pooling", "patching")},
        "precision": backbone.precision,
        "backbone (config and weights)": backbone.origin.digest,
        "training data": data["train_digest"],
        "test data": data["test_digest"],
        "data.classes_per_task": settings.data.classes_per_task,
        **({"joint": True} if settings.method.joint else {}),
        "stages": [stage.name for stage in settings.method.chain.stages],
        **{
            f"options.{part}.{option}": value
            for part, options in config["options"].items()
            for option, value in options.items()
        },
        **{f"code of {name}": digest for name, digest in fingerprints(settings.method).items()},
    }


def _learn(
    settings: Settings, backbone: Backbone | Untrained, streams: list[Stream], folder: Workdir
) -> list[dict[str, Any]]:
    method, dataset = settings.method, streams[0].dataset
    samples, *shape = dataset.train.x.shape
    _log.info("Device: %s, %s", describe_device(), backbone.precision)
    _log.info("Backbone: %s", settings.backbone)
    _log.info(
        "Data: %s, %d training and %d test series of %d x %d (channels x time), "
        "%d classes in %d tasks",
        *(
            dataset.name,
            samples,
            len(dataset.test.y),
            *shape,
            len(dataset.classes),
            len(streams[0]),
        ),
    )
    _log.info("Workdir: %s", folder.path)
    driver = method.driver(
        backbone, settings.pooling, min(SECONDS_PER_CALL, settings.checkpoint_seconds)
    )
    seeds = [SeedRun(method, driver, s, folder.checkpoints(s.seed)) for s in streams]
    total = sum(seed.total_work for seed in seeds)
    done = sum(seed.position()[2] for seed in seeds)
    if done or seeds[0].resumed:
        current = next((seed for seed in seeds if not seed.finished), seeds[-1])
        _log.info("Resuming at %s %.0f%%", current.position()[0], 100 * current.position()[1])
    guess = None
    if jax.default_backend() == "cpu":
        guess = seconds_per_sample(backbone.network, backbone.precision, shape)
        if notice := long_run_notice(backbone, shape, total - done):
            _log.warning(notice)
    runs = []
    with Progress(total, done, guess) as progress:
        for seed in seeds:
            others = sum(other.position()[2] for other in seeds if other is not seed)
            runs.append(seed.finish(progress, others, settings.checkpoint_seconds))
    return runs
