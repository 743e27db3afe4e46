"""Scores a learner after a task. This alone sees test data and old tasks."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from tscil_jax.batching import bucket, pad_rows
from tscil_jax.data.stream import Stream
from tscil_jax.errors import NonFiniteError
from tscil_jax.model import CACHE_BYTES, Model, jitted_features
from tscil_jax.state import State
from tscil_jax.trees import count_bytes, same


@jax.jit
def _predict(model: Model, head: PyTree, features: Array, seen: Array) -> Array:
    """Picks among all seen classes, and gives -1 where a score is not finite."""
    with jax.default_matmul_precision("highest"):
        logits = model.logits(head, features)
    among = jnp.arange(logits.shape[1])[None] < seen
    finite = jnp.isfinite(jnp.where(among, logits, 0)).all(axis=1)
    return jnp.where(finite, jnp.where(among, logits, -jnp.inf).argmax(axis=1), -1)


def rows_to_evaluate(stream: Stream, task: int, prototypes: bool, known: int = 0) -> int:
    """Returns how many samples are embedded after `task`, if `known` tasks' features still hold."""
    old = stream.train_size(max(known - 1, 0), task) if prototypes else 0
    return stream.test_size(known, task + 1) + old


class Evaluator:
    """Scores one stream. While `params` stay the same, it embeds no sample twice."""

    def __init__(self, model: Model, stream: Stream) -> None:
        self.model, self.stream = model, stream
        self._params: PyTree = None
        self._known: dict[tuple[str, int], list[Array]] = {}

    def __call__(
        self, state: State, task: int, on_share: Callable[[float], None] = lambda share: None
    ) -> dict[str, Any]:
        """Returns the accuracy in percent on each task so far, and the prototype distance.

        The distance is Eq. 10: over all earlier classes, the summed squares between the stored mean
        and the mean of that class's training samples under the current model. It is None for a
        method that keeps no prototypes. `on_share` is told how much is done, from 0 to 1.
        """
        params, head = jax.device_put((state.kept["params"], state.kept["head"]))
        if self._params is None or not same(params, self._params):
            self._params, self._known = params, {}
        stream = self.stream
        seen = np.int32(stream.classes_before(task + 1))
        done, rows = 0, rows_to_evaluate(stream, task, "prototypes" in state.kept)

        def embedded(key: tuple[str, int], x: np.ndarray, then: Callable[[Array], Array]) -> Any:
            nonlocal done
            results = []
            for features in self._batches(key, x):
                results.append(np.asarray(then(features)))
                on_share((done + min(len(results) * len(features), len(x))) / rows)
            done += len(x)
            return np.concatenate(results)[: len(x)]

        accuracy = []
        for number in range(task + 1):
            x, y = stream.test(number)
            predicted = embedded(("test", number), x, lambda f: _predict(self.model, head, f, seen))
            if (predicted < 0).any():
                raise NonFiniteError(
                    f"Task {task + 1}, evaluation: the class scores are not finite."
                )
            accuracy.append(100 * float(np.mean(predicted == y)))
        if "prototypes" not in state.kept:
            return {"accuracy": accuracy, "prototype_distance": None}
        stored, distance = np.asarray(state.kept["prototypes"]["mean"]), 0.0
        for number in range(task):
            x, y = stream.train(number)
            features = embedded(("train", number), x, lambda features: features)
            for label in np.unique(y):
                real = features[y == label].mean(axis=0, dtype=np.float64)
                distance += float(np.square(stored[label] - real).sum())
        return {"accuracy": accuracy, "prototype_distance": distance}

    def _batches(self, key: tuple[str, int], x: np.ndarray) -> Iterator[Array]:
        """Yields the features of `x` in padded batches, and remembers them if there is room."""
        if key in self._known:
            yield from self._known[key]
            return
        model, batches = self.model, []
        size = min(model.backbone.batch_size(*x.shape[1:]), bucket(len(self.stream.dataset.test.y)))
        needed = 4 * len(x) * model.width(self._params, x)
        fits = count_bytes(self._known) + needed <= CACHE_BYTES
        for start in range(0, len(x), size):
            features = jitted_features(model, self._params, pad_rows(x[start : start + size], size))
            if fits:
                batches.append(features)
            yield features
        if fits:
            self._known[key] = batches
