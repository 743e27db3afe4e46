"""Several devices, several processes and seeds side by side, against one CPU device."""

import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.fixtures.seeded import FIXTURES
from tests.samples import flags
from tscil_jax import load_checkpoint, load_config, run
from tscil_jax.cli import main

RUN = Path(__file__).parents[2] / "run.py"
# Gloo would listen on whatever address the machine's name has.
ON_LOOPBACK = """
import functools, sys
from jax._src.lib import _jax
from tscil_jax.cli import main
gloo = _jax.make_gloo_tcp_collectives
_jax.make_gloo_tcp_collectives = functools.partial(gloo, hostname="127.0.0.1")
main(["run", *sys.argv[1:]])
"""
TWO = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}


def arguments(overrides, workdir):
    return ["--config=custom", f"--workdir={workdir}", *flags(overrides)]


def agrees(workdir, reference, seeds, tolerance=1e-5):
    for seed in seeds:
        ours, theirs = (
            load_checkpoint(w / f"checkpoints/seed_{seed}") for w in (workdir, reference)
        )
        kept = [checkpoint.snapshot.state.kept for checkpoint in (ours, theirs)]
        for slots in kept:  # An axis has no sign.
            axes = slots["prototypes"]["axes"]
            slots["prototypes"]["axes"] = axes.mT @ axes
        jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=0, atol=tolerance), *kept)
        assert [s["accuracy"] for s in ours.scores] == [s["accuracy"] for s in theirs.scores]
    return json.loads((workdir / "results.json").read_text())["environment"]["device"]


def test_two_devices_agree_with_one_and_resume_its_checkpoint(small_run, finished, tmp_path):
    workdir = shutil.copytree(finished, tmp_path / "run", ignore=shutil.ignore_patterns("[rs]e*"))
    stopped = FIXTURES / "workdir_format_1/checkpoints/seed_1"
    shutil.copytree(stopped, workdir / "checkpoints/seed_1")
    subprocess.run([sys.executable, RUN, *arguments(small_run, workdir)], env=TWO, check=True)
    assert agrees(workdir, finished, [0]).startswith("2 x CPU")
    agrees(workdir, finished, [1], tolerance=1e-4)


def test_two_devices_each_take_half_of_a_batch(checkpoint):
    code = f"""
import jax, numpy as np, tscil_jax
backbone = tscil_jax.load_backbone({str(checkpoint("bolt_micro"))!r})
driver = tscil_jax.methods.ptms_tscil().driver(backbone)
loss = lambda params, model, x: model.encode(params, x).features.sum()
params, x = driver.init(0).kept["params"], np.ones((16, 2, 48), "float32")
cost = jax.jit(jax.grad(loss)).lower(params, driver.model, x).compile().cost_analysis()
print(cost["flops"])
"""
    one = TWO | {"JAX_NUM_CPU_DEVICES": "1"}
    children = [
        subprocess.Popen([sys.executable, "-c", code], env=env, stdout=subprocess.PIPE)
        for env in (one, TWO)
    ]
    alone, shared = (float(child.communicate()[0]) for child in children)
    assert 0.45 < shared / alone < 0.6


def test_two_processes_agree_with_one(small_run, finished, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        joining = [f"--coordinator=127.0.0.1:{free.getsockname()[1]}", "--processes=2"]
    command = [sys.executable, "-c", ON_LOOPBACK, *arguments(small_run | {"seeds": "0"}, tmp_path)]
    env = TWO | {"JAX_NUM_CPU_DEVICES": "1"}
    children = [subprocess.Popen([*command, *joining, f"--process={n}"], env=env) for n in (0, 1)]
    try:
        assert [child.wait(timeout=300) for child in children] == [0, 0]
    finally:
        for child in children:
            child.kill()
    assert agrees(tmp_path, finished, [0]).startswith("2 x CPU")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("--processes=2", "go together"),
        ("--coordinator=127.0.0.1 --processes=2 --process=0", "HOST:PORT"),
        ("--coordinator=127.0.0.1:9 --processes=2 --process=2", "from 0 to 1"),
    ],
)
def test_a_bad_way_to_join_is_refused(given, message):
    with pytest.raises(SystemExit, match=message):
        main(["run", "--config=quickstart", *given.split()])


def test_seeds_side_by_side_agree_with_one_after_another(
    small_run, finished, tmp_path, monkeypatch
):
    widths, stack = [], jnp.stack
    monkeypatch.setattr(jnp, "stack", lambda a, *rest: widths.append(len(a)) or stack(a, *rest))
    run(load_config("custom", small_run | {"seeds_at_once": "2"}), tmp_path)
    agrees(tmp_path, finished, [0, 1])
    assert 2 in widths
