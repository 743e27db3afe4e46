"""What release 0.1.0 stored: a run stopped inside stage I of seed 1, and its final results."""

import json
import shutil

import numpy as np
import pytest

from tests.fixtures.seeded import FIXTURES
from tscil_jax import load_checkpoint, load_config, run, stages
from tscil_jax.methods import Method, ptms_tscil
from tscil_jax.methods.fingerprint import fingerprints
from tscil_jax.reports.single import print_results


@pytest.fixture
def stored(finished, tmp_path):
    folder = shutil.copytree(FIXTURES / "workdir_format_1", tmp_path / "stored")
    old, new = (json.loads((f / "run.json").read_text()) for f in (folder, finished))
    # These digest generated files, whose bytes are up to NumPy and safetensors.
    for key in ("backbone (config and weights)", "training data", "test data"):
        old["identity"][key] = new["identity"][key]
    (folder / "run.json").write_text(json.dumps(old))
    return folder


def test_its_results_open_and_print(stored, small_run, capsys):
    results = run(load_config("custom", small_run), stored)
    assert results == json.loads((FIXTURES / "workdir_format_1" / "results.json").read_text())
    print_results(results)
    assert "97.2" in capsys.readouterr().out


def test_its_stopped_run_resumes(stored, finished, small_run):
    assert load_checkpoint(stored / "checkpoints" / "seed_1").snapshot.step == 3
    (stored / "results.json").unlink()
    shutil.copytree(finished / "checkpoints" / "seed_0", stored / "checkpoints" / "seed_0")
    run(load_config("custom", small_run), stored)
    resumed, unbroken = (
        load_checkpoint(f / "checkpoints" / "seed_1").snapshot.state.kept
        for f in (stored, finished)
    )
    np.testing.assert_allclose(resumed["head"], unbroken["head"], atol=1e-4)
    np.testing.assert_allclose(resumed["params"]["up"], unbroken["params"]["up"], atol=1e-4)


@pytest.mark.parametrize(
    ("feed", "digest"),
    [(stages.through_backbone, "93b414810f431762"), (stages.cached_features, "be59e9345fe8b739")],
)
def test_a_stage_that_a_user_built_from_our_parts_is_still_the_same_code(feed, digest):
    optimiser = stages.one_cycle_sgd(0.1, 0.9)
    mine = stages.train(
        "mine", stages.cosine_margin(), feed=feed, trains=("head",), optimiser=optimiser
    )
    method = Method("mine", stages.chain(ptms_tscil().chain, mine))
    assert fingerprints(method)["mine"].startswith(digest)
