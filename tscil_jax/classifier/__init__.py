"""A model that users keep: it learns from their files over time, is stored, and predicts."""

DEFAULT_METHOD = "analytic"
DEFAULT_BACKBONE = "amazon/chronos-bolt-tiny"
