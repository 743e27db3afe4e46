"""Splits slots into JSON and numbered arrays, so that they are stored with no pickle."""

from typing import Any

import numpy as np


def pack(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """Returns `value` as JSON, moving its arrays into `arrays`."""
    if isinstance(value, dict):
        return {"dict": {key: pack(item, arrays) for key, item in value.items()}}
    if isinstance(value, list | tuple):
        return {type(value).__name__: [pack(item, arrays) for item in value]}
    if not isinstance(value, np.ndarray | np.generic):
        return {"value": value}
    if value.size == 0:  # Orbax cannot store these.
        return {"empty": [list(value.shape), value.dtype.name]}
    name = str(len(arrays))
    arrays[name] = np.asarray(value)
    return {"array": name}


def unpack(packed: dict[str, Any], arrays: dict[str, np.ndarray]) -> Any:
    """Undoes `pack`."""
    ((kind, content),) = packed.items()
    if kind == "dict":
        return {key: unpack(item, arrays) for key, item in content.items()}
    if kind in ("list", "tuple"):
        items = [unpack(item, arrays) for item in content]
        return items if kind == "list" else tuple(items)
    if kind == "empty":
        return np.zeros(*content)
    return arrays[content] if kind == "array" else content
