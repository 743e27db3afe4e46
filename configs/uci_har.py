"""UCI-HAR's six activities in three tasks, on MOMENT-base with the paper's settings.

    python run.py --config=configs/uci_har.py

The paper reports an A_T of 88.4 on MOMENT-base, which wants a GPU. On a CPU, add
`--config.backbone=amazon/chronos-bolt-tiny`; docs/results.md has the figures.
"""

from ml_collections import ConfigDict

import tscil_jax


def get_config() -> ConfigDict:
    """Returns the config."""
    config = tscil_jax.default_config()
    config.backbone = "AutonLab/MOMENT-1-base"
    config.data.name = "uci_har"
    return config
