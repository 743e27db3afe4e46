import json
import signal
import subprocess
import sys

import jax
import numpy as np
import pytest

from tests.samples import flags
from tscil_jax import load_checkpoint, load_config, run

# One run is killed at each of these in turn. Calls count from where the process before it died.
KILLS = [
    ("orbax.checkpoint.PyTreeCheckpointHandler.finalize", 1),  # In the very first save.
    ("tscil_jax.progress.Progress.update", 4),  # Inside stage I.
    ("tscil_jax.core.model.Model.scores", 2),  # While scoring the second task.
    ("orbax.checkpoint.PyTreeCheckpointHandler.finalize", 9),  # Arrays written, not yet renamed.
    ("tscil_jax.experiment.checkpoint.prune", 30),  # Saved, with the one before still there.
    ("tscil_jax.experiment.runner.summarise", 1),  # All learned, no results yet.
]


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="only a CPU repeats itself exactly")
@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_a_run_killed_again_and_again_ends_exactly_as_an_unbroken_one(
    small_run, finished, tmp_path
):
    arguments = ["run", "--config=custom", f"--workdir={tmp_path}", *flags(small_run)]
    steps, leftovers = [], []
    for target, call in KILLS:
        command = [sys.executable, "-m", "tests.killed_run", target, str(call), *arguments]
        done = subprocess.run([*command, "--config.checkpoint_seconds=0.001"], capture_output=True)
        assert done.returncode == -signal.SIGKILL, done.stderr.decode()
        saved = [load_checkpoint(folder) for folder in tmp_path.glob("checkpoints/*")]
        steps += [checkpoint.snapshot.step for checkpoint in saved if checkpoint]
        leftovers += tmp_path.glob("checkpoints/*/*tmp*")
    assert any(steps), "no kill fell inside a stage"
    assert leftovers, "no kill fell inside a save"

    resumed = run(load_config("custom", small_run), tmp_path)
    unbroken = json.loads((finished / "results.json").read_text())
    for ours, theirs in zip(resumed["runs"], unbroken["runs"], strict=True):
        assert ours | {"seconds": 0} == theirs | {"seconds": 0}
        folders = [f / "checkpoints" / f"seed_{ours['seed']}" for f in (tmp_path, finished)]
        np.testing.assert_equal(*(load_checkpoint(f).snapshot.state.kept for f in folders))
        assert len(list(folders[0].iterdir())) == 1
