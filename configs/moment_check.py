"""A quick check of MOMENT's weights: SimpleCIL, which trains nothing, under each pooling.

    python run.py --config=configs/moment_check.py

The report puts Table IV's A_T beside each: 83.1 on UWave and 85.7 on UCI-HAR. The paper does not
say how it pools channels, and the nearer row suggests how.
"""

from ml_collections import ConfigDict

import tscil_jax


def get_config() -> ConfigDict:
    """Returns the config."""
    config = tscil_jax.default_config()
    config.backbone = "AutonLab/MOMENT-1-base"
    config.method = "simplecil"
    config.sweep = {"data.name": ("uwave", "uci_har"), "pooling": ("concat", "mean")}
    return config
