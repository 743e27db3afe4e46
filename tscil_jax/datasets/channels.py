"""Fewer channels by principal component analysis, with time steps as its samples."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float


class Basis(NamedTuple):
    """The channels' mean, and their leading principal axes."""

    mean: Float[np.ndarray, "channels"]
    axes: Float[np.ndarray, "components channels"]

    def project(
        self, x: Float[np.ndarray, "samples channels time"]
    ) -> Float[np.ndarray, "samples components time"]:
        """Returns the components. A step that lacks every channel stays missing."""
        components = self.axes @ (_filled(x, self.mean) - self.mean[:, None])
        return np.where(np.isnan(x).all(axis=1, keepdims=True), np.float32("nan"), components)


def fit_basis(x: Float[np.ndarray, "samples channels time"], components: int) -> Basis:
    """Finds the axes in float64, and gives each a positive largest entry so that they repeat."""
    observed = ~np.isnan(x)
    mean = np.nansum(x, axis=(0, 2), dtype=np.float64) / np.maximum(observed.sum(axis=(0, 2)), 1)
    centred = (_filled(x, mean) - mean[:, None]).swapaxes(1, 2)[observed.any(axis=1)]
    axes = np.linalg.eigh(centred.T @ centred)[1].T[::-1][:components]
    signs = np.sign(np.take_along_axis(axes, np.abs(axes).argmax(axis=1)[:, None], axis=1))
    return Basis(mean.astype(np.float32), (signs * axes).astype(np.float32))


def _filled(x: np.ndarray, fallback: np.ndarray) -> np.ndarray:
    """Fills a gap with its series' own mean in that channel, which makes the least of a jump."""
    missing = np.isnan(x)
    if not missing.any():
        return x
    count = (~missing).sum(axis=2, keepdims=True, dtype=np.float32)
    own = np.nansum(x, axis=2, keepdims=True) / np.maximum(count, 1)
    return np.where(missing, np.where(count > 0, own, fallback[:, None]), x)
