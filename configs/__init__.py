"""One file per experiment. They are installed as `tscil_jax.configs`."""
