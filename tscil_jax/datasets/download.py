"""Downloads a file whole and checked, or not at all."""

import hashlib
import logging
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

lazy import requests

from tscil_jax.progress import Progress
from tscil_jax.storage import replacing
from tscil_jax.version import __version__

_log = logging.getLogger(__name__)
_CHUNK_BYTES = 2**18
# Zenodo turns away the name that the HTTP library gives by default.
_HEADERS = frozendict({"User-Agent": f"tscil_jax/{__version__} (dataset downloader)"})
_BUSY = (408, 429, 500, 502, 503, 504)
_LONGEST_PAUSE = 120

PAUSES = (1, 2, 4, 8)
"""The seconds between tries, where the server names none."""


def fetch_json(url: str) -> Any:
    """Returns what an address answers. It raises an OSError if that is no JSON, or nothing."""

    def ask() -> Any:
        response = requests.get(url, headers=_HEADERS, timeout=30)
        response.raise_for_status()
        return response.json()

    return _patiently(ask)


def download(url: str, checksum: str, target: Path) -> None:
    """Saves `url` as `target`, showing progress. The file gets its name only once it is checked.

    Args:
        url: The address.
        checksum: A SHA-256, or another sum with its algorithm in front, as in `md5:...`.
        target: Where the file goes.

    Raises:
        OSError: If the transfer fails, or delivers anything else.
    """

    def transfer() -> None:
        with (
            requests.get(url, headers=_HEADERS, timeout=30, stream=True) as response,
            Progress(1, 0, None, "downloading", staged=False) as progress,
            replacing(target) as partial,
        ):
            response.raise_for_status()
            # A server need not say how long the file is.
            size = int(response.headers.get("Content-Length", 0))
            with partial.open("wb") as file:
                for chunk in response.iter_content(_CHUNK_BYTES):
                    file.write(chunk)
                    share = min(file.tell() / size, 1) if size else 0
                    progress.update("", share, share)
            algorithm, _, expected = checksum.rpartition(":")
            with partial.open("rb") as file:
                found = hashlib.file_digest(file, algorithm or "sha256").hexdigest()
            if found != expected.lower():
                raise OSError(
                    f"{target.name} arrived cut short or changed, since its checksum is not "
                    f"{checksum}"
                )

    _log.info("Downloading %s to %s", url, target)
    _patiently(transfer)


def _patiently[Result](request: Callable[[], Result]) -> Result:
    """Repeats a request while the server is busy or the connection breaks, even midway."""
    for pause in PAUSES:
        try:
            return request()
        except requests.HTTPError as error:
            if error.response is None or error.response.status_code not in _BUSY:
                raise
            asked = error.response.headers.get("Retry-After", "")
            cause, pause = str(error), int(asked) if asked.isdecimal() else pause
            if pause > _LONGEST_PAUSE:
                raise
        except (
            requests.ConnectionError,
            requests.Timeout,
            requests.exceptions.ChunkedEncodingError,
        ) as error:
            cause = f"The connection failed ({type(error).__name__})"
        _log.info("%s. Trying again in %g s.", cause, pause)
        time.sleep(pause)
    return request()
