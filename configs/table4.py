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
    config.sweep = [{"data.name": datasets, "method": traditional + pretrained}]
    # Fixed, so that overrides meant for the pre-trained backbone leave the CNN alone.
    cnn = {"backbone": "cnn", "precision": "auto", "patching": "whole"}
    # As in the TSCIL benchmark. It lacks PAMAP2, which is most like DSA.
    for names, input_norm, dropout in (
        (("uwave",), "instance", 0.0),
        (("uci_har",), "layer", 0.0),
        (("pamap2", "dsa"), "layer", 0.3),
        (("wisdm",), "none", 0.3),
    ):
        options = {"options.cnn.input_norm": input_norm, "options.cnn.dropout": dropout}
        config.sweep.append({"data.name": names, "method": ("lwf", "dt2w"), **cnn, **options})
    return config
