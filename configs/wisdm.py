"""WISDM's phone accelerometer in six tasks, after six tuning classes.

    python run.py --config=configs/wisdm.py

The paper reports an A_T of 36.1 on MOMENT-base, which wants a GPU. On a CPU, add
`--config.backbone=amazon/chronos-bolt-tiny`; docs/results.md has the figures.
"""

from ml_collections import ConfigDict

import tscil_jax


def get_config() -> ConfigDict:
    """Returns the config."""
    config = tscil_jax.default_config()
    config.backbone = "AutonLab/MOMENT-1-base"
    config.data.name = "wisdm"
    return config
