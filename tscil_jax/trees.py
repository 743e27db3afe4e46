"""Sizes, equality and names of the leaves of pytrees of arrays."""

import jax
import numpy as np
from jaxtyping import PyTree


def count_bytes(tree: PyTree) -> int:
    """Returns the size of all leaves, which may be arrays, numbers or shapes with a type."""
    leaves = (a if hasattr(a, "dtype") else np.asarray(a) for a in jax.tree.leaves(tree))
    return sum(a.size * a.dtype.itemsize for a in leaves)


def same(a: PyTree, b: PyTree) -> bool:
    """Says whether two trees hold exactly the same values. NaN equals NaN."""
    (left, structure), (right, other) = jax.tree.flatten(a), jax.tree.flatten(b)
    return structure == other and all(
        x is y or np.array_equal(x, y, equal_nan=True) for x, y in zip(left, right, strict=True)
    )


def by_path(tree: PyTree) -> dict[str, PyTree]:
    """Returns the leaves under names such as `prototypes/mean`."""
    return {
        jax.tree_util.keystr(path, simple=True, separator="/"): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }
