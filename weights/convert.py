"""Converts a MOMENT or Chronos-Bolt checkpoint to Flax ahead of its first use."""

import argparse
import sys

from tscil_jax.backbones.convert import convert
from tscil_jax.backbones.verify import TOLERANCE, verify
from tscil_jax.cli import one_message


def main() -> None:
    """Converts, and verifies if asked. Exits with 1 if the embeddings differ."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="a hub id such as amazon/chronos-bolt-tiny, or a folder")
    parser.add_argument(
        "--verify",
        action="store_true",
        help="compare embeddings with momentfm or chronos-forecasting, which must be installed",
    )
    arguments = parser.parse_args()
    with one_message():
        converted = convert(arguments.source)
        size = sum(array.size for array in converted.params.values())
        print(f"{arguments.source}: {size:,} parameters in {converted.cache}")
        if arguments.verify:
            errors = verify(converted.source.folder)
            for length, error in errors.items():
                print(f"{length} steps: relative error {error:.1e}")
            if not all(error <= TOLERANCE for error in errors.values()):
                sys.exit(f"The embeddings differ from the reference by more than {TOLERANCE:g}.")


if __name__ == "__main__":
    main()
