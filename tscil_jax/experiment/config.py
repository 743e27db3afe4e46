"""Config files, and the overrides that the command line puts over them."""

import ast
import contextlib
import hashlib
import importlib.util
import re
import sys
import traceback
from collections.abc import Iterator, Mapping
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from tscil_jax.errors import InputError, suggest
from tscil_jax.experiment.data_settings import DataSettings
from tscil_jax.storage import file_name

PACE_KEYS = ("checkpoint_seconds", "seeds_at_once")
"""The keys that change how a run proceeds, but not which run it is."""


class _Config(ConfigDict):
    """Takes a sweep whose keys have dots, which ConfigDict refuses when it converts a dict."""

    def __setitem__(self, key: str, value: Any) -> None:
        one_block = key == "sweep" and isinstance(value, dict) and value
        super().__setitem__(key, [value] if one_block else value)


def default_config() -> ConfigDict:
    """Returns every key at its default, for a config file's `get_config()` to start from."""
    defaults = {
        "backbone": "AutonLab/MOMENT-1-base",
        "method": "ptms_tscil",
        "seeds": (0, 1, 2),
        "epochs": None,
        "pooling": "concat",
        "precision": "auto",
        "patching": "whole",
        "without": (),
        "options": {},
        "grid": {},
        "tune": False,
        "sweep": {},
        "checkpoint_seconds": 60.0,
        "seeds_at_once": 0,
        "data": DataSettings.defaults(),
    }
    # Values are checked after the overrides, and `method` may be a name or a chain.
    return _Config(defaults, type_safe=False)


def load_config(name: str | Path, overrides: Mapping[str, str] | None = None) -> ConfigDict:
    """Runs a config's `get_config()` and applies overrides.

    Args:
        name: A Python file, or the name of a shipped config such as `quickstart`. With
            `file.py:text`, its `get_config` is given that text.
        overrides: Values as typed on a command line, by dotted key. `seeds[0]` is one of several.

    Example:
        >>> config = load_config("quickstart", {"method": "analytic", "seeds[2]": "7"})
        >>> config.method, config.seeds
        ('analytic', (0, 1, 7))
    """
    name, *argument = _split(name)
    path = Path(name).expanduser()
    shipped = _shipped()
    if str(name) in shipped:
        path = shipped[str(name)]
    elif not path.is_file():
        raise InputError(
            f"The config {str(name)!r} is neither a file nor a shipped config. "
            + suggest(path.stem, shipped)
        )
    config = complete(_run_file(path, argument))
    for key, text in (overrides or {}).items():
        _override(config, key, text)
    return config


def default_workdir(config: str, overrides: Mapping[str, str]) -> Path:
    """Names a folder under `runs/` after a config and those overrides that can change results."""
    file, *argument = _split(config)
    chosen = sorted(item for item in overrides.items() if item[0] not in PACE_KEYS)
    name, chosen = Path(file).stem, [("config", text) for text in argument] + chosen
    if chosen:
        words = (f"{key.split('.')[-1]}={Path(value).name}" for key, value in chosen)
        digest = hashlib.sha256(repr(chosen).encode()).hexdigest()
        name += f"-{file_name(*words)}-{digest[:6]}"
    return Path("runs") / name


def complete(config: ConfigDict | Mapping[str, Any]) -> ConfigDict:
    """Returns the defaults with `config` laid over them, refusing keys that they lack."""
    completed = default_config()
    for key, value in leaves(config):
        section, name = _find(completed, key)
        section[name] = value
    return completed


def _split(name: str | Path) -> list[str]:
    """Returns a config's file, and any argument after it. A path may have colons of its own."""
    file, colon, argument = str(name).partition(".py:")
    return [f"{file}.py", argument] if colon else [file]


def _shipped() -> dict[str, Path]:
    # A wheel has them inside the package, and a checkout beside it.
    package = Path(__file__).parents[1]
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {file.stem: file for file in sorted(folder.glob("[a-z]*.py"))}


def _run_file(path: Path, argument: list[str]) -> ConfigDict | Mapping[str, Any]:
    # Like a script, a config may import the modules beside it.
    if (folder := str(path.resolve().parent)) not in sys.path:
        sys.path.append(folder)
    try:
        get_config = _execute(path).get("get_config")
        config = get_config(*argument) if callable(get_config) else None
    except Exception as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == str(path)]
        place = f"{path}, line {frames[-1].lineno}" if frames else path
        kind = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
        raise InputError(f"{place}: {kind}{error}") from error
    if not isinstance(config, ConfigDict | Mapping):
        raise InputError(
            f"{path} must define get_config(), returning a changed tscil_jax.default_config()."
        )
    return config


def _execute(path: Path) -> dict[str, Any]:
    """Returns a file's globals. Python warns about every traceback through those of `runpy`."""
    # One config may load another.
    name = "tscil_config" + "_" * sum(key.startswith("tscil_config") for key in [*sys.modules])
    loader: Any = SourceFileLoader(name, str(path))
    spec: Any = importlib.util.spec_from_file_location(name, path, loader=loader)
    # Dataclasses look their module up. Cached bytecode could miss an edit made within a second.
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    finally:
        del sys.modules[name]
    return vars(module)


def leaves(config: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yields each value with its dotted key. A sweep counts as one value."""
    for key, value in config.items():
        if isinstance(value, ConfigDict | Mapping) and f"{prefix}{key}" != "sweep":
            yield from leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def blocks(sweep: Any) -> list[dict[str, Any]]:
    """Returns a sweep as a list of blocks, each by dotted key."""
    given = sweep if isinstance(sweep, list | tuple) else [sweep] * bool(sweep)
    if not all(isinstance(block, ConfigDict | Mapping) for block in given):
        raise InputError(
            f"sweep must map keys to values, or be a list of such maps, not {sweep!r}. On the "
            "command line write, for example, --config.sweep.method=simplecil,ssiat."
        )
    return [dict(leaves(block)) for block in given]


def is_axis(value: Any) -> bool:
    """Says whether a value in a sweep's block stands for several."""
    return isinstance(value, list | tuple | range)


def _find(config: ConfigDict, key: str) -> tuple[ConfigDict, str]:
    """Returns the section that a dotted key belongs in, and its name there."""
    *sections, name = key.split(".")
    if (root := key.partition(".")[0]) in ("options", "grid"):
        # Which parts and options exist depends on the method, which checks them itself.
        if len(sections) != 2:
            raise InputError(
                f"{key!r} must have the form {root}.PART.OPTION, such as {root}.distill.weight."
            )
        if sections[1] not in config[root]:
            config[root][sections[1]] = ConfigDict(type_safe=False)
        return config[root][sections[1]], name
    known = [key for key, _ in leaves(default_config())]
    if key not in known:
        hint = suggest(key, [*known, "options.PART.OPTION"])
        raise InputError(f"The config has no key {key!r}. {hint}")
    return (config[sections[0]] if sections else config), name


def _override(config: ConfigDict, key: str, text: str) -> None:
    if (swept := key.removeprefix("sweep.")) != key:
        _find(default_config(), swept)
        _set_axis(config, swept, _values(swept, text))
        return
    key, index = match.groups() if (match := re.fullmatch(r"(.*)\[(\d+)\]", key)) else (key, None)
    section, name = _find(config, key)
    if index is None:
        section[name] = _value(key, text)
    elif is_axis(values := section.get(name)) and (at := int(index)) < len(values):
        section[name] = (*values[:at], parse_value(text), *values[at + 1 :])
    else:
        raise InputError(f"{key} is {values!r}, which has no item {index}. Set it as a whole.")
    if key != "sweep" and any(is_axis(block.get(key)) for block in blocks(config.sweep)):
        _set_axis(config, key, (section[name],))


def _set_axis(config: ConfigDict, key: str, values: tuple[Any, ...]) -> None:
    """Gives the first block with this axis the values. Later ones keep those that they had."""
    sweep = blocks(config.sweep) or [{}]
    having = [block for block in sweep if is_axis(block.get(key))]
    for block in having[1:]:
        block[key] = tuple(value for value in values if value in block[key])
    for block in having[:1] or [block for block in sweep if key not in block] or sweep:
        block[key] = values
    config.sweep = sweep


def _value(key: str, text: str) -> Any:
    default = dict(leaves(default_config())).get(key)
    if isinstance(default, str):
        return text
    return (
        _values("", text) if isinstance(default, tuple) or key[:5] == "grid." else parse_value(text)
    )


def _values(key: str, text: str) -> tuple[Any, ...]:
    """Reads values of `key` that are separated by commas. Brackets hold a value together."""
    if isinstance(literal := parse_value(text), list | tuple):
        return tuple(literal)
    items = (item.strip() for item in text.strip("()[] ").split(","))
    return tuple(_value(key, item) for item in items if item)


def parse_value(text: str) -> Any:
    """Reads a Python literal, `true` or `false`. Anything else stays text."""
    with contextlib.suppress(ValueError, SyntaxError, TypeError):
        return ast.literal_eval(text.capitalize() if text.lower() in ("true", "false") else text)
    return text
