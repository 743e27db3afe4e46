"""Table VII: PTMs-TSCIL on MOMENT's three sizes.

    python run.py --config=configs/table7.py

Its nine cells are tuned for each seed. `--config.sweep.backbone=A,B` compares other backbones.
"""

from ml_collections import ConfigDict

import tscil_jax


def get_config() -> ConfigDict:
    """Returns the config."""
    config = tscil_jax.default_config()
    config.tune = True
    sizes = tuple(f"AutonLab/MOMENT-1-{size}" for size in ("small", "base", "large"))
    config.sweep = {"data.name": ("uwave", "pamap2", "dsa"), "backbone": sizes}
    return config
