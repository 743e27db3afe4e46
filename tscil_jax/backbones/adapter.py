"""The bottleneck adapter of Eq. 2."""

import flax.linen as nn
import jax
from jaxtyping import Array, Float

# PyTorch's default for a linear layer: uniform within one over the root of the input width.
_UNIFORM = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")


class Adapter(nn.Module):
    """Computes `relu(scale * h @ down) @ up`. It starts as a no-op, because `up` starts at zero."""

    width: int = 64
    scale: float = 1.0

    @nn.compact
    def __call__(self, stream: Float[Array, "tokens width"]) -> Float[Array, "tokens width"]:
        """Returns what to add to the residual stream."""
        down = self.param("down", _UNIFORM, (stream.shape[-1], self.width))
        up = self.param("up", nn.initializers.zeros, (self.width, stream.shape[-1]))
        return jax.nn.relu(self.scale * (stream @ down)) @ up
