"""Chooses the type of the encoder's matrix products by measuring them."""

import functools
import math
import time

import jax
import numpy as np

from tscil_jax.backbones.dense import product
from tscil_jax.compute import hosts
from tscil_jax.errors import check_choice

PRECISIONS = ("auto", "float32", "bfloat16")


@functools.cache
def matrix_rates(repeats: int = 12) -> dict[str, float]:
    """Returns the best operations per second seen for each type of operand, timed in turn."""
    rows, inner, columns = 1024, 512, 1024
    multiply = jax.jit(product)
    operands = {
        name: jax.device_put((np.ones((rows, inner), name), np.ones((inner, columns), name)))
        for name in PRECISIONS[1:]
    }
    best = dict.fromkeys(operands, math.inf)
    for _ in range(repeats):
        for name, pair in operands.items():
            start = time.perf_counter()
            multiply(*pair).block_until_ready()
            best[name] = min(best[name], time.perf_counter() - start)
    return {name: 2 * rows * inner * columns / seconds for name, seconds in best.items()}


def resolve_precision(precision: str) -> str:
    """Turns `auto` into `bfloat16` where that is clearly faster, and else into `float32`."""
    check_choice("precision", precision, PRECISIONS)
    if precision != "auto":
        return precision
    device = jax.local_devices()[0]
    if device.platform == "cpu":
        rates = matrix_rates()
        faster = rates["bfloat16"] > 1.3 * rates["float32"]
    elif "cuda" in device.client.platform_version.lower():
        # NVIDIA's bfloat16 tensor cores begin with Ampere.
        faster = float(device.compute_capability) >= 8
    else:
        faster = device.platform == "tpu"
    return "bfloat16" if hosts.agree(bool(faster)) else "float32"
