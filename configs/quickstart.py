"""Nine speakers, told apart by a vowel, in five tasks on Chronos-Bolt-tiny (35 MB).

    python run.py --config=configs/quickstart.py

The data are JapaneseVowels (Kudo, Toyama and Shimbo 1999), which aeon ships: speech in twelve
channels. It takes about a minute on two CPU cores; docs/results.md has the figures.
"""

from ml_collections import ConfigDict

import tscil_jax


def get_config() -> ConfigDict:
    """Returns the config."""
    config = tscil_jax.default_config()
    config.backbone = "amazon/chronos-bolt-tiny"
    config.data.name = "japanesevowels"
    return config
