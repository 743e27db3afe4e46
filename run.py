"""The same as `tscil run`, from a checkout: `python run.py --config=configs/uwave.py`."""

import sys

from tscil_jax.cli import main

if __name__ == "__main__":
    main(["run", *sys.argv[1:]], program="python run.py")
