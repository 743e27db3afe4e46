"""Scores a learner after a task. This alone sees test data and old tasks."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from tscil_jax.batching import bucket, map_batches
from tscil_jax.data.stream import Stream
from tscil_jax.errors import NonFiniteError
from tscil_jax.model import Model, jitted_features
from tscil_jax.state import State


@jax.jit
def _predict(model: Model, head: PyTree, features: Array, seen: Array) -> Array:
    """Picks among all seen classes, and gives -1 where a score is not finite."""
    with jax.default_matmul_precision("highest"):
        logits = model.logits(head, features)
    among = jnp.arange(logits.shape[1])[None] < seen
    finite = jnp.isfinite(jnp.where(among, logits, 0)).all(axis=1)
    return jnp.where(finite, jnp.where(among, logits, -jnp.inf).argmax(axis=1), -1)


def rows_to_evaluate(stream: Stream, task: int, prototypes: bool) -> int:
    """Returns how many samples `evaluate` embeds after `task`."""
    return stream.test_size(0, task + 1) + (stream.train_size(0, task) if prototypes else 0)


def evaluate(
    model: Model, state: State, stream: Stream, task: int, on_share: Callable[[float], None]
) -> dict[str, Any]:
    """Returns the accuracy in percent on each task so far, and the prototype distance.

    The distance is Eq. 10: over all earlier classes, the summed squares between the stored mean
    and the mean of that class's training samples under the current model. It is None for a method
    that keeps no prototypes. `on_share` is told how much is done, from 0 to 1.
    """
    params, head = jax.device_put((state.kept["params"], state.kept["head"]))
    seen = np.int32(stream.classes_before(task + 1))
    done, rows = 0, rows_to_evaluate(stream, task, "prototypes" in state.kept)

    def embedded(x: np.ndarray, then: Callable[[Array], Array]) -> np.ndarray:
        nonlocal done
        size = min(model.backbone.batch_size(*x.shape[1:]), bucket(len(stream.dataset.test.y)))
        result = map_batches(
            lambda batch: then(jitted_features(model, params, batch)),
            x,
            size,
            lambda n: on_share((done + n) / rows),
        )
        done += len(x)
        return result

    accuracy = []
    for x, y in map(stream.test, range(task + 1)):
        predicted = embedded(x, lambda features: _predict(model, head, features, seen))
        if (predicted < 0).any():
            raise NonFiniteError(f"Task {task + 1}, evaluation: the class scores are not finite.")
        accuracy.append(100 * float(np.mean(predicted == y)))
    if "prototypes" not in state.kept:
        return {"accuracy": accuracy, "prototype_distance": None}
    stored, distance = np.asarray(state.kept["prototypes"]["mean"]), 0.0
    for x, y in map(stream.train, range(task)):
        features = embedded(x, lambda features: features)
        for number in np.unique(y):
            real = features[y == number].mean(axis=0, dtype=np.float64)
            distance += float(np.square(stored[number] - real).sum())
    return {"accuracy": accuracy, "prototype_distance": distance}
