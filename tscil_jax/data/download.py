"""Downloads a file whole and checked, or not at all."""

import logging
from pathlib import Path

from rich import progress
from rich.console import Console

_log = logging.getLogger(__name__)
_CHUNK_BYTES = 2**18


def download(url: str, checksum: str, target: Path) -> None:
    """Saves `url` as `target`, showing progress. The file gets its name only once it is checked.

    Args:
        url: The address.
        checksum: A SHA-256, or another sum with its algorithm in front, as in `md5:...`.
        target: Where the file goes.

    Raises:
        OSError: If the transfer fails, or delivers anything else.
    """
    import pooch

    _log.info("Downloading %s to %s", url, target)
    log = pooch.get_logger()
    was_disabled, log.disabled = log.disabled, True
    try:
        with _Bar() as bar:
            downloader = pooch.HTTPDownloader(progressbar=bar, chunk_size=_CHUNK_BYTES)
            pooch.retrieve(url, checksum, target.name, target.parent, downloader=downloader)
    except ValueError as error:
        raise OSError(
            f"{target.name} arrived cut short or changed, since its checksum is not {checksum}"
        ) from error
    finally:
        log.disabled = was_disabled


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

    def __enter__(self) -> "_Bar":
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
