"""The stage contract, its driver, and the stages and losses that methods are chained from."""

from tscil_jax.stages.adapter_tuning import (
    add_head_rows,
    cosine_margin,
    distill,
    through_backbone,
    tune_adapter,
)
from tscil_jax.stages.classifier_retraining import rescale_head, retrain_classifier
from tscil_jax.stages.contract import Stage, chain, one_shot
from tscil_jax.stages.drift import (
    cached_features,
    drift_loss,
    refine_drift_network,
    start_drift_network,
)
from tscil_jax.stages.driver import Driver, Snapshot
from tscil_jax.stages.features import embed_task, remember_old_features, remember_old_model
from tscil_jax.stages.prototypes import add_prototypes, move_prototypes
from tscil_jax.stages.semantic_drift import compensate_drift
from tscil_jax.stages.training import Examples, Feed, Loss, one_cycle_sgd, train

__all__ = [
    "Driver",
    "Examples",
    "Feed",
    "Loss",
    "Snapshot",
    "Stage",
    "add_head_rows",
    "add_prototypes",
    "cached_features",
    "chain",
    "compensate_drift",
    "cosine_margin",
    "distill",
    "drift_loss",
    "embed_task",
    "move_prototypes",
    "one_cycle_sgd",
    "one_shot",
    "refine_drift_network",
    "remember_old_features",
    "remember_old_model",
    "rescale_head",
    "retrain_classifier",
    "start_drift_network",
    "through_backbone",
    "train",
    "tune_adapter",
]
