"""The published methods, each a short chain of stages."""

from tscil_jax.methods.method import Method
from tscil_jax.methods.ptms import ptms_tscil

METHODS = {"ptms_tscil": ptms_tscil}
"""The methods that a config can give by name."""

__all__ = ["METHODS", "Method", "ptms_tscil"]
