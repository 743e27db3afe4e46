"""Figure 5: the prototype distance on WISDM under six ways to update old prototypes.

    python run.py --config=configs/figure5.py

Nothing is tuned, so that the six differ in that alone. The picture is `figures/wisdm-distance.pdf`.
"""

from ml_collections import ConfigDict

import tscil_jax


def get_config() -> ConfigDict:
    """Returns the config."""
    config = tscil_jax.default_config()
    config.backbone = "AutonLab/MOMENT-1-base"
    config.data.name = "wisdm"
    ways = ("no_update", "sdc", "s1_only", "s2_only", "s1_loss_s2", "s1_s2")
    config.sweep = {"method": tuple(f"ptms_{way}" for way in ways)}
    return config
