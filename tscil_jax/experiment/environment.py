"""Names the hardware and software that a run uses."""

import importlib.metadata
import os
import platform
from typing import Any

import jax

from tscil_jax.backbones.backbone import Backbone
from tscil_jax.backbones.cnn import Untrained
from tscil_jax.compute import devices
from tscil_jax.version import __version__


def describe_device() -> str:
    """Names the devices that JAX computes on."""
    device = jax.local_devices()[0]
    several = f"{devices.count()} x " * (devices.count() > 1)
    if device.platform != "cpu":
        return f"{several}{device.platform.upper()} ({device.device_kind})"
    cores = os.process_cpu_count()
    return f"{several}CPU ({platform.machine()}, {cores} core{'s' * (cores != 1)})"


def describe_environment(backbone: Backbone | Untrained) -> dict[str, Any]:
    """Returns the `environment` entry of `results.json`."""
    packages = ("jax", "flax", "optax", "orbax-checkpoint", "numpy")
    return {
        "device": describe_device(),
        "precision": backbone.precision,
        "backbone": backbone.origin._asdict(),
        "system": platform.platform(),
        "python": platform.python_version(),
        "versions": {"tscil_jax": __version__}
        | {p: importlib.metadata.version(p) for p in packages},
    }
