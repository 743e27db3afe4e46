"""Generated data and command lines for tests."""

import numpy as np

NO_DRIFT = ("start_drift_network", "drift_loss", "refine_drift_network", "move_prototypes")


def waves(per_class, classes=6, seed=0, channels=2, length=48):
    """Returns noisy sines whose frequency gives the class."""
    rng = np.random.default_rng(seed)
    y = np.repeat(np.arange(classes), per_class)
    phase = rng.uniform(0, 0.8, (len(y), channels, 1))
    x = np.sin(np.linspace(0, 6, length) * (1 + y[:, None, None]) + phase)
    return (x + 0.2 * rng.normal(size=x.shape)).astype(np.float32), y


def flags(overrides):
    return [f"--config.{key}={value}" for key, value in overrides.items()]
