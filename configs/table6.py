"""Table VI: the adapter alone, with classifier retraining, and with the drift network too.

    python run.py --config=configs/table6.py

Its nine cells are tuned for each seed. The paper's A_T on UWave is 45.8, 76.6 and 85.1.
"""

from ml_collections import ConfigDict

import tscil_jax


def get_config() -> ConfigDict:
    """Returns the config."""
    config = tscil_jax.default_config()
    config.backbone = "AutonLab/MOMENT-1-base"
    config.tune = True
    config.sweep = {
        "data.name": ("uwave", "pamap2", "dsa"),
        "method": ("ptms_base", "ptms_uct", "ptms_uct_dcn"),
    }
    return config
