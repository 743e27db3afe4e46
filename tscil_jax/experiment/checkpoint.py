"""One seed's latest checkpoint, saved with Orbax.

A checkpoint describes its own structure, so opening it needs no template, no pickle and none of
the code that made it. Orbax holds the arrays under numbers; its custom metadata holds the format
version, the tree with those numbers as leaves, the other fields and a checksum.
"""

import dataclasses
import json
import shutil
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from tscil_jax.backbones.backbone import Origin
from tscil_jax.compute import hosts
from tscil_jax.core.state import Snapshot, State
from tscil_jax.errors import InputError
from tscil_jax.storage import check_version, checksum, pack, unpack

FORMAT_VERSION = 1


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """Where one seed's run stands.

    Attributes:
        snapshot: The point inside the first task that has no scores yet.
        scores: One entry for each finished task.
        seconds: The time spent on this seed so far.
        backbone: The frozen weights that it goes with, which it names but does not hold.
    """

    snapshot: Snapshot
    scores: tuple[dict[str, Any], ...] = ()
    seconds: float = 0.0
    backbone: Origin | None = None


@hosts.by_the_first
def save_checkpoint(folder: Path, checkpoint: Checkpoint) -> None:
    """Saves under the next number, then deletes the others. A kill leaves at least one whole."""
    snapshot, arrays = checkpoint.snapshot, dict[str, np.ndarray]()
    tree = {"kept": snapshot.state.kept, "scratch": snapshot.state.scratch, "carry": snapshot.carry}
    record = {
        "format_version": FORMAT_VERSION,
        "tree": pack(jax.device_get(tree), arrays),
        "stage": snapshot.stage,
        "step": snapshot.step,
        "steps": snapshot.steps,
        "scores": checkpoint.scores,
        "seconds": checkpoint.seconds,
        "backbone": checkpoint.backbone and checkpoint.backbone._asdict(),
    }
    record["checksum"] = _checksum(record, arrays)
    latest = _latest(folder)
    target = folder.absolute() / f"{int(latest.name) + 1 if latest else 0:06d}"
    try:
        # Orbax refuses an empty tree.
        _checkpointer().save(target, arrays or {"none": np.zeros(1)}, custom_metadata=record)
    except ValueError as error:  # How TensorStore reports a full disk.
        raise OSError(f"Cannot write the checkpoint {target}: {_reason(error)}") from error
    prune(folder)


def load_checkpoint(folder: str | Path) -> Checkpoint | None:
    """Returns the latest whole checkpoint in a seed's folder, or None if it has none.

    Raises:
        InputError: If that checkpoint is damaged, or comes from a newer release.
    """
    latest = _latest(Path(folder))
    if latest is None:
        return None
    try:
        record = dict(_checkpointer().metadata(latest.absolute()).custom_metadata)
        check_version(record["format_version"], FORMAT_VERSION, latest)
        arrays = _checkpointer().restore(latest.absolute())
        arrays.pop("none", None)
        if record.pop("checksum") != _checksum(record, arrays):
            raise ValueError("its checksum does not match")
    except InputError:
        raise
    # Orbax and TensorStore raise many types, bare Exception among them.
    except Exception as error:
        raise InputError(
            f"The checkpoint {latest} is damaged: {_reason(error)}. Delete {folder} to learn this "
            "seed again, or pass --fresh to start the whole run over."
        ) from error
    tree = unpack(record["tree"], arrays)
    state = State(tree["kept"], tree["scratch"])
    snapshot = Snapshot(state, record["stage"], record["step"], record["steps"], tree["carry"])
    backbone = record["backbone"] and Origin(**record["backbone"])
    return Checkpoint(snapshot, tuple(record["scores"]), record["seconds"], backbone)


@hosts.by_the_first
def prune(folder: Path) -> None:
    """Deletes older and half-written checkpoints, which may hold a finished task's scratch."""
    latest = _latest(folder)
    for entry in folder.glob("[0-9]*"):
        if entry != latest:
            shutil.rmtree(entry)


def _checkpointer() -> Any:
    # Every process holds all of the state, so none needs another to save or to restore.
    process = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=process, active_processes={process})
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)


def _latest(folder: Path) -> Path | None:
    # Orbax gives a checkpoint its final, all-digit name only once it is complete.
    whole = (entry for entry in folder.glob("[0-9]*") if entry.name.isdigit())
    return max(whole, key=lambda entry: int(entry.name), default=None)


def _checksum(record: dict[str, Any], arrays: dict[str, np.ndarray]) -> int:
    return checksum(arrays, json.dumps(record, sort_keys=True))


def _reason(error: Exception) -> str:
    return str(error).partition(" [")[0].partition("\n")[0].rstrip(".") or type(error).__name__
