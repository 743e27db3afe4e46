"""Table IV: ten methods on five datasets, and two of them on the CNN too.

    python run.py --config=configs/table4.py

Its 60 cells are tuned for each seed, which wants a cluster: see docs/benchmark.md. Add
`--config.tune=false` for each method's defaults, or `--config.data.name=uwave` for one dataset.
"""

from ml_collections import ConfigDict

import tscil_jax


def get_config() -> ConfigDict:
    """Returns the config."""
    config = tscil_jax.default_config()
    config.backbone = "AutonLab/MOMENT-1-base"
    config.tune = True
    datasets = ("uwave", "uci_har", "pamap2", "dsa", "wisdm")
    traditional = ("joint", "finetune", "lwf", "dt2w")
    pretrained = ("slca", "simplecil", "adam_ssf", "adam_adapter", "ssiat", "ptms_tscil")
    # Fixed, so that overrides meant for the pre-trained backbone leave the CNN alone.
    cnn = {"backbone": "cnn", "precision": "auto", "patching": "whole"}
    config.sweep = [
        {"data.name": datasets, "method": traditional + pretrained},
        {"data.name": datasets, "method": ("lwf", "dt2w"), **cnn},
    ]
    return config
