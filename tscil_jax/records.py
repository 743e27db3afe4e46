"""The JSON files that runs, sweeps and models leave, each with a format version."""

import json
from pathlib import Path
from typing import Any

from tscil_jax.errors import InputError
from tscil_jax.files import replacing

FORMAT_VERSION = 1


def read_record(path: Path) -> dict[str, Any] | None:
    """Returns a record, or None if the file is missing, damaged or not ours."""
    try:
        record = json.loads(path.read_bytes())
    except FileNotFoundError, NotADirectoryError, ValueError:
        return None
    if not isinstance(record, dict) or not isinstance(record.get("format_version"), int):
        return None
    check_version(record, FORMAT_VERSION, path)
    return record


def write_record(path: Path, record: dict[str, Any]) -> dict[str, Any]:
    """Writes a record whole or not at all, and returns what reading it gives."""
    text = json.dumps({"format_version": FORMAT_VERSION} | record, indent=1)
    with replacing(path) as partial:
        partial.write_text(text + "\n")
    return json.loads(text)


def check_version(record: dict[str, Any], known: int, path: Path) -> None:
    """Refuses a stored record whose `format_version` is past the `known` one."""
    if record["format_version"] > known:
        raise InputError(
            f"{path} has format version {record['format_version']}, but this release reads up to "
            f"{known}. Upgrade tscil_jax."
        )
