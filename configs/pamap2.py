"""PAMAP2 in three tasks, after six tuning classes, on 12 principal components of 36 channels.

    python run.py --config=configs/pamap2.py

The paper reports an A_T of 92.7 on MOMENT-base, which wants a GPU. On a CPU, add
`--config.backbone=amazon/chronos-bolt-tiny`.
"""

from ml_collections import ConfigDict

import tscil_jax


def get_config() -> ConfigDict:
    """Returns the config."""
    config = tscil_jax.default_config()
    config.backbone = "AutonLab/MOMENT-1-base"
    config.data.name = "pamap2"
    return config
