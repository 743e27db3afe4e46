"""Chooses each seed's options by grid search (section IV-D), without the test split."""

import functools
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from tscil_jax.compute import hosts
from tscil_jax.core.driver import Driver
from tscil_jax.datasets.stream import Stream
from tscil_jax.errors import NonFiniteError
from tscil_jax.experiment.grids import Options, points
from tscil_jax.experiment.seed_run import SeedRun
from tscil_jax.experiment.workload import stream_work
from tscil_jax.methods import Method
from tscil_jax.progress import Progress
from tscil_jax.storage import read_record, write_record
from tscil_jax.text import spell


class Search:
    """Learns each seed's tuning stream at each point of a grid, and scores it by A_T.

    A trial resumes like any run. Once it has ended, only its score is kept.

    Args:
        method: What is tuned.
        grid: The values to try. With none there are no trials, and nothing is chosen.
        streams: The reported streams.
        folder: Where the scores, and the current trial's checkpoint, live.
    """

    def __init__(
        self, method: Method, grid: Options, streams: Sequence[Stream], folder: Path
    ) -> None:
        self._method, self._points, self._folder = method, points(grid), folder
        self._streams = []
        if grid:
            validation = streams[0].dataset.for_validation()
            self._streams = [stream.for_tuning(validation) for stream in streams]

    def work(self) -> float:
        """Returns the work of the trials that have not ended."""
        return sum(
            sum(map(sum, stream_work(self._method.configure(point), stream, distances=False)))
            for number, point in enumerate(self._points)
            for stream in self._streams
            if not self._ended(stream.seed, number)
        )

    def run(self, bind: Callable[[Method], Driver], progress: Progress, save_every: float) -> None:
        """Ends every trial.

        Args:
            bind: Gives a method's driver.
            progress: The display.
            save_every: The seconds between checkpoints inside a stage.
        """
        done = 0.0
        for number, point in enumerate(self._points):
            # Seeds come second, so that they share a point's compiled code.
            method = self._method.configure(point)
            driver = bind(method)
            for stream in self._streams:
                folder = self._trial(stream.seed, number)
                if not self._ended(stream.seed, number):
                    name = f"tuning {number + 1}/{len(self._points)}"
                    trial = SeedRun(method, driver, stream, folder, trial=name)
                    try:
                        score = trial.finish(progress, done, save_every)["final_accuracy"]
                    except NonFiniteError:
                        score = None
                    hosts.by_the_first(write_record)(folder.with_suffix(".json"), {"score": score})
                    done += trial.total_work
                    outcome = "diverged" if score is None else f"{score:.1f}% on validation data"
                    progress.say(f"{name}, seed {stream.seed}: {spell(point)}: {outcome}")
                hosts.by_the_first(functools.partial(shutil.rmtree, folder, ignore_errors=True))()

    def outcome(self, stream: Stream) -> dict[str, Any] | None:
        """Returns a seed's `tuning` entry in `results.json`. The first of equal scores wins."""
        if not self._points:
            return None
        trials: list[dict[str, Any]] = [
            {"options": point, "score": self._ended(stream.seed, number)["score"]}
            for number, point in enumerate(self._points)
        ]
        finite = [trial for trial in trials if trial["score"] is not None]
        if not finite:
            raise NonFiniteError(
                f"Seed {stream.seed}: training diverged at every point of the grid. Try lower "
                "learning rates."
            )
        return {
            "protocol": "tuning_tasks" if stream.start else "validation",
            "chosen": max(finite, key=lambda trial: trial["score"])["options"],
            "trials": trials,
        }

    def _trial(self, seed: int, number: int) -> Path:
        return self._folder / f"seed_{seed}_point_{number}"

    def _ended(self, seed: int, number: int) -> dict[str, Any]:
        return read_record(self._trial(seed, number).with_suffix(".json")) or {}
