import json
import shutil
import subprocess
import sys
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from transformers import T5Config

from tests.fixtures import seeded
from tests.servers import COMMIT
from tscil_jax import InputError, load_backbone
from tscil_jax.backbones import convert as conversion
from tscil_jax.backbones.convert import convert
from tscil_jax.backbones.network import network_from_config

QUERY = "encoder.block.1.layer.0.SelfAttention.q.weight"


@pytest.fixture
def folder(checkpoint, tmp_path):
    return shutil.copytree(checkpoint("moment_micro"), tmp_path / "weights")


def edit_tensors(folder, change):
    file = folder / "model.safetensors"
    tensors = change({name: tensor.copy() for name, tensor in load_file(file).items()})
    save_file({name: tensor for name, tensor in tensors.items() if tensor is not None}, file)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({QUERY: None}, f"{QUERY} is missing"),
        ({"normalizer.affine_weight": np.ones(1)}, "normalizer.affine_weight is unexpected"),
        ({QUERY: np.ones((32, 24))}, rf"{QUERY} has shape \(32, 24\), not \(24, 32\)"),
        ({QUERY: np.ones((24, 32), np.int8)}, f"{QUERY} has the unsupported type I8"),
        ({QUERY: np.full((24, 32), np.nan)}, f"{QUERY} holds NaN"),
    ],
)
def test_a_bad_tensor_is_named_even_after_a_good_conversion(folder, change, message):
    convert(folder)
    edit_tensors(folder, lambda tensors: tensors | change)
    with pytest.raises(InputError, match=message):
        convert(folder)


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("model.safetensors", lambda data: data[:-100], "model.safetensors cannot be used"),
        ("model.safetensors", lambda data: b"version https://git-lfs", "cannot be used"),
        ("config.json", lambda data: data[:20], "config.json cannot be used"),
        ("config.json", lambda data: b'{"model_type": "bert"}', "neither MOMENT nor"),
        ("config.json", lambda data: data.replace(b'stride_len": 8', b'stride_len": 4'), "stride"),
        ("config.json", lambda data: data.replace(b'"d_ff": 48', b'"d_ff": "a"'), "d_ff must"),
    ],
)
def test_damaged_files_get_both_remedies(folder, file, content, message):
    (folder / file).write_bytes(content((folder / file).read_bytes()))
    with pytest.raises(InputError, match=message) as caught:
        load_backbone(folder)
    assert "--config.backbone=FOLDER" in str(caught.value)
    assert "--config.backbone=amazon/chronos-bolt-tiny" in str(caught.value)


def test_a_pickle_is_never_loaded(folder):
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with pytest.raises(InputError, match="pickle"):
        load_backbone(folder)


def test_bfloat16_checkpoints_convert(folder):
    exact = convert(folder).params
    edit_tensors(folder, lambda tensors: {k: v.astype(jnp.bfloat16) for k, v in tensors.items()})
    for name, array in convert(folder).params.items():
        np.testing.assert_array_equal(array, exact[name].astype(jnp.bfloat16).astype(np.float32))


def test_a_config_without_t5_settings_takes_its_backbones_shape():
    config = json.loads((seeded.FIXTURES / "moment_small.json").read_text())["config"]
    assert network_from_config(config | {"t5_config": None}) == network_from_config(config)


def test_transformers_is_needed_only_to_convert(checkpoint, monkeypatch):
    first = convert(checkpoint("bolt_micro"))
    monkeypatch.setattr("tscil_jax.backbones.network.T5Config", None)
    assert convert(checkpoint("bolt_micro")).network == first.network


def test_settings_that_a_config_leaves_out_or_spells_otherwise_are_read_as_t5config_does():
    config = json.loads((seeded.FIXTURES / "moment_micro.json").read_text())["config"]
    given = {"hidden_size": 24, "num_attention_heads": 3}
    short, whole = (
        network_from_config(config | {"t5_config": t5}).shape
        for t5 in (given, T5Config(**given).to_dict())
    )
    assert short == whole
    assert (short.width, short.heads, short.layers) == (24, 3, 6)


def test_the_cache_is_used_and_a_damaged_one_is_rebuilt(folder, monkeypatch):
    first = convert(folder)
    whole = first.cache.read_bytes()
    first.cache.write_bytes(whole[:-4] + b"\1\2\3\4")
    np.testing.assert_equal(convert(folder).params, first.params)
    assert first.cache.read_bytes() == whole
    monkeypatch.delattr(conversion, "_read_checkpoint")
    np.testing.assert_equal(convert(folder).params, first.params)


def test_a_hub_id_is_downloaded_once(server, folder):
    server.publish("someone/once", folder)
    origin = load_backbone("someone/once").origin
    assert origin == ("someone/once", COMMIT, load_backbone(folder).origin.digest)
    server.requests.clear()
    assert load_backbone("someone/once").origin == origin
    assert load_backbone(f"someone/once@{COMMIT}").origin.digest == origin.digest
    assert not server.requests


def test_a_refused_download_is_an_error(server):
    with pytest.raises(InputError, match=r"someone/refused.*403"):
        load_backbone("someone/refused")


@pytest.mark.parametrize("source", ["", "./missing", "/no/such/folder", "tiny"])
def test_a_mistyped_folder_is_not_looked_for_on_the_hub(server, source):
    server.requests.clear()
    with pytest.raises(InputError, match="neither a folder nor a hub id"):
        load_backbone(source)
    assert not server.requests


def test_the_script_converts_without_torch_and_says_what_verifying_needs(folder):
    script = Path(__file__).parents[2] / "weights" / "convert.py"
    code = f"import runpy, sys; sys.modules['torch'] = None; runpy.run_path({str(script)!r}, run_name='__main__')"  # noqa: E501
    done = subprocess.run(
        [sys.executable, "-c", code, folder, "--verify"], capture_output=True, text=True
    )
    assert Path(done.stdout.split(" parameters in ")[1].strip()).is_file()
    assert done.returncode == 1
    assert "pip install" in done.stderr
    assert "Traceback" not in done.stderr
