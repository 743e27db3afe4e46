"""MOMENT's front end (Goswami et al. 2024): patches of 8, a linear map and a position table."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from tscil_jax.backbones.dense import Dense
from tscil_jax.backbones.front_end import Patches, Tensor, centre, from_first_value, take_steps
from tscil_jax.errors import InputError

PATCHINGS = ("whole", "truncate", "pad")
_TABLE_ROWS = 5000


def stretch(
    x: Float[Array, "rows time"], length: Int[Array, "rows 1"], target: Int[Array, "rows 1"]
) -> Float[Array, "rows time"]:
    """Interpolates each row's first `length` steps linearly onto `target`, keeping both ends.

    A point between an observed and a missing step takes the observed value.
    """
    step = jnp.arange(x.shape[1])[None]
    # Counting how far a point lags behind its step keeps the integers small and the result exact.
    span = jnp.maximum(target - 1, 1)
    lag, rest = jnp.divmod(step * (target - length), span)
    near, far = take_steps(x, step - lag), take_steps(x, step - lag - (rest > 0))
    share = rest.astype(x.dtype) / span.astype(x.dtype)
    between = jnp.where(
        jnp.isnan(near) | jnp.isnan(far), jnp.fmax(near, far), near + share * (far - near)
    )
    return jnp.where(step < target, between, jnp.nan)


class MomentFrontEnd(nn.Module):
    """Turns series into MOMENT's tokens.

    Attributes:
        width: The encoder's width.
        patch: Steps per patch.
        context: Patches per context.
        patching: For a length that is no multiple of `patch`. `whole` stretches the series to
            the next multiple. `truncate` drops its last steps, as `momentfm` does. `pad` masks
            padding on the left up to one context, as its tutorials do, which drops the first steps.
    """

    width: int
    patch: int = 8
    context: int = 64
    patching: str = "whole"

    @nn.nowrap
    def tensors(self) -> dict[str, Tensor]:
        """Names the checkpoint's tensors that belong to the front end."""
        return {
            "patch_embedding.value_embedding.weight": Tensor(
                "value/kernel", (self.width, self.patch)
            ),
            "patch_embedding.position_embedding.pe": Tensor(
                "positions", (1, _TABLE_ROWS, self.width)
            ),
            # It only ever fills masked patches, which are neither attended nor pooled.
            "patch_embedding.mask_embedding": Tensor(None, (self.width,)),
        }

    @nn.nowrap
    def check_lengths(self, shortest: int, longest: int) -> None:
        """Refuses lengths that `patching` cannot serve."""
        most = self.patch * self.context
        if self.patching != "whole" and shortest < self.patch:
            raise InputError(
                f"patching={self.patching!r} leaves nothing of a series of {shortest} steps. "
                "Use patching='whole'."
            )
        if self.patching == "pad" and longest > most:
            raise InputError(
                f"patching='pad' takes up to {most} steps, not {longest}. Use patching='whole'."
            )

    @nn.nowrap
    def cut(
        self, x: Float[Array, "rows time"], first: Int[Array, "rows"], length: Int[Array, "rows"]
    ) -> list[Patches]:
        """Cuts each row's own steps into patches: whole contexts, then what remains, if any."""
        whole = self.patching == "whole"
        patches = (x.shape[1] + whole * (self.patch - 1)) // self.patch
        own = (length[:, None] + whole * (self.patch - 1)) // self.patch
        steps = jnp.arange(max(patches * self.patch, x.shape[1]))[None]
        x = take_steps(from_first_value(x), first[:, None] + steps)
        if whole:
            x = stretch(x, length[:, None], own * self.patch)
        centred, deviation = centre(x)
        x = centred / (deviation + 1e-5)
        index = jnp.arange(patches)[None]
        position = jnp.broadcast_to(index % self.context, (len(x), patches))
        if self.patching == "pad":
            x = jnp.nan_to_num(take_steps(x, length[:, None] % self.patch + steps))
            position = (position - own) % self.context
        values = x[:, : patches * self.patch].reshape(len(x), patches, self.patch)
        cut = Patches(values, index < own, position)
        full = patches - patches % self.context
        return [jax.tree.map(lambda a: a[:, :full], cut), jax.tree.map(lambda a: a[:, full:], cut)]

    @nn.compact
    def __call__(
        self, patches: Patches
    ) -> tuple[Float[Array, "rows tokens width"], Bool[Array, "rows tokens"]]:
        """Embeds at most one context of patches per row, and says which tokens are attended."""
        table = self.param("positions", nn.initializers.normal(), (1, _TABLE_ROWS, self.width))
        tokens = Dense(self.width, name="value")(patches.values) + table[0, patches.position]
        return tokens, patches.attended
