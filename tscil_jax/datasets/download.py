"""Downloads a file whole and checked, or not at all."""

import logging
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rich import progress
from rich.console import Console
lazy import pooch
lazy import requests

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
        with _Bar() as bar:
            downloader = pooch.HTTPDownloader(bar, _CHUNK_BYTES, headers=_HEADERS)
            pooch.retrieve(url, checksum, target.name, target.parent, downloader=downloader)

    _log.info("Downloading %s to %s", url, target)
    log = pooch.get_logger()
    was_disabled, log.disabled = log.disabled, True
    try:
        _patiently(transfer)
    except ValueError as error:
        raise OSError(
            f"{target.name} arrived cut short or changed, since its checksum is not {checksum}"
        ) from error
    finally:
        log.disabled = was_disabled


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


class _Bar:
    """The part of tqdm's interface that pooch calls: a bar on a terminal, and lines elsewhere."""

    def __init__(self) -> None:
        self.total, self._done, self._told = 0, 0, 0
        self._bars = progress.Progress(
            progress.BarColumn(),
            progress.DownloadColumn(),
            progress.TransferSpeedColumn(),
            progress.TimeRemainingColumn(),
            console=Console(stderr=True),
            transient=True,
        )
        self._task = self._bars.add_task("", total=None)

    def __enter__(self) -> _Bar:
        if self._bars.console.is_interactive:
            self._bars.start()
        return self

    def __exit__(self, *error: object) -> None:
        if self._bars.console.is_interactive:
            self._bars.stop()

    def update(self, count: int) -> None:
        self._done += count
        self._bars.update(self._task, total=self.total or None, completed=self._done)
        # A server need not say how long the file is.
        step = max(self.total // 10, 10**6) if self.total else 10**7
        if not self._bars.console.is_interactive and self._done >= self._told + step:
            self._told = self._done
            whole = f" of {self.total / 1e6:.0f}" if self.total else ""
            _log.info("  %.0f%s MB", self._done / 1e6, whole)

    def reset(self) -> None:
        self._done = 0

    def close(self) -> None:
        pass
