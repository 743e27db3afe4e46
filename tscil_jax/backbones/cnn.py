"""The convolutional network of the TSCIL benchmark (Qiao et al. 2024), trained from scratch."""

import os
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float

from tscil_jax.backbones import CNN, NONE
from tscil_jax.backbones.adapter import UNIFORM, drop
from tscil_jax.backbones.backbone import Backbone, Encoding, Origin, load_backbone
from tscil_jax.backbones.front_end import centre, spans, take_steps
from tscil_jax.errors import InputError

INPUT_NORMS = ("instance", "layer", "none")
_WIDTHS, _KERNEL = (64, 128, 256, 128), 5


class Cnn(nn.Module):
    """Four blocks of convolution, ReLU, LayerNorm over channels, max-pooling and dropout.

    A gap counts as zero after the input norm. Padding at either end changes nothing.
    """

    input_norm: str = "instance"
    dropout: float = 0.0

    @nn.compact
    def __call__(self, x: Float[Array, "samples channels time"], key: Array | None) -> Encoding:
        """Encodes a batch, with dropout if there is a key."""
        _, channels, time = x.shape
        first, length = spans(x)
        steps = jnp.repeat(first, channels)[:, None] + jnp.arange(time)[None]
        x = take_steps(x.reshape(-1, time), steps).reshape(x.shape)
        x = _normalise(x, self.input_norm).swapaxes(1, 2)
        for block, width in enumerate(_WIDTHS):
            x = jax.nn.relu(self._convolve(x, width, f"convolution_{block}"))
            x = nn.LayerNorm(1e-5, use_fast_variance=False, name=f"norm_{block}")(x)
            time, length = time // 2, length // 2
            x = jnp.maximum(x[:, 0 : 2 * time : 2], x[:, 1 : 2 * time : 2])
            attended = jnp.arange(time)[None] < length[:, None]
            x = jnp.where(attended[..., None], drop(x, self.dropout, key, block), 0.0)
        return Encoding(x.sum(axis=1) / jnp.maximum(length, 1)[:, None], x, attended)

    def _convolve(self, x: Array, width: int, name: str) -> Array:
        # As one matrix product, whose gradient XLA computes far faster on a CPU.
        samples, time, channels = x.shape
        padded = jnp.pad(x, [(0, 0), (_KERNEL // 2, _KERNEL // 2), (0, 0)])
        windows = jnp.concatenate([padded[:, at : at + time] for at in range(_KERNEL)], axis=-1)
        bound = (_KERNEL * channels) ** -0.5

        def bias(key: Array, shape: Any, dtype: Any = jnp.float32) -> Array:
            return jax.random.uniform(key, shape, dtype, -bound, bound)

        layer = nn.Dense(width, kernel_init=UNIFORM, bias_init=bias, precision="highest", name=name)
        return layer(windows.reshape(samples * time, -1)).reshape(samples, time, width)

    @nn.nowrap
    def flops(self, channels: int, time: int) -> int:
        """Returns the matrix operations in a forward pass over one sample."""
        sizes = enumerate(zip((channels, *_WIDTHS), _WIDTHS, strict=False))
        return sum(2 * _KERNEL * (time >> block) * a * b for block, (a, b) in sizes)


def _normalise(x: Float[Array, "samples channels time"], norm: str) -> Array:
    """Standardises each channel over time, or each step over the channels. NaN becomes 0."""
    if norm == "none":
        return jnp.nan_to_num(x)
    if norm == "layer":
        return _normalise(x.swapaxes(1, 2), "instance").swapaxes(1, 2)
    centred, deviation = centre(x.reshape(-1, x.shape[2]))
    return (centred / jnp.hypot(deviation, 1e-5**0.5)).reshape(x.shape)


class Untrained(struct.PyTreeNode):
    """Stands where a `Backbone` would for `backbone=cnn`. It has no weights: all are in `params`.

    Attributes:
        channels: How many the series have.
    """

    channels: int = struct.field(pytree_node=False)

    network = Cnn()
    precision = "float32"
    origin = Origin(CNN, None, CNN)

    def check_series(self, x: Float[Any, "samples channels time"]) -> None:
        """Refuses series that four poolings would leave nothing of."""
        least, shortest = 2 ** len(_WIDTHS), int(spans(x)[1].min())
        if shortest < least:
            raise InputError(
                f"backbone={CNN} needs {least} steps or more, but a series has {shortest}. Use a "
                "pre-trained backbone, which takes any length."
            )

    def batch_size(self, channels: int, time: int) -> int:
        """Returns how many samples to embed at once."""
        return max(1, (8192 if jax.default_backend() == "cpu" else 131_072) // time)


class Absent(Untrained):
    """Stands where a `Backbone` would for features that use none."""

    origin = Origin(NONE, None, NONE)

    def check_series(self, x: Float[Any, "samples channels time"]) -> None:
        """Accepts every length."""


def open_backbone(
    source: str | os.PathLike[str], channels: int, precision: str, patching: str = "whole"
) -> Backbone | Untrained:
    """Like `load_backbone`, but also takes the two names that stand for no weights."""
    if source in (CNN, NONE):
        return Untrained(channels) if source == CNN else Absent(channels)
    return load_backbone(source, precision, patching)
