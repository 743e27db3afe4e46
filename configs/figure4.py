"""Figure 4: the average accuracy after each task, of the runs behind Table IV.

    python run.py --config=configs/figure4.py --workdir=runs/table4

With that workdir it reuses the table's cells. The pictures are `figures/*-accuracy.pdf`.
"""

from ml_collections import ConfigDict

import tscil_jax


def get_config() -> ConfigDict:
    """Returns the config."""
    return tscil_jax.load_config("table4")
