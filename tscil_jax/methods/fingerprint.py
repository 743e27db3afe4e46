"""Digests of what a method's parts compute, so that an edit to a user's stage is noticed.

A digest covers a user's functions, the values they close over, and the globals and helpers that
they name, but not comments, layout or the file's path. Our own factories count by name and
arguments only, so a later release can open an earlier one's workdir.
"""

import dataclasses
import functools
import hashlib
import inspect
import logging
import site
import sys
import sysconfig
import types
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePath
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from tscil_jax.methods import Method
from tscil_jax.parts import Part

_OURS = Path(__file__).resolve().parents[1]
_INSTALLED = [
    Path(folder).resolve()
    for folder in (
        sysconfig.get_path("stdlib"),
        site.getusersitepackages(),
        *site.getsitepackages(),
    )
]
_PLAIN = (type(None), type(...), int, float, complex, str, bytes, slice, range, np.dtype, PurePath)


def fingerprints(method: Method) -> dict[str, str]:
    """Digests the features, the logits and each stage, by name. Options are left out."""
    return {
        part.name: hashlib.sha256("\0".join(_Reader().tokens(part)).encode()).hexdigest()
        for part in (method.features, method.logits, *method.chain.stages)
    }


class _Reader:
    """Spells out a value and what it refers to, the same way in every process."""

    def __init__(self) -> None:
        # Holding each value keeps its id from being used again.
        self._visited: dict[int, Any] = {}

    def tokens(self, value: Any) -> Iterator[str]:
        if isinstance(value, _PLAIN):
            yield repr(value)
        elif isinstance(value, np.ndarray | np.generic | jax.Array):
            yield _array_digest(value)
        elif isinstance(value, set | frozenset):
            yield from sorted("\0".join(_Reader().tokens(item)) for item in value)
        elif isinstance(value, tuple):
            yield f"tuple of {len(value)}"
            for item in value:
                yield from self.tokens(item)
        elif id(value) not in self._visited:
            self._visited[id(value)] = value
            yield from self.tokens(_contents(value))


def _contents(value: Any) -> tuple[Any, ...]:
    if isinstance(value, Part) and value.recipe is not None:
        given = {k: v for k, v in value.recipe.arguments.items() if k not in value.options}
        return (inspect.unwrap(value.recipe.factory), given)
    if isinstance(value, list):
        return tuple(value)
    if isinstance(value, Mapping | ConfigDict):
        return tuple(value.items())
    if isinstance(value, types.CodeType):
        return (value.co_code, value.co_names, value.co_consts)
    if isinstance(value, types.FunctionType):
        return _function_contents(value)
    if isinstance(value, types.MethodType):
        return (value.__func__, value.__self__)
    if isinstance(value, functools.partial):
        return (value.func, value.args, value.keywords)
    if isinstance(value, property):
        return (value.fget,)
    if isinstance(value, type):
        return _class_contents(value)
    if isinstance(value, types.ModuleType | types.BuiltinFunctionType | np.ufunc | logging.Logger):
        return (getattr(value, "__name__", None),)
    if hasattr(value, "__wrapped__"):
        return (value.__wrapped__,)
    attributes = _public(getattr(value, "__dict__", {}))
    if dataclasses.is_dataclass(value):
        # Its fields alone: a Flax module also carries a serial number.
        attributes = {f.name: getattr(value, f.name, None) for f in dataclasses.fields(value)}
    # Attributes at their class's default are left out, so that our records can gain fields.
    return (
        type(value),
        {k: v for k, v in attributes.items() if v is not getattr(type(value), k, ...)},
    )


def _function_contents(function: types.FunctionType) -> tuple[Any, ...]:
    code = function.__code__
    closure = []
    for cell in function.__closure__ or ():
        try:
            closure.append(cell.cell_contents)
        except ValueError:  # The variable was never assigned.
            continue
    if Path(code.co_filename).resolve().is_relative_to(_OURS):
        return (function.__qualname__, closure)
    own = (code, function.__defaults__, function.__kwdefaults__, closure)
    # Following a library's globals would read all of it, caches included.
    home = None if _is_users(code.co_filename) else function.__module__
    if home and home.partition(".")[0] in ("jax", "flax", "optax", "numpy", "scipy", "functools"):
        return (function.__qualname__, getattr(function, "__wrapped__", None), closure)
    names = _names(code)
    named = [function.__globals__[name] for name in names if name in function.__globals__]
    if home:
        named = [v for v in named if isinstance(v, _PLAIN) or getattr(v, "__module__", "") == home]
    return (*own, named, list(_attributes([*named, *closure], names)))


def _attributes(values: list[Any], names: list[str]) -> Iterator[Any]:
    """Yields what code that uses `names` can reach inside the user's modules among `values`."""
    modules, done = list(values), set()
    for module in modules:
        if isinstance(module, types.ModuleType) and module not in done:
            done.add(module)
            places = vars(module).get("__path__") or [vars(module).get("__file__")]
            if any(map(_is_users, places)):
                found = [vars(module)[name] for name in names if name in vars(module)]
                modules += found
                yield from found


def _class_contents(cls: type) -> tuple[Any, ...]:
    # A class from a config file or a notebook has no module file to look up.
    file = getattr(sys.modules.get(cls.__module__), "__file__", None)
    library = cls.__module__ in sys.stdlib_module_names or (file and not _is_users(file))
    if library:
        return (cls.__qualname__,)
    special = {k: v for k, v in vars(cls).items() if k in ("__init__", "__post_init__", "__call__")}
    return (cls.__qualname__, cls.__bases__, special, _public(vars(cls)))


def _names(code: types.CodeType) -> list[str]:
    inner = (const for const in code.co_consts if isinstance(const, types.CodeType))
    return sorted({*code.co_names, *(name for const in inner for name in _names(const))})


def _public(attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if not name.startswith("__")}


def _is_users(file: str | None) -> bool:
    if not file or file.startswith("<frozen"):
        return False
    path = Path(file).resolve()
    return not any(path.is_relative_to(folder) for folder in (_OURS, *_INSTALLED))


def _array_digest(array: Any) -> str:
    if jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
        array = jax.random.key_data(array)
    return f"{array.dtype} {array.shape} {hashlib.sha256(np.asarray(array).tobytes()).hexdigest()}"
