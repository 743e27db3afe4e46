"""Reads recordings as their recorders write them. Nothing here imports JAX."""
