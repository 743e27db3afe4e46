import subprocess
import sys

import pytest

from tscil_jax import load_config
from tscil_jax.experiment.settings import resolve_method
from tscil_jax.methods.fingerprint import fingerprints

HELPERS = """
def shrink(x):
    return x * 0.5
"""
CONFIG = """
import functools
import flax.linen as nn
import jax
import numpy as np
import optax
import my_helpers
from tscil_jax import stages

LIMIT = 3.0
TABLE = np.array([1, 2])

class Gain(nn.Module):
    floor: int

    def __call__(self, x):
        return x * 11 + self.floor

GAIN = Gain(floor=17)

class Offset:
    size = 13

@jax.jit
def clip(x, low=-7):
    return jax.numpy.clip(x, low, LIMIT)

def penalty(weight):
    def function(power, context, examples):
        value = my_helpers.shrink(clip(examples.features)) ** power + TABLE[0]
        return weight * GAIN.apply({}, value).sum(1) + Offset.size * ("a" in {"a", "b", "c"})

    return stages.Loss("penalty", function=functools.partial(function, 2))

def get_config():
    mine = stages.train(
        "mine", penalty(0.25), feed=stages.through_backbone, trains=("params",),
        optimiser=optax.adam(0.001),
    )
    return {"method": stages.chain(stages.add_head_rows(), mine)}
"""


@pytest.fixture
def digests(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def compute(old="", new=""):
        sys.modules.pop("my_helpers", None)
        (tmp_path / "my_helpers.py").write_text(HELPERS.replace(old, new))
        (tmp_path / "mine.py").write_text(CONFIG.replace(old, new))
        return fingerprints(resolve_method(load_config(tmp_path / "mine.py")))

    return compute


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("** power", "* power"),
        ("LIMIT = 3.0", "LIMIT = 4.0"),
        ("[1, 2]", "[2, 2]"),
        ("low=-7", "low=-8"),
        ("penalty(0.25)", "penalty(0.75)"),
        ("function, 2", "function, 3"),
        ("x * 0.5", "x * 0.6"),
        ("x * 11", "x * 12"),
        ("floor=17", "floor=18"),
        ("size = 13", "size = 14"),
        ("adam(0.001)", "adam(0.002)"),
        ("adam(0.001)", "sgd(0.001)"),
    ],
)
def test_an_edit_changes_that_stages_digest_alone(digests, old, new):
    before, after = digests(), digests(old, new)
    assert [name for name in before if before[name] != after[name]] == ["mine"]


def test_comments_and_unused_code_change_nothing(digests):
    assert digests() == digests("def penalty", "UNUSED = 1\n\n# A comment.\ndef penalty")


def test_another_process_agrees(digests, tmp_path):
    code = (
        "from tests.test_fingerprint import *; "
        f"print(fingerprints(resolve_method(load_config({str(tmp_path / 'mine.py')!r}))))"
    )
    expected = digests()
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == str(expected)
