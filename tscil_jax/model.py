"""A method's two functions, bound to a backbone: series to features, and features to logits."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, PyTree

from tscil_jax.backbones.adapter import Adapter
from tscil_jax.backbones.backbone import Backbone
from tscil_jax.batching import bucket
from tscil_jax.errors import check_count, check_number
from tscil_jax.parts import Part, configurable

CACHE_BYTES = 2**30
"""The most memory that any one store of results, kept only to save time, may take."""


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Features(Part):
    """How a method embeds series.

    Attributes:
        init: `(backbone, key)` to the first value of the `params` slot.
        apply: `(backbone, params, x, pooling)` to one row of features per sample.
        prepare: `(backbone, x)` to the work on `x` that does not depend on `params`, as arrays with
            a row per sample. `apply` must take any choice of those rows in place of `x`.
    """

    init: Callable[[Backbone, Array], PyTree]
    apply: Callable[[Backbone, PyTree, Any, str], Array]
    prepare: Callable[[Backbone, Array], PyTree] = lambda backbone, x: x


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Logits(Part):
    """How a method scores classes.

    Attributes:
        apply: `(head, features)` to one score per sample and class.
    """

    apply: Callable[[PyTree, Array], Array]


class Model(struct.PyTreeNode):
    """All of a learner that never changes. Its leaves are the frozen weights."""

    backbone: Backbone
    embedding: Features = struct.field(pytree_node=False)
    scoring: Logits = struct.field(pytree_node=False)
    pooling: str = struct.field(pytree_node=False)

    def features(
        self, params: PyTree, x: Float[Array, "samples channels time"]
    ) -> Float[Array, "samples features"]:
        """Embeds a batch with the given trained parameters."""
        return self.embedding.apply(self.backbone, params, x, self.pooling)

    def prepare(self, x: Float[Array, "samples channels time"]) -> PyTree:
        """Returns rows that `features` takes in place of `x` and is quicker on, if they fit."""

        def one(sample: Array) -> PyTree:
            rows = self.embedding.prepare(self.backbone, sample[None])
            return jax.tree.map(lambda a: a[0], rows)

        sizes = (a.size * a.dtype.itemsize for a in jax.tree.leaves(jax.eval_shape(one, x[0])))
        if len(x) * sum(sizes) > CACHE_BYTES:
            return x
        at_once = bucket(self.backbone.batch_size(*x.shape[1:]) + 1) // 2
        return jax.lax.map(one, x, batch_size=at_once)

    def logits(
        self, head: PyTree, features: Float[Array, "samples features"]
    ) -> Float[Array, "samples classes"]:
        """Scores every class that `head` has room for, seen or not."""
        return self.scoring.apply(head, features)

    def width(self, params: PyTree, x: Float[Any, "samples channels time"]) -> int:
        """Returns the number of features per sample, without computing any."""
        sample = jax.ShapeDtypeStruct((1, *x.shape[1:]), x.dtype)
        return jitted_features.eval_shape(self, params, sample).shape[-1]


jitted_features = jax.jit(Model.features)
"""`Model.features`, traced once per shape for all who evaluate it or ask for its width."""


def unit(rows: Float[Array, "rows features"]) -> Float[Array, "rows features"]:
    """Scales each row to length 1. A row of zeros stays so, and has a finite gradient."""
    return rows * jax.lax.rsqrt(jnp.square(rows).sum(axis=-1, keepdims=True) + 1e-12)


def cosines(
    features: Float[Array, "samples features"], rows: Float[Array, "classes features"]
) -> Float[Array, "samples classes"]:
    """Returns the cosine between each sample and each row."""
    return unit(features) @ unit(rows).T


@configurable
def adapter(*, width: int = 64, scale: float = 1.0) -> Features:
    """The backbone's features, with one adapter beside each feed-forward layer (Eq. 2).

    Args:
        width: The bottleneck's width.
        scale: The paper's s.
    """
    check_count("width", width, most=4096)
    check_number("scale", scale, positive=True)
    module = Adapter(width, scale)

    def init(backbone: Backbone, key: Array) -> PyTree:
        shape = backbone.network.shape
        stream = jnp.zeros((1, shape.width))
        keys = jax.random.split(key, shape.layers)
        return jax.vmap(lambda key: module.init(key, stream)["params"])(keys)

    def apply(backbone: Backbone, params: PyTree, x: Any, pooling: str) -> Array:
        def hook(layer: int, stream: Array) -> Any:
            return module.apply({"params": jax.tree.map(lambda a: a[layer], params)}, stream)

        return backbone(x, pooling, hook)

    return Features("adapter", init=init, apply=apply, prepare=Backbone.begin)


@configurable
def classifier(*, cosine: bool = True, scale: float = 20.0) -> Logits:
    """Scores each class by one row of the `head` slot, without bias.

    Args:
        cosine: Whether scores are scaled cosines. If not, they are the plain products of Eq. 8.
        scale: What cosines are multiplied by.
    """
    check_number("scale", scale, positive=True)

    def apply(head: Array, features: Array) -> Array:
        return scale * cosines(features, head) if cosine else features @ head.T

    return Logits("classifier", apply=apply)
