"""Checks that DSA with all 45 channels concatenated, 11,520 features, runs within 6 GB.

    python -m benchmarks.memory

It learns and scores all six tasks of one seed on Chronos-Bolt-tiny. Stage I takes one epoch, since
further ones repeat its steps in the same memory. Other arguments go to `tscil run`.
"""

import sys
import tempfile

from benchmarks.processes import measure

LIMIT = 6e9
RUN = (
    "--config=dsa",
    "--config.backbone=amazon/chronos-bolt-tiny",
    "--config.data.pca=0",
    "--config.seeds=0",
    "--config.epochs=1",
)


def main():
    """Prints the peak resident memory, and fails if it is past the limit."""
    with tempfile.TemporaryDirectory() as workdir:
        command = [sys.executable, "run.py", *RUN, f"--workdir={workdir}", *sys.argv[1:]]
        peak = measure(*command).peak
    print(f"Peak memory: {peak / 1e9:.2f} GB of {LIMIT / 1e9:.0f}")
    sys.exit(peak > LIMIT)


if __name__ == "__main__":
    main()
