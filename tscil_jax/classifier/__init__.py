"""A model that users keep: it learns from their files over time, is stored, and predicts."""

from tscil_jax.backbones import BOLT_TINY

DEFAULT_METHOD = "analytic"
DEFAULT_BACKBONE = BOLT_TINY
