"""Probabilities that do not depend on which other series are predicted with them.

The plain way embeds a series in a full batch of its own padded length, so it always meets the same
code. Small jobs take shortcuts: a batch of one, or a longer neighbour's length. Those round
differently, which is harmless unless classes differ by little more than rounding, as levels of 1000
and 1001 do. Series whose outcome is that delicate go the plain way.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Float, PyTree

from tscil_jax.classifier.lengths import by_length, padded_length
from tscil_jax.core.model import EMBED_ROWS, Model
from tscil_jax.recordings.collection import Series, stack

_ROWS_AT_ONCE = 512
_FEW_SERIES = 3
_ROUNDING, _TOLERANCE = 4e-6, 3e-5
"""The share by which other code may move a feature, and what that may do to a probability."""


@dataclasses.dataclass(frozen=True)
class Predictor:
    """What predicting needs.

    Attributes:
        model: The frozen weights and the method's two functions.
        params: That slot, on the device.
        head: Likewise.
        classes: How many of the head's rows count.
        length: The series length that needs no padding.
    """

    model: Model
    params: PyTree
    head: PyTree
    classes: int
    length: int

    def __call__(
        self, series: Sequence[Series], on_share: Callable[[float], None]
    ) -> Float[np.ndarray, "samples classes"]:
        """Returns the probabilities."""
        most = 1 if len(series) <= _FEW_SERIES else EMBED_ROWS
        result, delicate, done = np.empty((len(series), self.classes)), list[int](), 0
        for time, rows in by_length(series, self.length, _ROWS_AT_ONCE):
            x = stack([series[row] for row in rows], time)
            features = self.model.embed(self.params, x, most)
            result[rows] = self._softmax(features)
            own = np.array([padded_length(series[row].shape[1], self.length) for row in rows])
            if (shortcut := (own != time) | (most == 1)).any():
                moved = self._softmax(features[shortcut] * _jitter(features.shape[1]))
                change = np.abs(moved - result[rows[shortcut]]).max(axis=(0, 2))
                delicate += rows[shortcut][change > _TOLERANCE].tolist()
            on_share((done := done + len(rows)) / len(series))
        again = [series[row] for row in delicate]
        for time, rows in (
            by_length(again, self.length, _ROWS_AT_ONCE, share=False) if again else ()
        ):
            features = self.model.embed(self.params, stack([again[row] for row in rows], time))
            result[np.take(delicate, rows)] = self._softmax(features)
        return result

    def _softmax(
        self, features: Float[np.ndarray, "*rows features"]
    ) -> Float[np.ndarray, "*rows classes"]:
        scores = self.model.scores(self.head, features.reshape(-1, features.shape[-1]))
        scores = scores[:, : self.classes].astype(float).reshape(*features.shape[:-1], -1)
        with np.errstate(invalid="ignore"):
            odds = np.exp(scores - scores.max(axis=-1, keepdims=True))
        return odds / odds.sum(axis=-1, keepdims=True)


@functools.cache
def _jitter(width: int) -> Float[np.ndarray, "tries 1 features"]:
    signs = np.random.default_rng(0).choice([-1, 1], (4, 1, width))
    return (1 + _ROUNDING * signs).astype(np.float32)
