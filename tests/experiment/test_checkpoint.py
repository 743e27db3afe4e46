import json

import jax.numpy as jnp
import numpy as np
import pytest

from tests.fixtures.seeded import FIXTURES
from tscil_jax import InputError
from tscil_jax.core.state import State
from tscil_jax.experiment.checkpoint import Checkpoint, load_checkpoint, save_checkpoint
from tscil_jax.stages import Snapshot

KEPT = {
    "sums": np.random.default_rng(0).normal(size=(50, 50)),
    "a/b.c": (np.zeros((0, 3), np.int8), [None, 1.5, np.array(True)], {}),
    "half": np.ones(3, jnp.bfloat16),
}


@pytest.fixture
def saved(tmp_path):
    snapshot = Snapshot(State(KEPT, {"rows": np.arange(3)}), 2, 5, 9, [np.float32(4)])
    save_checkpoint(tmp_path, Checkpoint(snapshot, ({"accuracy": [100 / 3]},), 1.5))
    return tmp_path / "000000"


def test_structure_types_and_position_come_back(saved):
    loaded = load_checkpoint(saved.parent)
    snapshot = loaded.snapshot
    assert repr(sorted(snapshot.state.kept.items())) == repr(sorted(KEPT.items()))
    np.testing.assert_array_equal(snapshot.state.kept["sums"], KEPT["sums"], strict=True)
    assert snapshot.state.scratch["rows"].tolist() == [0, 1, 2]
    assert (snapshot.stage, snapshot.step, snapshot.steps, snapshot.carry) == (2, 5, 9, [4])
    assert (loaded.scores, loaded.seconds) == (({"accuracy": [100 / 3]},), 1.5)


def test_a_stored_checkpoint_of_format_1_opens():
    loaded = load_checkpoint(FIXTURES / "checkpoint_format_1")
    kept = loaded.snapshot.state.kept
    np.testing.assert_equal(kept, {"head": np.eye(2), "params": {"up": (np.arange(3), None)}})
    np.testing.assert_equal(loaded.snapshot.state.scratch, {"features": np.zeros((0, 2))})
    assert (loaded.snapshot.stage, loaded.snapshot.share, loaded.snapshot.carry) == (4, 0.5, [7])
    assert loaded.scores == ({"accuracy": [50.0], "prototype_distance": 0.0},)
    assert loaded.backbone == ("owner/name", "commit", "digest")


def test_only_the_latest_stays(saved):
    (saved.parent / "000001.orbax-checkpoint-tmp").mkdir()
    assert load_checkpoint(saved.parent).seconds == 1.5
    save_checkpoint(saved.parent, Checkpoint(Snapshot(State({}))))
    assert [entry.name for entry in saved.parent.iterdir()] == ["000001"]
    assert load_checkpoint(saved.parent).snapshot.state.kept == {}


@pytest.mark.parametrize("damage", ["flip", "cut", "delete", "position"])
def test_damage_is_noticed_and_nothing_is_deleted(saved, damage):
    largest = max((f for f in saved.rglob("*") if f.is_file()), key=lambda f: f.stat().st_size)
    data = bytearray(largest.read_bytes())
    if damage == "flip":
        data[len(data) // 2] ^= 1
        largest.write_bytes(data)
    elif damage == "cut":
        largest.write_bytes(data[:100])
    elif damage == "delete":
        largest.unlink()
    else:
        file = saved / "_CHECKPOINT_METADATA"
        file.write_text(file.read_text().replace('"step": 5', '"step": 6'))
    with pytest.raises(InputError, match=r"000000 is damaged.*--fresh"):
        load_checkpoint(saved.parent)
    assert saved.is_dir()


def test_a_newer_format_is_refused(saved):
    file = saved / "_CHECKPOINT_METADATA"
    metadata = json.loads(file.read_text())
    metadata["custom_metadata"]["format_version"] += 1
    file.write_text(json.dumps(metadata))
    with pytest.raises(InputError, match="Upgrade tscil_jax"):
        load_checkpoint(saved.parent)
