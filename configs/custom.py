"""Your own recordings, on Chronos-Bolt-tiny.

    python run.py --config=configs/custom.py --config.data.train=a.npz --config.data.test=b.npz

The files may be in any format that `tscil learn` reads. Its flags, such as `--window`, are keys
under `data` here.
"""

from ml_collections import ConfigDict

import tscil_jax


def get_config() -> ConfigDict:
    """Returns the config."""
    config = tscil_jax.default_config()
    config.backbone = "amazon/chronos-bolt-tiny"
    return config
