"""What a run leaves in its folder, and the metrics in it. Reading that needs no JAX."""
