"""Chronos-Bolt's front end: flagged patches of 16, a residual block and a last token."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from tscil_jax.backbones.front_end import Patches, Tensor, centre, from_first_value, take_steps


class BoltFrontEnd(nn.Module):
    """Turns series into Chronos-Bolt's tokens.

    Attributes:
        width: The encoder's width.
        hidden: The width of the residual block's hidden layer.
        patch: Steps per patch.
        context: Patches per context.
        register: Whether a learned token follows the patches.
    """

    width: int
    hidden: int
    patch: int = 16
    context: int = 128
    register: bool = True

    @nn.nowrap
    def tensors(self) -> dict[str, Tensor]:
        """Names the checkpoint's tensors that belong to the front end."""
        tensors = {
            "shared.weight": Tensor("special", (2, self.width))
            if self.register
            else Tensor(None, (1, self.width))
        }
        for layer, outputs, inputs in (
            ("hidden", self.hidden, 2 * self.patch),
            ("output", self.width, self.hidden),
            ("residual", self.width, 2 * self.patch),
        ):
            prefix = f"input_patch_embedding.{layer}_layer"
            tensors[f"{prefix}.weight"] = Tensor(f"{layer}/kernel", (outputs, inputs))
            tensors[f"{prefix}.bias"] = Tensor(f"{layer}/bias", (outputs,))
        return tensors

    @nn.nowrap
    def check_lengths(self, shortest: int, longest: int) -> None:
        """Accepts every length."""

    @nn.nowrap
    def cut(
        self, x: Float[Array, "rows time"], first: Int[Array, "rows"], length: Int[Array, "rows"]
    ) -> list[Patches]:
        """Cuts each row's own steps into patches, counting contexts back from its last step."""
        patches = -(-x.shape[1] // self.patch)
        before_end = jnp.arange(-patches * self.patch, 0)[None]
        x = take_steps(from_first_value(x), (first + length)[:, None] + before_end)
        centred, deviation = centre(x)
        shape = (len(x), patches, self.patch)
        values = (centred / jnp.where(deviation > 0, deviation, 1.0)).reshape(shape)
        observed = ~jnp.isnan(x).reshape(shape)
        cut = Patches(
            jnp.concatenate([values, observed.astype(values.dtype)], axis=-1),
            observed.any(axis=-1),
            jnp.zeros(shape[:2], jnp.int32),
        )
        rest = patches % self.context
        return [jax.tree.map(lambda a: a[:, :rest], cut), jax.tree.map(lambda a: a[:, rest:], cut)]

    @nn.compact
    def __call__(
        self, patches: Patches
    ) -> tuple[Float[Array, "rows tokens width"], Bool[Array, "rows tokens"]]:
        """Embeds at most one context of patches per row, and says which tokens are attended."""
        rows, count, size = patches.values.shape
        values = patches.values.reshape(-1, size)
        hidden = jax.nn.relu(nn.Dense(self.hidden, name="hidden")(values))
        tokens = nn.Dense(self.width, name="output")(hidden)
        tokens = (tokens + nn.Dense(self.width, name="residual")(values)).reshape(rows, count, -1)
        if not self.register:
            return tokens, patches.attended
        special = self.param("special", nn.initializers.normal(), (2, self.width))
        last = jnp.broadcast_to(special[1], (rows, 1, self.width))
        anything = patches.attended.any(axis=1, keepdims=True)
        return jnp.hstack([tokens, last]), jnp.hstack([patches.attended, anything])
