"""Figure 6: accuracy on WISDM by the adapter's scale and the weight of distillation.

    python run.py --config=configs/figure6.py

The pictures are `figures/wisdm-accuracy.pdf` and `wisdm-grid.pdf`. They show test accuracy, so they
are no way to choose a setting: `--config=wisdm --config.tune=true` is.
"""

from ml_collections import ConfigDict

import tscil_jax


def get_config() -> ConfigDict:
    """Returns the config."""
    config = tscil_jax.default_config()
    config.backbone = "AutonLab/MOMENT-1-base"
    config.data.name = "wisdm"
    config.sweep = {
        "options.adapter.scale": (0.1, 0.5, 1.0, 1.5),
        "options.distill.weight": (0.1, 1.0),
    }
    return config
