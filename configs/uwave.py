"""UWave's eight gestures in four tasks, on MOMENT-base with the paper's settings.

    python run.py --config=configs/uwave.py

The paper reports an A_T of 85.1. On two CPU cores this takes hours, and with
`--config.backbone=amazon/chronos-bolt-tiny` minutes; docs/results.md has the figures.
"""

from ml_collections import ConfigDict

import tscil_jax


def get_config() -> ConfigDict:
    """Returns the config."""
    config = tscil_jax.default_config()
    config.backbone = "AutonLab/MOMENT-1-base"
    config.data.name = "uwave"
    return config
