"""Where arrays are computed, and in what shapes: devices, hosts, batches and pytrees."""
