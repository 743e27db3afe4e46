"""DSA in six tasks, after six tuning classes, on 15 principal components of 45 channels.

    python run.py --config=configs/dsa.py

The paper reports an A_T of 96.8 on MOMENT-base, which wants a GPU. On a CPU, add
`--config.backbone=amazon/chronos-bolt-tiny`; docs/results.md has the figures.
"""

from ml_collections import ConfigDict

import tscil_jax


def get_config() -> ConfigDict:
    """Returns the config."""
    config = tscil_jax.default_config()
    config.backbone = "AutonLab/MOMENT-1-base"
    config.data.name = "dsa"
    return config
