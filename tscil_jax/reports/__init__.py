"""Tables, figures and a page, from the results that runs leave. Nothing here needs JAX."""
