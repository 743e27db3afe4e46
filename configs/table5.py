"""Table V: PTMs-TSCIL against two methods that replay 5% of the samples.

    python run.py --config=configs/table5.py

Its 15 cells are tuned for each seed. With `--workdir=runs/table4`, five come from Table IV.
"""

from ml_collections import ConfigDict

import tscil_jax


def get_config() -> ConfigDict:
    """Returns the config."""
    config = tscil_jax.default_config()
    config.backbone = "AutonLab/MOMENT-1-base"
    config.tune = True
    config.sweep = {
        "data.name": ("uwave", "uci_har", "pamap2", "dsa", "wisdm"),
        "method": ("aser", "clops", "ptms_tscil"),
    }
    return config
